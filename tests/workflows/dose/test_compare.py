import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from support.rt_shapes import bell_gy, centred_grid, sampled, sphere

import synthct
from synthct import InputError
from synthct.core.dose import Dose
from synthct.core.frames import FrameLinks
from synthct.core.structures import Structure, StructureSet
from synthct.io.images import write_image
from synthct.io.rt.dose import read_dose, write_dose
from synthct.qa.dose.cohort import summarise_comparisons
from synthct.qa.dose.comparison import compare_doses

GRID = centred_grid((24, 24, 24), 3, frame_uid="1.1")
DOSE = sampled(bell_gy, GRID)
MASKS = {
    "PTV_60": sampled(lambda x, y, z: x**2 + y**2 + z**2 < 100, GRID),
    "Rectum": sampled(lambda x, y, z: (x - 24) ** 2 + y**2 < 50, GRID),
}


def scaled(factor):
    return DOSE.with_array(DOSE.array * factor)


@pytest.fixture
def folder(tmp_path):
    write_dose(Dose(DOSE), tmp_path / "ct.dcm")
    for name, factor in {"near": 1.005, "off": 0.985, "far": 1.03}.items():
        write_dose(Dose(scaled(factor)), tmp_path / f"{name}.dcm")
    for name, mask in MASKS.items():
        write_image(mask, tmp_path / "masks" / f"{name}.nii.gz")
    return tmp_path


def compare(cli, folder, name, *options):
    doses = folder / "ct.dcm", folder / f"{name}.dcm"
    return cli("dose", "compare", *doses, "--structures", folder / "masks", *options)


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


@pytest.mark.parametrize(
    ("name", "percent", "verdict", "status"),
    [("near", 0.5, "pass", 0), ("off", -1.5, "review", 0), ("far", 3, "fail", 3)],
)
def test_a_scaled_dose_gets_its_difference_and_verdict(cli, folder, name, percent, verdict, status):
    found = compare(cli, folder, name, "--prescription", 60, "--json")
    assert (found.status, found.json["verdict"], found.json["target"]) == (
        status,
        verdict,
        "PTV_60",
    )
    mean = found.json["structures"]["PTV_60"]["statistics"]["mean"]
    assert mean["difference_percent"] == pytest.approx(percent, abs=0.01)
    assert mean["difference_gy"] == pytest.approx(0.6 * percent, abs=0.01)
    assert found.json["dose_mae"] == pytest.approx(abs(percent) / 100, rel=0.03)
    assert list(found.json["gamma"]) == ["1%/1mm", "2%/2mm", "3%/3mm"]
    assert (found.json["gamma"]["1%/1mm"] == 100) == (abs(percent) < 1)


def test_tables_and_curves_are_shown_and_written(cli, folder):
    tables = "--csv", folder / "table.csv", "--curves", folder / "curves.csv"
    shown = compare(cli, folder, "off", "--local", *tables).out
    for words in ("D98", "V95", "Gamma is local", "median reference dose of the", "Korsholm"):
        assert words in shown
    first = rows_of(folder / "table.csv")[0]
    assert float(first["D50_difference_percent"]) == pytest.approx(-1.5, abs=0.01)
    curve = [row for row in rows_of(folder / "curves.csv") if row["structure"] == "PTV_60"]
    between = next(row for row in curve if float(row["dose_gy"]) > 59.5)
    assert (between["reference_percent"], between["evaluated_percent"]) == ("100.0", "0.0")
    assert compare(cli, folder, "off", *tables).status == 2


def test_a_site_can_set_limits_and_aliases(cli, folder):
    path = folder / "site.toml"
    path.write_text(
        "target_review_percent = 3.5\ntarget_fail_percent = 5\n"
        "[gamma]\ndose_percent = 4\n[aliases]\nBowel = ['rectum']\n"
    )
    options = "--tolerances", path, "--alias", "PTV=ptv 60,PTV_70", "--target", "PTV", "--json"
    found = compare(cli, folder, "far", *options).json
    assert (found["verdict"], list(found["structures"])) == ("pass", ["PTV", "Bowel"])
    assert (found["gamma"]["4%/2mm"], found["tolerances"]["origin"]) == (100, "site.toml")
    path.write_text("target_fail_precent = 5")
    assert "target_fail_percent" in compare(cli, folder, "far", "--tolerances", path).err


def test_a_cohort_gives_the_share_within_tolerance_and_counts_failures(cli, folder):
    rows = [f"{n};ct.dcm;{n}.dcm;masks;60,0 Gy" for n in ("near", "off", "far", "lost")]
    listing = folder / "cases.csv"
    listing.write_text("\n".join(["Case;Reference dose;Evaluated;Structures;Prescription", *rows]))
    found = cli("dose", "compare", listing, "--json", "--csv", folder / "all.csv")
    assert (found.status, found.json["verdict"], found.json["worst_case"]) == (3, "fail", "far")
    assert (found.json["case_count"], found.json["within_tolerance_percent"]) == (4, 50)
    assert [failure["case"] for failure in found.json["failures"]] == ["lost"]
    assert rows_of(folder / "all.csv")[-1]["case"] == "lost"
    assert "2 of 4 patients" in cli("dose", "compare", listing).out


def test_a_cohort_can_be_a_folder_and_keeps_no_volumes(tmp_path):
    for name, volume in {
        "reference": DOSE,
        "Evaluated": DOSE,
        "structures/PTV": MASKS["PTV_60"],
    }.items():
        write_image(volume, tmp_path / "one" / f"{name}.mha")
    found = synthct.dose.compare(tmp_path)
    assert (found.verdict, found.within_tolerance, found.cases["one"].doses) == ("pass", 1, None)


def test_without_a_target_nothing_passes():
    found = synthct.dose.compare(DOSE, scaled(1.01))
    assert [check.status for check in found.checks] == ["review", "pass"]
    assert np.nanmax(found.analysis.map(found.tolerances.gamma.criterion).array) == pytest.approx(
        0.5, abs=0.01
    )


def test_doses_on_different_grids_and_frames_meet_through_a_registration():
    other = centred_grid((40, 40, 50), 2, frame_uid="1.2")
    evaluated = sampled(lambda x, y, z: bell_gy(x + 10, y, z), other)
    with pytest.raises(InputError, match="different frames"):
        synthct.dose.compare(DOSE, evaluated)
    shift = np.eye(4)
    shift[0, 3] = 10
    links = FrameLinks({"1.1": np.eye(4), "1.2": shift})
    structures = StructureSet((sphere(8, name="PTV", centre_mm=(-10, 0, 0), frame_uid="1.2"),))
    found = synthct.dose.compare(DOSE, evaluated, structures=structures, registration=links)
    assert (found.verdict, found.gamma["2%/2mm"]) == ("pass", 100)
    assert found.structures["PTV"].statistics["D98"].reference_gy == pytest.approx(60, abs=0.1)


def test_a_partly_covered_dose_needs_review():
    found = synthct.dose.compare(DOSE, DOSE.crop(np.s_[:12, :, :]), structures=MASKS)
    assert (found.verdict, found.structures["PTV_60"].share_not_covered) == ("review", 0.5)
    assert found.gamma_details.points == found.gamma_details.points_not_covered


def test_voxels_that_are_left_out_do_not_count():
    left = sampled(lambda x, y, z: x > 0, GRID)
    doses = Dose(DOSE), Dose(scaled(np.where(left.array, 1, 1.2)))
    found = compare_doses(*doses, structures=StructureSet.of(MASKS), include=left)
    assert (found.verdict, found.target_difference_percent, found.dose_mae) == ("pass", 0, 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prescription": 6000}, "does not fit"),
        ({"prescription": 2}, "does not fit"),
        ({"target": "PTV_66", "structures": MASKS}, "Did you mean 'PTV_60'"),
        ({"structures": StructureSet((sphere(5, frame_uid="1.9"),))}, "different frames"),
        ({"structures": StructureSet((sphere(5, name="PTV", centre_mm=(99, 0, 0)),))}, "outside"),
        ({"evaluated": replace(Dose(DOSE), units="RELATIVE")}, "RELATIVE"),
        ({"evaluated": DOSE.with_array(DOSE.array - 1000)}, "as no dose does"),
    ],
)
def test_inputs_that_do_not_belong_together_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        synthct.dose.compare(**{"reference": DOSE, "evaluated": DOSE, **options})


FLAT = sampled(lambda x, y, z: np.full(x.shape, 50.0), centred_grid((2, 10, 100), 2))
ALL = {"PTV": FLAT.with_array(FLAT.array > 0)}


@pytest.mark.parametrize(
    ("percent", "status"), [(1, "pass"), (1.01, "review"), (-2, "review"), (-2.01, "fail")]
)
def test_a_target_exactly_at_a_limit_is_within_it(percent, status):
    evaluated = FLAT.with_array(FLAT.array * (1 + percent / 100))
    assert synthct.dose.compare(FLAT, evaluated, structures=ALL).checks[0].status == status


@pytest.mark.parametrize(("columns", "verdict"), [(5, "pass"), (6, "fail")])
def test_gamma_must_pass_in_95_percent(columns, verdict):
    reference = FLAT.with_array(np.where(np.arange(100) < columns, 40, FLAT.array))
    found = synthct.dose.compare(reference, FLAT)
    assert (found.gamma["2%/2mm"], found.checks[1].status) == (100 - columns, verdict)


@pytest.mark.parametrize(("columns", "verdict"), [(1, "pass"), (2, "review")])
def test_one_percent_may_lie_beyond_a_grid(columns, verdict):
    cut = FLAT.crop(np.s_[:, :, columns:])
    assert synthct.dose.compare(FLAT, cut, structures=ALL).verdict == verdict


@pytest.mark.parametrize(("fitting", "refused"), [(0.601, 0.599), (2.899, 2.901)])
def test_the_maximum_must_fit_the_prescription(fitting, refused):
    assert (
        synthct.dose.compare(FLAT, FLAT, structures=ALL, prescription=50 / fitting).verdict
        == "pass"
    )
    with pytest.raises(InputError, match="does not fit"):
        synthct.dose.compare(FLAT, FLAT, prescription=50 / refused)


@pytest.mark.parametrize(
    ("within", "unknown", "status"), [(19, 0, "pass"), (18, 0, "fail"), (18, 1, "review")]
)
def test_95_percent_of_patients_must_be_within_tolerance(within, unknown, status):
    good = synthct.dose.compare(FLAT, FLAT, structures=ALL)
    percents = [2.0] * within + [2.01] * (20 - within - unknown)
    cases = {str(n): replace(good, target_difference_percent=p) for n, p in enumerate(percents)}
    summary = summarise_comparisons(cases, case_count=20, tolerances=good.tolerances)
    assert summary.checks[0].status == status


def test_a_cohort_says_what_stands_in_for_a_missing_prescription(tmp_path):
    synthct.write_image(FLAT, tmp_path / "dose.mha")
    synthct.write_image(ALL["PTV"], tmp_path / "PTV.mha")
    rows = [f"dose.mha,dose.mha,PTV.mha,{gy}" for gy in ("50", "")]
    cases, table, report = (tmp_path / name for name in ("cases.csv", "out.csv", "out.html"))
    cases.write_text("\n".join(["reference,evaluated,structures,prescription", *rows]))
    synthct.dose.compare(cases, csv=table, report=report)
    _, given, missing = table.read_text(encoding="utf-8").splitlines()
    assert (",given," in given, ",the median reference dose" in missing) == (True, True)
    assert ">the median reference dose" in report.read_text(encoding="utf-8")


def test_a_cohorts_doses_may_be_in_two_files_each(tmp_path):
    (tmp_path / "one").mkdir()
    for name in ("reference", "evaluated"):
        sitk.WriteImage(synthct.to_simpleitk(DOSE), tmp_path / "one" / f"{name}.mhd")
    assert synthct.dose.compare(tmp_path).cases["one"].gamma["1%/1mm"] == 100


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"PTV_6000": "ORGAN", "Brain - PTV": "ORGAN", "PTV1_WALL": "ORGAN"}, ["PTV_6000"]),
        ({"Prostate_PTV": "", "Ring_PTV": "", "Bladder-PTV": "", "CTV": ""}, ["Prostate_PTV"]),
        ({"High": "PTV", "ptv 4 and 5": "ORGAN", "PTV_low": ""}, ["High", "PTV_low"]),
        ({"PTV_Chest_Wall": "", "PTV_Nodes": ""}, ["PTV_Chest_Wall", "PTV_Nodes"]),
        ({"PTV_opt": "CONTROL", "Tumour GTV": "ORGAN"}, ["Tumour GTV"]),
    ],
)
def test_targets_are_found_by_type_or_name(stated, expected):
    listed = [Structure(name, MASKS["PTV_60"], kind) for name, kind in stated.items()]
    found = synthct.dose.compare(DOSE, scaled(0.967), structures=StructureSet(tuple(listed)))
    assert (found.targets, found.verdict) == (expected, "fail")


def test_a_target_that_reads_as_an_aid_is_never_passed_unseen():
    here, there = (
        sampled(lambda x, y, z, at=at: (x - at) ** 2 + y**2 + z**2 < 20, GRID) for at in (-6, 6)
    )
    low = DOSE.with_array(np.where(there.array, 0.967 * DOSE.array, DOSE.array))
    found = synthct.dose.compare(DOSE, low, structures={"PTV_Nodes": here, "Breast-PTV": there})
    assert [c.status for c in found.checks if "target" in c.name] == ["pass", "review"]


def test_a_goal_that_is_met_on_the_reference_only_needs_review(cli, folder):
    mean_gy = DOSE.array[MASKS["Rectum"].array].mean()
    (folder / "limits.toml").write_text(
        f"[goals]\nrectum = ['Mean < {1.002 * mean_gy:.3f} Gy', 'V1Gy < 1%', 'D0.03cc']\n"
        "PTV_60 = 'D95% > 10 Gy'\nBladder = ['Max < 60 Gy']"
    )
    options = ("--tolerances", folder / "limits.toml", "--report", folder / "goals.html")
    result = compare(cli, folder, "near", *options, "--json").json
    mean, volume, hottest = result["structures"]["Rectum"]["goals"]
    assert (mean["reference"], mean["evaluated"]) == pytest.approx(
        (mean_gy, 1.005 * mean_gy), rel=1e-3
    )
    assert (volume["met_on_reference"], hottest["met_on_reference"]) == (False, None)
    assert result["verdict"] == "review"
    assert ["is met on the reference only" in reason for reason in result["reasons"]] == [True]
    page = (folder / "goals.html").read_text(encoding="utf-8")
    assert "reference only</td>" in page
    assert "goals for Bladder, but no such structure" in page

    (folder / "limits.toml").write_text("[goals]\nRectum = ['V20 < 30']")
    assert (
        "limits.toml: goals: 'V20 < 30' is not a goal"
        in compare(cli, folder, "near", *options[:2]).err
    )


def test_a_structure_in_another_frame_is_skipped_and_listed():
    here, there = sphere(8, name="PTV", frame_uid="1.1"), sphere(8, name="Lesion", frame_uid="1.2")
    found = synthct.dose.compare(DOSE, DOSE, structures=StructureSet((here, there)))
    assert (found.verdict, list(found.structures)) == ("pass", ["PTV"])
    assert any("Skipped the structure 'Lesion'" in note for note in found.notes)
    boost = StructureSet((here, replace(there, kind="PTV")))
    assert synthct.dose.compare(DOSE, DOSE, structures=boost).verdict == "review"
    with pytest.raises(InputError, match="different frames"):
        synthct.dose.compare(DOSE, DOSE, structures=boost, target="lesion")


def test_a_folder_gives_the_plans_dose_or_else_the_sum_of_its_beams(public_data, tmp_path):
    given = public_data("faults") / "plan-and-beam-doses" / "RD"
    whole = read_dose(given / "plan.dcm").volume.array
    assert np.array_equal(read_dose(given).volume.array, whole)
    for file in given.glob("beam*"):
        shutil.copy(file, tmp_path)
    assert read_dose(tmp_path).volume.array == pytest.approx(whole, abs=0.01)
    shutil.copy(given / "beam0.dcm", tmp_path / "again.dcm")
    with pytest.raises(InputError, match="4 RTDOSE files"):
        read_dose(tmp_path)
