import shutil

import pytest
from pydicom import uid
from support.dicom_maker import instance, item, new_uid, ramp, save, slices

import synthct
from synthct.core.errors import InputError
from synthct.io.cases import find_cases


def series(level, modality, date, *, frame=None, **attributes):
    """A small series whose lowest value tells which it is."""
    frame = frame or new_uid()
    stored = ramp((2, 4, 4)) + level
    return slices(
        stored, modality=modality, SeriesDate=date, FrameOfReferenceUID=frame, **attributes
    )


def registration(*linked):
    frames = [item(FrameOfReferenceUID=images[0].FrameOfReferenceUID) for images in linked]
    return instance(uid.SpatialRegistrationStorage, RegistrationSequence=frames)


def treatment(ct, **plan_attributes):
    """A structure set, a plan and its dose, each referring to the one before."""

    def reference(dataset):
        return [item(ReferencedSOPInstanceUID=dataset.SOPInstanceUID)]

    structures = instance(
        uid.RTStructureSetStorage,
        ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=ct[0].FrameOfReferenceUID)],
        StructureSetROISequence=[item(ROIName="PTV")],
    )
    plan = instance(
        uid.RTPlanStorage,
        ReferencedStructureSetSequence=reference(structures),
        BeamSequence=[item(RadiationType="PHOTON")],
        **plan_attributes,
    )
    grid = {"BitsAllocated": 16, "PixelData": b"00", "ReferencedRTPlanSequence": reference(plan)}
    doses = [
        instance(uid.RTDoseStorage, DoseSummationType=kind, **grid) for kind in ("PLAN", "BEAM")
    ]
    return [structures, plan, *doses]


def proposed(tmp_path, datasets):
    synthct.inspect(save(datasets, tmp_path / "dump"), cases=tmp_path / "cases.csv")
    return find_cases(tmp_path / "cases.csv")


def level(source):
    return synthct.read_scan(source).volume.array.min()


def test_a_study_is_listed_with_geometry_and_problems(tmp_path, cli):
    ct, gapped = slices(SeriesNumber=2), slices(modality="MR", SeriesNumber=3)
    foreign = treatment(series(0, "CT", ""))
    save([*ct, *gapped[:2], *gapped[3:], *foreign], tmp_path)
    (tmp_path / "broken.mha").write_text("ObjectType = Image")
    (tmp_path / "notes.txt").write_text("Exported on Monday")
    found = cli("inspect", tmp_path, "--json").json
    images = {image["series"]: image for image in found["images"]}
    assert images["2"]["geometry"]["spacing_mm"] == [2, 1.5, 1]
    assert (images["2"]["geometry"]["length_mm"], images["2"]["problem"]) == (12, None)
    assert "slices missing" in images["3"]["problem"]
    assert "MetaImage header" in images[None]["problem"]
    assert "frame of reference" in found["structures"][0]["problem"]
    assert [len(found[kind]) for kind in ("plans", "doses", "skipped")] == [1, 2, 1]
    shown = cli("inspect", tmp_path)
    assert shown.status == 0
    for words in ("Patient P1", "[--series 2]", "axial, 12 mm long", "slices missing", "notes.txt"):
        assert words in shown.out


def test_a_place_with_nothing_to_list_is_refused(tmp_path, cli):
    assert cli("inspect", tmp_path).status == 2
    assert cli("inspect", tmp_path / "absent").status == 2


def test_a_flat_export_of_several_patients_becomes_usable_cases(tmp_path):
    mr, ct = series(1, "MR", "20240301"), series(2, "CT", "20240220")
    diagnostic = series(3, "CT", "20240301")
    deformed = series(
        4, "CT", "20240302", frame=mr[0].FrameOfReferenceUID, SeriesDescription="Deformed CT"
    )
    link, approved, draft = (
        registration(mr, ct),
        treatment(ct, ApprovalStatus="APPROVED"),
        treatment(ct),
    )
    other = series(5, "CT", "20230101", PatientID="P2") + series(
        6, "CT", "20240101", PatientID="P2"
    )
    other += series(7, "CT", "20240110", PatientID="P2", SeriesDescription="CBCT")
    first, second = proposed(
        tmp_path, [*mr, *ct, *diagnostic, *deformed, link, *approved, *draft, *other]
    )
    assert (first.patient, first.modality, first.problem) == ("P1", "MR", None)
    assert (level(first.source), level(first.ct)) == (1, 2)
    expected = [dataset.filename for dataset in (link, *approved[:3])]
    assert [first.registration, first.structures, first.plan, first.dose] == expected
    assert (second.patient, second.modality, second.problem) == ("P2", "CBCT", None)
    assert (level(second.source), level(second.ct), second.plan) == (7, 6, None)


def test_a_series_with_its_own_folder_is_listed_by_it(tmp_path):
    save(series(1, "MR", "20240301"), tmp_path / "dump" / "a")
    save(series(2, "CT", "20240301"), tmp_path / "dump" / "b")
    (case,) = proposed(tmp_path, [])
    assert (case.source["image"], case.ct) == (tmp_path / "dump/a", tmp_path / "dump/b")
    assert not (tmp_path / "cases_series").exists()


def test_dixon_images_share_a_row_and_the_list_can_be_moved_with_its_export(tmp_path):
    datasets = series(9, "CT", "20240301")
    for value, name in enumerate(("WATER", "FAT")):
        datasets += series(
            value, "MR", "20240301", frame="2.25.4", ImageType=rf"DERIVED\PRIMARY\{name}"
        )
    proposed(tmp_path / "here", datasets)
    (case,) = find_cases(shutil.move(tmp_path / "here", tmp_path / "there") / "cases.csv")
    channels = synthct.read_scan(case.source).channels
    assert {name: image.array.min() for name, image in channels.items()} == {"water": 0, "fat": 1}
    case.ct.write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer synthct"):
        synthct.read_scan(case.ct)


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ([], "No CT"),
        ([("CT", {}), ("CT", {})], "the CT could also be"),
        ([("CT", {}), ("MR", {})], "other MR series"),
        ([("CT", {"SyntheticData": "YES"})], "itself synthetic"),
        ([("CT", {"SeriesDescription": "MRCAT Pelvis"})], "itself synthetic"),
        ([("CT", {"DerivationDescription": "Deformably registered"})], "itself deformed"),
        ([("CT", {"PatientBirthDate": "19610101"})], "different birth dates"),
        ([("CT", {"RescaleSlope": None})], "RescaleSlope"),
    ],
)
def test_doubtful_rows_are_marked(tmp_path, others, message):
    datasets = series(0, "MR", "20240301", PatientBirthDate="19500101")
    for modality, attributes in others:
        datasets += series(1, modality, "20240301", **attributes)
    assert message in proposed(tmp_path, datasets)[0].problem


@pytest.mark.parametrize("name", ["localizer", "AAHead_Scout", "SURVEY", "3-Plane Loc"])
def test_a_localiser_is_no_case_and_casts_no_doubt(tmp_path, name):
    datasets = series(0, "MR", "20240301") + series(1, "CT", "20240301")
    (case,) = proposed(tmp_path, datasets + series(2, "MR", "20240301", SeriesDescription=name))
    assert (level(case.source), case.problem) == (0, None)


def test_the_phases_of_a_cbct_are_not_chosen_between(tmp_path):
    same = {"frame": "2.25.3", "SeriesInstanceUID": "2.25.4", "SeriesDescription": "4D CBCT"}
    datasets = series(9, "CT", "20240301")
    for phase in (1, 2):
        datasets += series(phase, "CT", "20240301", TemporalPositionIdentifier=phase, **same)
    assert "several phases" in proposed(tmp_path, datasets)[0].problem


def test_two_plans_are_not_chosen_between(tmp_path):
    ct = series(1, "CT", "20240301")
    (case,) = proposed(tmp_path, series(0, "MR", "20240301") + ct + treatment(ct) + treatment(ct))
    assert case.plan is None
    assert "the plan could be any of" in case.problem


def test_a_case_list_is_replaced_only_when_asked(tmp_path, cli):
    proposed(tmp_path, series(0, "MR", "20240301") + series(1, "CT", "20240301"))
    command = ("inspect", tmp_path / "dump", "--cases", tmp_path / "cases.csv")
    assert cli(*command).status == 2
    assert "0 have a problem" in cli(*command, "--overwrite").out


@pytest.mark.slow
def test_public_rt_objects_are_described_and_paired(tmp_path, public_data):
    found = synthct.inspect(public_data("pps-plans"))
    assert [len(found.structures), len(found.plans), len(found.doses)] == [1, 3, 3]
    (row,) = synthct.inspect(public_data("pancreas-ct-cbct"), cases=tmp_path / "cases.csv").cases
    names = [row[column].rpartition("/")[2] for column in ("cbct", "ct", "structures", "problem")]
    assert names == ["CBCT", "CT", "CT_RTSTRUCT.dcm", ""]
