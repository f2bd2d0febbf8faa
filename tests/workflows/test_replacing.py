"""A second run replaces only what synthct wrote, and loses no result without saying so."""

import shutil

import pytest
from support.rt_plans import plan_dataset, saved, water_box
from support.tiny_models import tiny_phantom

import synthct
from synthct import InputError, Scan, write_image
from synthct.core.provenance import Provenance
from synthct.io.dicom.ct_series import write_ct_series
from synthct.io.dicom.patient import with_patient

PHANTOM = tiny_phantom()
DICOM = synthct.Patient(id="P1", position="HFS")
RIGID = {"changes": {"preparation.registration": "rigid"}, "report": False}


@pytest.fixture(params=["recorded", "of the first release"])
def forget(request, tmp_path):
    """Release 0.1.0 left no records."""

    def delete_records():
        for folder in list(tmp_path.rglob(".synthct")) if request.param != "recorded" else ():
            shutil.rmtree(folder)

    return delete_records


@pytest.fixture
def cases(tmp_path):
    for name in ("P1", "P2"):
        write_image(PHANTOM.t1, tmp_path / "cases" / name / "mr.nii.gz")
    return tmp_path / "cases"


@pytest.mark.parametrize("mine", ["sct_P1_structures/PTV.nii.gz", "sct_P1.mha", "sct_P1.nii.gz"])
def test_a_cohort_keeps_the_files_saved_in_its_folder(tiny_model, cases, tmp_path, forget, mine):
    def run():
        return synthct.predict(cases, tmp_path / "scts", model=tiny_model, overwrite=True)

    run()
    forget()
    assert not run().failures
    forget()
    write_image(PHANTOM.body, tmp_path / "scts" / mine, overwrite=True)
    with pytest.raises(InputError, match="synthct did not write it"):
        run()
    assert synthct.read_scan(tmp_path / "scts" / mine).volume.array.max() == 1


@pytest.mark.parametrize("mine", ["sCT_plan.dcm", "sCT_9999.dcm"])
def test_a_series_keeps_the_files_saved_in_its_folder(tiny_model, tmp_path, forget, mine):
    def run():
        synthct.predict(
            PHANTOM.t1, tmp_path / "out", model=tiny_model, patient=DICOM, overwrite=True
        )

    run()
    forget()
    run()
    forget()
    (tmp_path / "out" / mine).write_text("mine")
    with pytest.raises(InputError, match=mine):
        run()
    assert (tmp_path / "out" / mine).read_text() == "mine"


def test_a_mask_drawn_by_hand_is_kept(tmp_path, forget):
    def run():
        drawn = {"Bladder": PHANTOM.structures["Bladder"]}
        options = {"planning_ct": PHANTOM.ct, "structures": drawn, "overwrite": True, "force": True}
        synthct.predict(PHANTOM.cbct, tmp_path / "one.nii.gz", **options)

    run()
    forget()
    run()
    forget()
    write_image(PHANTOM.body, tmp_path / "one_structures" / "GTV_by_hand.nii.gz")
    with pytest.raises(InputError, match="GTV_by_hand"):
        run()


def test_an_edited_report_is_kept(tiny_model, tmp_path):
    report = synthct.predict(PHANTOM.t1, tmp_path / "sct.mha", model=tiny_model).report
    report.write_bytes(report.read_bytes().replace(b"<body>", b"<body>Approved"))
    with pytest.raises(InputError, match="changed since"):
        synthct.predict(PHANTOM.t1, tmp_path / "sct.mha", model=tiny_model, overwrite=True)


def test_an_sct_with_no_successor_is_set_aside(cli, tiny_model, cases, tmp_path):
    mr, scts = cases / "P1" / "mr.nii.gz", tmp_path / "scts"
    commands = [(mr, "-o", tmp_path / "one"), (cases, "-o", scts)]
    for command in commands:
        cli("predict", *command, "--model", tiny_model)
    earlier = (scts / "sct_P2.nii.gz").read_bytes()
    write_image(PHANTOM.ct, mr, overwrite=True)
    (cases / "P2" / "mr.nii.gz").write_bytes(b"cut short")
    for command in commands:
        done = cli("predict", *command, "--model", tiny_model, "--overwrite")
        assert f"moved to {command[2]}.superseded" in done.out
        assert not list(command[2].rglob("*.nii.gz"))
    for name in ("one.superseded/sct.nii.gz", *(f"scts.superseded/sct_P{n}.nii.gz" for n in "12")):
        assert (tmp_path / name).read_bytes() == earlier


def test_no_earlier_report_stays_when_every_case_fails(tiny_model, cases, tmp_path):
    synthct.predict(cases, tmp_path / "scts", model=tiny_model)
    for mr in cases.glob("*/mr.nii.gz"):
        write_image(PHANTOM.ct, mr, overwrite=True)
    synthct.predict(cases, tmp_path / "scts", model=tiny_model, overwrite=True, report=False)
    assert not list((tmp_path / "scts").iterdir())
    assert (tmp_path / "scts.superseded" / "report.html").exists()


@pytest.mark.parametrize("first", ["DICOM", "mha"])
def test_a_folder_never_holds_scts_in_two_formats(tiny_model, cases, tmp_path, first):
    options = {"model": tiny_model, "overwrite": True}
    synthct.predict(
        PHANTOM.t1, tmp_path / "out", patient=DICOM if first == "DICOM" else None, **options
    )
    with pytest.raises(InputError, match="another format"):
        synthct.predict(cases / "P1" / "mr.nii.gz", tmp_path / "out", **options)


def test_a_dose_never_replaces_a_slice_of_its_ct(tmp_path):
    source = with_patient(Scan.of(water_box()), patient_id="A", patient_position="HFS")
    write_ct_series(water_box(), tmp_path / "CT", source=source, provenance=Provenance("a", "pass"))
    plan, own = saved(plan_dataset(), tmp_path), tmp_path / "CT" / "sCT_0010.dcm"
    with pytest.raises(InputError, match="the input itself"):
        synthct.dose.calculate(tmp_path / "CT", plan, own, overwrite=True)


def test_an_edited_test_list_gets_a_note_when_its_patients_join_the_training(tiny_cases, tmp_path):
    table = tmp_path / "prepared" / "test.csv"
    synthct.prepare(tiny_cases, table.parent, test=1, export=True, **RIGID)
    header, row = table.read_text(encoding="utf-8").splitlines()
    table.write_text(f"{header},target\n{row},PTV\n", encoding="utf-8")
    (note,) = synthct.prepare(tiny_cases, table.parent, test=0, overwrite=True, **RIGID).notes
    assert "no test cases" in note


def test_prepare_keeps_the_users_case_lists(tiny_cases, tmp_path, forget):
    prepared = tmp_path / "prepared"
    synthct.prepare(tiny_cases, prepared, export=True, **RIGID)
    forget()
    header, *rows = (prepared / "training.csv").read_text(encoding="utf-8").splitlines()
    edited = "\n".join([f"{header},target", *(f"{row},PTV" for row in rows)])
    (prepared / "training.csv").write_text(edited, encoding="utf-8")
    (prepared / "test.csv").write_text("name,mr,ct\n")
    assert synthct.prepare(tiny_cases, prepared, **RIGID).notes == []
    notes = synthct.prepare(tiny_cases, prepared, test=1, overwrite=True, **RIGID).notes
    assert "test.new.csv" in notes[-1]
    assert (prepared / "training.csv").read_text(encoding="utf-8") == edited
    assert (prepared / "test.csv").read_text() == "name,mr,ct\n"
