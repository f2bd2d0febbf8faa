"""The rule for where reports go, and what each command's report says."""

import csv
import html
import json
import re
import shutil
import weakref
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support import dicom_maker
from support.rt_plans import ball, plan_dataset, saved, water_box
from support.rt_shapes import bell_gy, centred_grid, sampled
from support.tiny_models import TINY_CHANGES, tiny_phantom

import synthct
from synthct.core.dose import Dose
from synthct.core.frames import FrameLinks
from synthct.core.provenance import Provenance
from synthct.core.scan import Identity, Scan
from synthct.core.structures import StructureSet
from synthct.core.verdict import Check
from synthct.dosimetry.machines import GENERIC_BEAM_MODEL
from synthct.workflows.demo.report import write_poster, write_whole_report
from synthct.workflows.dose.report import comparison_page
from synthct.workflows.dose.tables import structure_table
from synthct.workflows.evaluate import command as evaluate_module
from synthct.workflows.predict.report import prediction_page
from synthct.workflows.predict.results import Prediction

GRID = centred_grid((10, 16, 16), 6)
BODY = sampled(lambda x, y, z: np.hypot(x, y) < 35, GRID)
CT = BODY.with_array(np.where(BODY.array, 0, -1000).astype(np.int16))
QUICK_DOSE = ("--voxel-mm", 4, "--noise-percent", 50, "--max-histories", 20_000)


def source(path):
    """The page without its voxels and pictures, in which any letters may occur by chance."""
    return re.sub(r"[A-Za-z0-9+/]{80,}", "", path.read_text(encoding="utf-8"))


def words(path):
    shown = re.sub(r"(?s)<(script|style).*?</\1>|<[^>]+>", " ", source(path))
    return " ".join(html.unescape(shown).split())


def record(path):
    return json.loads(re.search(r'id="record">(.*?)</script>', source(path))[1])


def judged(monkeypatch, status):
    """Make every prediction's verdict `status`."""
    checks = [Check("planted", status, f"A planted {status}.")]
    monkeypatch.setattr("synthct.qa.scan.checks.prediction_checks", lambda *_, **__: checks)


@pytest.fixture
def predict(cli, tiny_model, tmp_path):
    mr = tmp_path / "mr.mha"
    synthct.write_image(tiny_phantom().t1, mr)
    return lambda *options: cli("predict", mr, "--model", tiny_model, "--json", *options)


@pytest.fixture
def scored(cli, tmp_path):
    """Evaluate a cohort whose sCTs are off by the given HU; None is a missing one."""

    def run(offsets, *options):
        shutil.rmtree(tmp_path / "cases", ignore_errors=True)
        for name, offset in offsets.items():
            folder = tmp_path / "cases" / name
            synthct.write_image(CT, folder / "ct.mha")
            synthct.write_image(BODY, folder / "mask.mha")
            if offset is not None:
                made = Provenance("test", "pass", trained_on=name == "Baker")
                sct = CT.with_array(CT.array + offset)
                synthct.write_image(sct, folder / "sct.mha", provenance=made)
        cases = tmp_path / "cases"
        return cli("evaluate", cases, cases, "--report", tmp_path / "record.html", *options)

    return run


def test_a_failed_prediction_gets_its_report_and_forcing_replaces_it(
    predict, monkeypatch, tmp_path
):
    judged(monkeypatch, "fail")
    sct, report = tmp_path / "sct.mha", tmp_path / "sct.mha.report.html"
    result = predict("-o", sct)
    assert (result.status, result.json["report"], sct.exists()) == (3, str(report), False)
    assert "do not use this sCT A planted fail." in words(report)
    assert str(sct) not in words(report)
    predict("-o", sct, "--force")
    assert str(sct) in words(report)


@pytest.mark.parametrize("choice", [("--no-report",), ("--report", "other.html")])
def test_an_earlier_report_never_stays_beside_a_new_result(predict, monkeypatch, tmp_path, choice):
    monkeypatch.chdir(tmp_path)
    predict("-o", "sct.mha", "--force")
    assert predict("-o", "sct.mha", "--force", *choice).status == 2
    assert (tmp_path / "sct.mha.report.html").exists()
    result = predict("-o", "sct.mha", "--force", "--overwrite", *choice)
    assert [path.name for path in tmp_path.glob("*.html")] == list(choice[1:])
    assert result.json["report"] == (choice[1] if choice[1:] else None)


def test_the_terminal_names_what_was_not_checked(cli, predict, tiny_model, tmp_path):
    result = cli("predict", tmp_path / "mr.mha", "-o", tmp_path / "sct.mha", "--model", tiny_model)
    assert "Not checked: body part" in result.out


def test_a_dicom_series_has_its_report_beside_it(predict, tmp_path):
    patient = ("--patient-id", "7", "--patient-position", "HFS", "--force")
    assert (
        "alone" in predict("-o", tmp_path / "ct", *patient, "--report", tmp_path / "ct/r.html").err
    )
    assert (
        predict("-o", tmp_path / "ct", *patient).json["report"] == f"{tmp_path / 'ct'}.report.html"
    )
    assert {path.suffix for path in (tmp_path / "ct").iterdir()} == {".dcm"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "already exists"),
        (("--report", "mr.mha", "--overwrite"), "End its name with .html"),
        (("--report", "r.html", "--no-report"), "contradict"),
    ],
)
def test_a_bad_place_is_refused_before_any_work(predict, monkeypatch, tmp_path, options, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr("synthct.workflows.predict.case.predict_scan")
    (tmp_path / "sct.mha.report.html").write_text("My own notes")
    result = predict("-o", "sct.mha", *options)
    assert (result.status, message in result.err) == (2, True)
    assert (tmp_path / "sct.mha.report.html").read_text() == "My own notes"


def test_an_anonymous_prediction_names_no_patient_file_or_uid(tiny_model, tmp_path):
    datasets = dicom_maker.slices(
        tiny_phantom().t1.array.astype("i2"),
        modality="MR",
        positions=dicom_maker.at_heights(*range(0, 144, 6)),
        PixelSpacing=[5, 5],
        PatientName="Müller^Zoë",
        PatientID="ID4711",
        PatientBirthDate="19580317",
    )
    folder = dicom_maker.save(datasets, tmp_path / "Okafor")
    (folder / "Okafor notes.txt").write_text("Not DICOM")
    private = ["Müller", "Zoë", "ID4711", "19580317", "Okafor", tmp_path.name]
    private.append(datasets[0].SeriesInstanceUID)
    for anonymous in (False, True):
        report = tmp_path / f"{anonymous}.html"
        synthct.predict(folder, model=tiny_model, report=report, anonymous=anonymous)
        assert [text in source(report) for text in private] == [not anonymous] * len(private)


def test_an_anonymous_dose_report_hides_names_in_structures_and_checks(tmp_path):
    grid = centred_grid((16, 16, 16), 4)
    identity = Identity("Okafor^Ada", "ID4711")
    dose = Dose(sampled(bell_gy, grid), summation="BEAM", identity=identity, name="Lindqvist")
    structures = {"PTV_okafor": sampled(lambda x, y, z: x**2 + y**2 + z**2 < 150, grid)}
    report = tmp_path / "r.html"
    synthct.dose.compare(dose, dose, structures=structures, report=report, anonymous=True)
    assert not re.search("(?i)okafor|ID4711|Lindqvist", source(report))
    assert "PTV_[hidden]" in words(report)
    assert "[hidden] is summed per BEAM" in words(report)


@pytest.mark.parametrize(
    ("patient", "structure", "secret"),
    [
        ("Smith-Okafor^Ada", "PTV_okafor", "okafor"),
        ("Ada Okafor", "PTVOkafor2", "Okafor"),
        ("Xu^Na", "PTV_Xu", "_Xu"),
        ("王^小明", "PTV小明", "小明"),
        ("", "4711123", "4711123"),
    ],
)
def test_a_name_that_only_the_structure_set_states_is_hidden(tmp_path, patient, structure, secret):
    dose = sampled(bell_gy, centred_grid((12, 12, 12), 5))
    masks = StructureSet.of({structure: dose.with_array(dose.array > 55)})
    structures = replace(masks, identity=Identity(patient, "4711123"))
    report = synthct.dose.compare(
        dose,
        dose,
        structures=structures,
        aliases={structure: ["other"]},
        report=tmp_path / "r.html",
        anonymous=True,
    ).report
    assert secret not in source(report)


def test_the_record_in_an_anonymous_cohort_names_nobody_in_its_settings(tmp_path):
    dose = sampled(bell_gy, centred_grid((12, 12, 12), 5))
    for role in ("reference", "evaluated"):
        synthct.write_image(dose, tmp_path / "cases" / "Okafor" / f"{role}.mha")
    options = {"aliases": {"PTV": ["PTV_Okafor"]}, "anonymous": True}
    report = synthct.dose.compare(tmp_path / "cases", report=tmp_path / "r.html", **options).report
    assert "Okafor" not in source(report)
    assert record(report)["settings"]["tolerances.aliases.PTV"] == "PTV_[hidden]"


def test_a_report_that_another_run_wrote_meanwhile_is_kept(tmp_path):
    report = tmp_path / "r.html"
    for role in ("ct", "sct"):
        synthct.write_image(CT, tmp_path / "cases" / "one" / f"{role}.mha")
    with pytest.raises(synthct.InputError, match="already exists"):
        synthct.evaluate(
            *[tmp_path / "cases"] * 2,
            report=report,
            progress=lambda *_: report.write_text("Theirs"),
        )
    assert report.read_text() == "Theirs"


@pytest.mark.parametrize("count", [12, 13])
def test_twelve_structures_are_drawn_and_all_are_listed(count):
    dose = sampled(lambda x, y, z: 40 + x, centred_grid((4, 4, 12), 2))
    masks = {f"organ {n}": dose.with_array(dose.array > 28 + 2 * n) for n in range(count - 1)}
    result = synthct.dose.compare(dose, dose, structures={**masks, "PTV": masks["organ 0"]})
    drawn = [outline.name for outline in comparison_page(result).views[0].outlines]
    assert (len(drawn), drawn[:2]) == (12, ["PTV", f"organ {count - 2}"])
    assert len({row[0] for row in structure_table(result, "ab").rows if row[0]}) == count


def test_an_sct_in_the_planning_frame_is_shown_over_its_scan():
    shift = np.eye(4)
    shift[:3, 3] = (30, -12, 6)
    scan = Scan.of(synthct.Volume(CT.array, replace(GRID, frame_uid="1.1")), modality="CBCT")
    sct = synthct.Volume(CT.array, GRID.moved(shift, frame_uid="1.2"))
    links = FrameLinks({"1.1": shift, "1.2": np.eye(4)})
    prediction = Prediction(Provenance("test", "pass"), [], checks=[], sct=sct, links=links)
    first, second = prediction_page(prediction, scan).views[0].images
    assert np.array_equal(first.volume.array > 20, second.volume.array > 20)
    assert np.count_nonzero(second.volume.array > 20) == np.count_nonzero(BODY.array)


def test_a_cohort_lists_missing_cases_then_the_worst_and_marks_those_trained_on(scored, tmp_path):
    result = scored({"Abbot": 10, "Baker": 50, "Clark": None, "Diaz": 30}, "--json")
    assert result.json["report"] == str(tmp_path / "record.html")
    text = words(tmp_path / "record.html")
    table = text.partition("Cases, worst first")[2].partition("Settings")[0]
    assert re.findall(r"(\w+) (?:none|scored) ([-a-z]+)", table) == [
        *(("Clark", "-"), ("Baker", "yes"), ("Diaz", "no"), ("Abbot", "no"))
    ]
    assert "No verdict: MAE 30.0 HU on average, 50.0 HU at worst" in text
    assert "1 of 4 cases have no result" in text
    assert "1 of 4 cases were seen by the model" in text
    assert "Signature" in text


def test_a_second_run_shows_what_changed(scored, tmp_path):
    scored({"Abbot": 10, "Baker": 50, "Clark": 5})
    assert "already exists" in scored({"Abbot": 10}).err
    scored({"Abbot": 10, "Baker": 44, "Diaz": 3}, "--overwrite")
    text = words(tmp_path / "record.html")
    changes = text.partition("Changes since")[2].partition("Report by synthct")[0]
    assert "Baker MAE (HU) 50 44 -6" in changes
    assert "Cohort MAE (HU), mean 21.7 19 -2.7" in changes
    assert "Clark Listed yes no" in changes
    assert "1 of 3 cases are unchanged" in changes
    assert "Abbot" not in changes


def test_an_anonymous_cohort_names_no_case_even_from_an_earlier_report(scored, tmp_path):
    scored({"Abbot": 10, "Baker": 50, "Eriksen": 1})
    scored({"Abbot": 20, "Baker": 50, "Clark": None}, "--overwrite", "--anonymous")
    report = tmp_path / "record.html"
    assert not re.search(f"Abbot|Baker|Clark|Eriksen|{tmp_path.name}", source(report))
    assert "MAE (HU), mean 20.3 35 +14.7" in words(report)
    assert "1 of 3 cases have no result" in words(report)
    assert record(report)["cases"] is None


def test_a_newer_or_damaged_record_is_refused_and_kept(scored, tmp_path):
    scored({"Abbot": 10, "Baker": 50})
    report = tmp_path / "record.html"
    newer = report.read_bytes().replace(b'"format_version": 1', b'"format_version": 2')
    report.write_bytes(newer)
    assert "Upgrade synthct" in scored({"Abbot": 10, "Baker": 50}, "--overwrite").err
    assert report.read_bytes() == newer
    report.write_bytes(newer.replace(b'"format_version": 2', b'"format_version": 1, "cases": 3'))
    assert "damaged record" in scored({"Abbot": 10, "Baker": 50}, "--overwrite").err


def test_a_cohort_lets_each_case_s_volumes_go(scored, monkeypatch, tmp_path):
    real, volumes, alive = evaluate_module.evaluate_case, [], []

    def watched(*arguments, **options):
        alive.append(sum(volume() is not None for volume in volumes))
        result = real(*arguments, **options)
        volumes.append(weakref.ref(result.images.ct.array))
        return result

    monkeypatch.setattr(evaluate_module, "evaluate_case", watched)
    scored({f"case{number}": number for number in range(5)})
    assert alive == [0] * 5
    assert source(tmp_path / "record.html").count('class="viewer"') == 3
    assert source(tmp_path / "record.html").count("<img") == 5


def test_evaluate_learns_from_the_scts_which_scans_the_model_saw(tiny_cases, tiny_model, tmp_path):
    cases = tmp_path / "cases"
    shutil.copytree(tiny_cases / "phantom1", cases / "seen")
    for name, image in (("mr", tiny_phantom().t1), ("ct", tiny_phantom().ct)):
        synthct.write_image(image, cases / "new" / f"{name}.mha")
    predicted = synthct.predict(cases, tmp_path / "out", model=tiny_model, force=True)
    assert predicted.report == tmp_path / "out" / "report.html"
    assert all(str(case.output) in words(case.report) for case in predicted.cases.values())
    report = synthct.evaluate(tmp_path / "out", cases, report=tmp_path / "r.html").report
    assert "seen scored yes" in words(report)
    assert "new scored no" in words(report)
    again = synthct.predict(cases, tmp_path / "out", model=tiny_model, force=True, overwrite=True)
    assert "2 of 2 cases are unchanged" in words(again.report)


def test_prepare_and_train_report_their_pairs_and_curves(tiny_cases, tiny_prepared, tiny_model):
    pairs = record(tiny_prepared / "report.html")["cases"]
    assert set(pairs) == {folder.name for folder in tiny_cases.iterdir()}
    assert "validation" in {pair["Used for"] for pair in pairs.values()}
    mae = synthct.load_models(tiny_model)[0].card.validation.mae
    text = words(tiny_model.with_name("model.report.html"))
    assert f"validation MAE {mae:.1f} HU" in text
    assert "Training loss" in text
    assert not list(tiny_model.parent.glob("model*/**/*.html"))


@pytest.mark.slow
def test_training_on_raw_cases_leaves_no_report_in_its_folders(tiny_cases, tmp_path):
    changes = {**TINY_CHANGES, "preparation.registration": "none"}
    result = synthct.train(tiny_cases, tmp_path / "m", steps=2, changes=changes, anonymous=True)
    assert list(tmp_path.glob("**/*.html")) == [result.report]
    assert not re.search(f"phantom\\d|{tmp_path.name}", source(result.report))


def test_calculated_dose_is_always_shown_as_generic(cli, tmp_path):
    case = tmp_path / "case"
    for name in ("ct", "sct"):
        synthct.write_image(water_box(), case / f"{name}.mha")
    synthct.write_image(ball(water_box()), case / "PTV.mha")
    (case / "list.csv").write_text(
        "name,ct,sct,plan,structures\none,ct.mha,sct.mha,plan.dcm,PTV.mha"
    )
    plan = saved(plan_dataset(), case / "plan.dcm")
    commands = {
        "dose.mha.report.html": ("calculate", case / "ct.mha", plan, "-o", tmp_path / "dose.mha"),
        "one/report.html": (
            "check",
            case / "ct.mha",
            case / "sct.mha",
            plan,
            "-o",
            tmp_path / "one",
        ),
        "all/report.html": ("check", case / "list.csv", "-o", tmp_path / "all"),
    }
    for name, command in commands.items():
        assert f"Report: {tmp_path / name}" in cli("dose", *command, *QUICK_DOSE).out
        banner = words(tmp_path / name).partition("Click to move")[0]
        assert banner.count(GENERIC_BEAM_MODEL) == 3  # The verdict, the picture and the viewer.
    stored = json.loads((tmp_path / "one" / "result.json").read_text())
    assert stored["report"] == str(tmp_path / "one" / "report.html")


def test_the_thinned_uncertainty_in_a_report_is_the_map_s_own(tiny_model):
    prediction = synthct.predict(tiny_phantom().t1, model=tiny_model)
    thinned, whole = prediction.make_uncertainty(2), prediction.uncertainty.crop(np.s_[:, ::2, ::2])
    assert thinned.grid.matches(whole.grid)
    assert np.abs(thinned.array - whole.array).max() <= 1 < whole.array.max()


def test_a_structure_named_with_a_formula_and_markup_stays_text(tmp_path):
    grid, name = centred_grid((16, 16, 16), 4), '=HYPERLINK("x")<b>PTV'
    dose = sampled(bell_gy, grid)
    files = {key: tmp_path / f"{key}.csv" for key in ("csv", "curves")}
    structures = {name: dose.with_array(dose.array > 55)}
    synthct.dose.compare(dose, dose, structures=structures, report=tmp_path / "r.html", **files)
    assert name in words(tmp_path / "r.html")
    assert "<b>PTV" not in source(tmp_path / "r.html")
    for path in files.values():
        with path.open(encoding="utf-8-sig", newline="") as file:
            assert {row["structure"] for row in csv.DictReader(file)} == {f"'{name}"}


def test_a_whole_case_has_its_worst_verdict_first_and_a_poster(tmp_path):
    ct, checks = water_box(), [Check("planted", "review", "")]
    quick = synthct.dose.DoseSettings(voxel_mm=4, noise_percent=50, max_histories=20_000)
    parts = {
        "scan": Scan.of(ct, modality="CBCT"),
        "prediction": Prediction(Provenance("test", "review"), [], checks=checks, sct=ct),
        "evaluation": synthct.evaluate(ct, ct),
        "dose_check": synthct.dose.check(
            ct, ct, structures={"PTV": ball(ct)}, arc="PTV", settings=quick
        ),
    }
    write_whole_report(tmp_path / "r.html", **parts)
    assert "Review Prediction: review. Against the CT: MAE 0.0 HU. Dose: pass." in words(
        tmp_path / "r.html"
    )
    assert source(tmp_path / "r.html").count('class="viewer"') == 3
    write_poster(tmp_path / "p.png", **parts)
    with Image.open(tmp_path / "p.png") as poster:
        panels = np.array_split(np.asarray(poster, int)[60:-100], 5, axis=1)
    coloured = [np.mean(np.ptp(panel[..., :3], axis=-1) > 60) > 0.05 for panel in panels]
    assert coloured == [False, False, False, False, True]
