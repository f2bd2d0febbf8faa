import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation
from support.rt_plans import FRAME, ball, plan_dataset, plan_of, saved, water_box

import synthct
from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks
from synthct.core.grid import Grid, transform_points
from synthct.core.provenance import Provenance
from synthct.core.scan import Acquisition, Scan
from synthct.core.structures import DensityOverride, Structure, StructureSet
from synthct.core.volume import Volume
from synthct.dose import DoseSettings
from synthct.dosimetry.density import load_density_curve
from synthct.io.dicom.ct_series import write_ct_series
from synthct.io.dicom.patient import with_patient
from synthct.io.images import read_scan, write_image
from synthct.io.rt.dose import read_dose
from synthct.io.rt.registration import write_registration
from synthct.qa.dose.validity import copied_check, gas_check
from synthct.recalculation.densities import density_image, on_dose_grid
from synthct.workflows.inputs import read_ct

QUICK = DoseSettings(voxel_mm=4, noise_percent=50, max_histories=20_000)
QUICK_OPTIONS = ("--voxel-mm", 4, "--noise-percent", 50, "--max-histories", 20_000)
CT = water_box()
PTV = {"PTV": ball(CT)}
MOVE = np.eye(4)
MOVE[:3, :3] = Rotation.from_euler("z", 90, degrees=True).as_matrix()
MOVE[:3, 3] = (8, -12, 16)


def check(ct, sct, plan=None, **options):
    plan = plan or (None if "arc" in options else plan_of())
    return synthct.dose.check(ct, sct, plan, **{"structures": PTV, "settings": QUICK, **options})


def mean_change(result):
    return result.structures["PTV"].statistics["mean"].difference_percent


def centroid_mm(volume):
    indices = np.moveaxis(np.indices(volume.grid.shape), 0, -1).reshape(-1, 3)
    return volume.grid.points_mm(np.average(indices, axis=0, weights=volume.array.ravel()))


def with_bone(volume):
    """A plate of bone between the front and the target."""
    voxels = volume.array.copy()
    voxels[4:-4, 4:9, 4:-4] = 1400
    return volume.with_array(voxels)


def as_dicom(volume, folder):
    source = with_patient(Scan.of(volume), patient_id="P1", patient_position="HFS")
    write_ct_series(
        volume,
        folder,
        source=source,
        provenance=Provenance("test", "pass"),
    )
    return read_scan(folder)


def test_the_same_image_stored_another_way_passes_with_no_difference():
    flipped = with_bone(CT).crop((slice(None, None, -1),) * 3)
    result = check(with_bone(CT), flipped)
    assert np.array_equal(*(dose.volume.array for dose in result.doses))
    assert (result.verdict, result.target_difference_percent) == ("pass", 0)
    assert result.gamma["1%/1mm"] == 100


def test_missing_bone_fails_by_the_attenuation_that_it_would_have_given():
    result = check(with_bone(CT), CT)
    # 20 mm of bone adds 14.7 mm of water, and a small 6 MV field loses about 4.3% a centimetre.
    assert mean_change(result) == pytest.approx(6.5, abs=1.2)
    assert result.verdict == "fail"


def test_a_slab_of_lung_is_body_and_the_couch_counts_but_is_not():
    voxels = np.full((20, 60, 60), -1000.0)
    voxels[:, 8:44, 10:50], voxels[:, 20:32, 10:50], voxels[:, 54, 2:58] = 0, -700, 0
    ct = read_ct(Volume(voxels, Grid.from_axes(voxels.shape, spacing_mm=(3, 3, 3))), name="CT")
    curve, settings = load_density_curve(), QUICK.changed(voxel_mm=3)
    patient = on_dose_grid([density_image(ct, curve, settings)], StructureSet(()), curve, settings)
    density = patient.densities[0].array
    assert density[patient.body].sum() == pytest.approx(20 * 40 * (24 + 12 * 0.3), rel=0.01)
    assert density[~patient.body & (density > 0.01)].sum() == pytest.approx(20 * 56)


def test_an_external_completes_the_outline_of_its_own_ct_only():
    voxels = CT.array.copy()
    voxels[2:-2, 2:8, 2:-2] = -700  # A phantom's top layer of cork, which has no skin.
    ct = read_ct(CT.with_array(voxels), name="CT")
    external = Structure("External", CT.with_array(voxels > -1000))
    elsewhere = Volume(external.region.array, CT.grid.moved(np.eye(4), frame_uid="1.2.99"))

    def volume(scan, *structures):
        return density_image(scan, load_density_curve(), QUICK, structures).body.array.sum()

    assert volume(ct) == 26 * 20 * 26
    assert volume(ct, external) == 26**3
    assert volume(ct, replace(external, region=elsewhere)) == volume(ct)
    assert volume(
        replace(ct, acquisition=Acquisition("CT", is_synthetic=True)), external
    ) == volume(ct)
    result = check(ct, CT, structures={**PTV, "External": external.region})
    assert any("The External holds" in note for note in result.notes)


@pytest.mark.slow
def test_a_thin_chest_wall_and_its_lung_get_their_dose(public_data):
    folder = public_data("faults") / "thin-chest-wall"
    dose = synthct.dose.calculate(folder / "CT", folder / "RP.dcm").dose.volume
    in_wall, at_isocentre = (
        dose.array[tuple(dose.grid.indices(np.array([90, y, 0])).round().astype(int))]
        for y in (-82, -40)
    )
    assert (in_wall, at_isocentre) == pytest.approx((0.96, 0.89), abs=0.04)


def test_an_arc_is_centred_on_its_structure_and_scaled_to_the_prescription():
    target = {"PTV": ball(CT, 12, (16, -8, 12))}
    result = check(CT, CT, arc="ptv", structures=target, prescription=60, machine="mr-linac-0.35t")
    dose = result.doses[0].volume
    assert result.structures["PTV"].statistics["mean"].reference_gy == pytest.approx(60, rel=0.01)
    assert centroid_mm(dose.with_array(dose.array > 45)) == pytest.approx([16, -8, 12], abs=2)
    assert result.calculation.field_tesla == 0.35


def test_without_a_ct_bulk_densities_show_a_shift_in_hu():
    result = check(None, water_box(hu=130))
    assert result.labels == ("bulk density", "sCT")
    assert -2.5 < mean_change(result) < -0.8
    assert mean_change(check(None, with_bone(CT), bulk="water")) < -4


def test_the_registration_places_todays_image_and_nothing_else_does():
    ct = with_bone(CT)
    today = Volume(ct.array, ct.grid.moved(MOVE, frame_uid="2.25.5"))
    with pytest.raises(InputError, match="different frames"):
        check(ct, today)
    true = check(ct, today, registration=FrameLinks({FRAME: MOVE, "2.25.5": np.eye(4)}))
    assert (true.labels, true.target_difference_percent) == (("planned", "today"), 0)
    unmoved = check(ct, today, registration=FrameLinks({FRAME: np.eye(4), "2.25.5": np.eye(4)}))
    assert unmoved.verdict == "fail"
    with pytest.raises(InputError, match="registration cannot be applied"):
        check(ct, water_box(frame_uid=None), registration=FrameLinks({FRAME: MOVE}))


def test_overrides_apply_to_both_images_or_are_reported():
    plate = CT.with_array(with_bone(CT).array > 0)
    override = Structure("Implant", plate, density_override=DensityOverride("electron", 1.0))
    structures = StructureSet((Structure("PTV", PTV["PTV"]), override))
    applied = check(with_bone(CT), CT, structures=structures)
    assert applied.target_difference_percent == 0
    assert applied.verdict == "review"  # They hide a good part of the beam's path.
    ignored = check(
        with_bone(CT), CT, structures=structures, settings=QUICK.changed(ignore_overrides=True)
    )
    assert mean_change(ignored) > 4
    assert any("Implant, 1 g/cm3, is not applied" in note for note in ignored.notes)


def test_what_an_sct_lacks_or_turns_to_gas_is_never_passed():
    half = check(CT, CT.crop((slice(15),) * 1 + (slice(None),) * 2))
    assert "50% of the target lies beyond" in " ".join(half.reasons)
    hollow = CT.with_array(np.where(ball(CT, 9).array, -1000, CT.array))
    assert "is gas in only one image" in " ".join(check(CT, hollow).reasons)
    with pytest.raises(InputError, match="does not reach the target"):
        check(CT, CT.crop((slice(8), slice(None), slice(None))))


@pytest.mark.parametrize(
    ("sct", "plan", "named"),
    [
        (Scan({"image": CT}, Acquisition(modality="MR")), plan_of(), "is MR"),
        (CT.with_array(np.random.default_rng(0).random(CT.grid.shape)), plan_of(), "not in HU"),
        (CT, replace(plan_of(), frame_uid="2.25.9"), "different frames.*--isocentre"),
        (CT, plan_of(isocentre_mm=np.full((2, 3), 90.0)), "lies outside"),
        (CT, plan_of(isocentre_mm=None), "lacks an isocentre"),
        (CT, plan_of(patient_position="HFDL"), "HFDL"),
    ],
)
def test_inputs_that_do_not_belong_together_are_refused(sct, plan, named):
    with pytest.raises(InputError, match=named):
        check(CT, sct, plan)


def test_work_that_would_never_finish_is_refused():
    with pytest.raises(InputError, match="outside the beams"):
        check(CT, CT, structures={"PTV": ball(CT, 8, (40, 0, 40))})
    wide = Volume(
        CT.array, Grid.from_axes(CT.grid.shape, spacing_mm=(20,) * 3, origin_mm=(-290,) * 3)
    )
    with pytest.raises(InputError, match="Raise --voxel-mm"):
        check(wide, wide, settings=QUICK.changed(voxel_mm=1, whole_image=True))


def test_calculate_follows_a_known_reg_and_writes_an_rtdose(cli, tmp_path):
    planning = as_dicom(CT, tmp_path / "planning")
    today = as_dicom(water_box("2.25.5"), tmp_path / "today")
    write_registration(
        np.linalg.inv(MOVE),
        tmp_path / "reg.dcm",
        fixed=planning,
        moving=today,
    )
    plan = saved(plan_dataset(planning.grid.frame_uid, isocentre_mm=(10, 0, -20)), tmp_path)
    command = ("dose", "calculate", tmp_path / "today", plan, "-o", tmp_path / "dose.dcm")
    assert cli(*command).status == 2
    assert not (tmp_path / "dose.dcm").exists()

    done = cli(*command, "--registration", tmp_path / "reg.dcm", *QUICK_OPTIONS)
    assert done.status == 0
    assert "not for treating" in done.out
    dose = read_dose(tmp_path / "dose.dcm")
    assert (dose.identity.patient_id, dose.volume.grid.frame_uid) == ("P1", today.grid.frame_uid)
    assert "not for treating" in " ".join(synthct.dose.compare(dose, dose).notes)
    across_mm = centroid_mm(dose.volume)[1:]
    assert across_mm == pytest.approx(transform_points(MOVE, (10, 0, -20))[1:], abs=1)
    left, right = (dose.volume.array[ball(dose.volume, 12, (x, -2, -4)).array] for x in (25, -25))
    assert left.mean() > 1.15 * right.mean()  # The beam from the front now enters on the left.


def test_a_plan_with_no_frame_needs_its_own_study_or_an_isocentre(cli, tmp_path):
    as_dicom(CT, tmp_path / "ct")
    dataset = plan_dataset()
    del dataset.FrameOfReferenceUID
    command = (
        "dose",
        "calculate",
        tmp_path / "ct",
        saved(dataset, tmp_path),
        "-o",
        tmp_path / "d.mha",
    )
    assert "another study" in cli(*command).err
    done = cli(*command, "--isocentre", -20, 0, 12, "--json", *QUICK_OPTIONS)
    assert done.json["calculation"]["isocentre_mm"] == [-20, 0, 12]
    assert centroid_mm(read_dose(tmp_path / "d.mha").volume)[::2] == pytest.approx(
        [-20, 12], abs=1.5
    )


def test_a_cohort_finishes_past_a_bad_case(cli, tmp_path):
    for name, volume in {"ct": CT, "bone": with_bone(CT), "PTV": PTV["PTV"]}.items():
        write_image(
            volume.with_array(volume.array.astype(np.int16)),
            tmp_path / f"{name}.mha",
        )
    (tmp_path / "cases.csv").write_text(
        "name,ct,sct,structures\n"
        "good,ct.mha,ct.mha,PTV.mha\nwrong,ct.mha,bone.mha,PTV.mha\nlost,ct.mha,,PTV.mha\n"
    )
    out = tmp_path / "out"
    done = cli("dose", "check", tmp_path / "cases.csv", "--arc", "PTV", "-o", out, *QUICK_OPTIONS)
    assert done.status == 3
    assert "lost: It has no sct" in done.err
    assert "not for treating" in done.out
    result = json.loads((out / "result.json").read_text())
    assert result["within_tolerance"] == 1
    assert result["cases"]["wrong"]["verdict"] == "fail"

    for table in ("structures.csv", "dvh.csv"):
        assert "not for treating" in (out / table).read_text(encoding="utf-8").splitlines()[1]

    one = (tmp_path / "bone.mha", "--structures", tmp_path / "PTV.mha", "--arc", "PTV", "-o", out)
    assert "holds a result" in cli("dose", "check", *one).err
    assert "bulk density" in cli("dose", "check", *one, "--overwrite", *QUICK_OPTIONS).out
    assert read_dose(out / "evaluated_dose.nii.gz").volume.array.max() > 2


def test_an_sct_that_failed_its_own_checks_is_never_passed():
    forced = replace(Scan.of(CT), provenance=Provenance("test", "fail"))
    assert check(CT, forced).reasons == ["The sCT failed its own checks."]


def test_overwrite_never_replaces_an_input(cli, tmp_path):
    plan, cases = saved(plan_dataset(), tmp_path), tmp_path / "cases.csv"
    write_image(CT, tmp_path / "ct.mha")
    cases.write_text("reference,evaluated\na.mha,b.mha\n")
    for command in (
        ("calculate", tmp_path / "ct.mha", plan, "-o", plan),
        ("compare", cases, "--csv", cases),
    ):
        assert "the input itself" in cli("dose", *command, "--overwrite").err


def test_a_case_list_gives_each_case_its_prescription_and_target(tmp_path):
    write_image(CT, tmp_path / "ct.mha")
    (tmp_path / "masks").mkdir()
    for name, radius_mm in {"PTV": 16, "Boost": 8}.items():
        write_image(ball(CT, radius_mm), tmp_path / "masks" / f"{name}.mha")
    goals = {"a": "36,25;Boost", "b": ";", "c": "-2;"}
    rows = [f"{name};ct.mha;ct.mha;masks;{end}" for name, end in goals.items()]
    table = tmp_path / "cases.csv"
    table.write_text("\n".join(["name;ct;sct;structures;Prescription (Gy);target", *rows]))
    result = synthct.dose.check(table, arc="PTV", prescription=60, settings=QUICK)
    found = [(case.prescription_gy, case.target) for case in result.cases.values()]
    assert found == [(36.25, "Boost"), (60, "PTV")]
    assert "'-2' is not a number of Gy" in result.failures[0].reason


@pytest.mark.parametrize("name", ["dose.nii", "dose.mha", "dose.nrrd"])
def test_a_dose_image_says_that_the_beam_model_is_generic(tmp_path, name):
    result = synthct.dose.calculate(CT, plan_of(), tmp_path / name, settings=QUICK, report=False)
    assert b"not for treating" in (tmp_path / name).read_bytes()[:1000]
    assert sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / name)).max() == result.maximum_gy


def test_a_cohort_takes_its_scts_from_a_folder_and_keeps_a_result_if_all_fail(cli, tmp_path):
    made = {"provenance": Provenance("test", "review")}
    write_image(with_bone(CT), tmp_path / "scts" / "one.mha", **made)
    write_image(CT, tmp_path / "scts" / "two.mha", **made)
    write_image(CT, tmp_path / "ct.mha")
    write_image(PTV["PTV"], tmp_path / "PTV.mha")
    saved(plan_dataset(), tmp_path)
    cases, scts, out = tmp_path / "cases.csv", tmp_path / "scts", tmp_path / "out"
    cases.write_text("name,ct,plan,structures\none,ct.mha,plan.dcm,PTV.mha\ntwo,ct.mha,,PTV.mha")
    done = cli("dose", "check", cases, scts, "-o", out, "--json", *QUICK_OPTIONS)
    assert done.json["cases"]["one"]["target_difference_percent"] < -4
    assert "two: It has no plan" in done.err
    report = (out / "report.html").read_text(encoding="utf-8")
    assert "sCT&#39;s verdict" in report
    d95 = done.json["cases"]["one"]["structures"]["PTV"]["statistics"]["D95"]["difference_percent"]
    assert f"<dt>Target D95 difference (%)</dt><dd>{d95:+.2f}</dd>" in report

    assert "CASES SCTS" in cli("dose", "check", tmp_path / "ct.mha", cases).err
    assert "Every case" in cli("dose", "check", cases, "-o", out, "--overwrite").err
    assert (out / "report.html").read_text(encoding="utf-8") == report


@pytest.mark.parametrize(("over", "status"), [(0, "pass"), (1, "review")])
def test_the_shares_that_may_go_untested(over, status):
    voxel = np.arange(1000)
    tissue, target, dose = voxel >= 0, voxel < 100, np.ones(1000)
    in_target, in_beams = voxel < 5 + over, voxel >= 900 - over
    for copied in (in_target, in_beams):
        assert copied_check(dose, tissue=tissue, copied=copied, target=target).status == status
    assert gas_check(np.array([in_target, ~tissue]), target).status == status


def test_a_run_that_is_stopped_while_noisy_needs_review():
    result = check(CT, CT, settings=QUICK.changed(noise_percent=0.05))
    assert (result.verdict, result.calculation.noise.histories) == ("review", 20_000)


def test_an_arc_on_gas_and_an_unknown_bulk_are_refused():
    structures = {**PTV, "Air": CT.with_array(CT.array < -500)}
    with pytest.raises(InputError, match="Air holds no voxel that is tissue"):
        check(CT, CT, arc="Air", target="PTV", structures=structures)
    with pytest.raises(InputError, match="tissues or water"):
        check(None, CT, bulk="Water")


def test_the_dose_grid_may_have_exactly_the_most_voxels(monkeypatch):
    monkeypatch.setattr("synthct.recalculation.densities._MOST_DOSE_VOXELS", 30**3)
    assert check(CT, CT).verdict == "pass"
    with pytest.raises(InputError, match="31 x 31 x 31 voxels"):
        check(CT, CT, settings=QUICK.changed(voxel_mm=3.99))


@pytest.mark.parametrize(
    ("own", "with_ct", "without_ct"),
    [
        ("pass", "pass", "pass"),
        ("review", "pass", "review"),
        ("fail", "review", "review"),
        (None, "pass", "review"),
    ],
)
def test_with_no_ct_only_an_sct_that_passed_can_pass(own, with_ct, without_ct):
    """The box has no bone, so its bulk densities agree with it whatever the patient holds."""
    sct = replace(Scan.of(CT), provenance=own and Provenance("patch-flow", own))
    assert check(CT, sct).verdict == with_ct
    result = check(None, sct, bulk="water")
    assert result.verdict == without_ct, result.reasons
