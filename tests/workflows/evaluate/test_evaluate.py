import csv
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.rt_shapes import centred_grid, dicom_series, sampled

import synthct
from synthct import InputError, Volume
from synthct.core.frames import FrameLinks
from synthct.core.provenance import Provenance
from synthct.imaging.phantom import pelvis_phantom
from synthct.io.images import read_volume, write_image

GRID = centred_grid((12, 30, 30), 3)
MASK = sampled(lambda x, y, z: np.hypot(x, y) < 30, GRID)
CT = sampled(lambda x, y, z: np.where(np.hypot(x, y) < 36, 2 * x + z, -1000), GRID)


def plus(hu, volume=CT):
    return volume.with_array(volume.array + hu)


def shifted(volume, x_mm, frame_uid=None):
    matrix = np.eye(4)
    matrix[0, 3] = x_mm
    return Volume(volume.array, volume.grid.moved(matrix, frame_uid=frame_uid))


def save(volume, path):
    write_image(volume, path)
    return path


@pytest.fixture
def cohort(tmp_path):
    for name in "abcd":
        save(CT, tmp_path / "cases" / name / "ct.mha")
        save(MASK, tmp_path / "cases" / name / "mask.mha")
    return tmp_path / "cases"


def test_one_case_gives_its_scores_mask_and_range(cli, cohort, tmp_path):
    arguments = "evaluate", save(plus(10), tmp_path / "sct.nii.gz"), cohort / "a/ct.mha"
    found = cli(*arguments, "--mask", cohort / "a/mask.mha", "--json").json
    assert (found["mae"], found["mean_error"]) == pytest.approx((10, 10))
    assert found["psnr"] == pytest.approx(20 * np.log10(409.5))
    assert 0.99 < found["ms_ssim"] < 1
    assert (found["voxels"], found["range_hu"]) == (MASK.array.sum(), [-1024, 3071])
    assert found["mask"].endswith("mask.mha")
    assert "Mask: the body in the real CT" in cli(*arguments).out


def test_scores_of_training_cases_are_printed_with_a_warning(cli, cohort, tmp_path):
    scts = tmp_path / "scts"
    for name in "abcd":
        made = Provenance("patch-flow", "pass", trained_on=name == "a")
        write_image(plus(10), scts / f"{name}.mha", provenance=made)
    assert "1 of them were seen by the model" in cli("evaluate", scts, cohort).out
    assert "seen by the model" in cli("evaluate", scts / "a.mha", cohort / "a").out
    assert "seen by the model" not in cli("evaluate", scts / "b.mha", cohort / "b").out


def test_images_in_memory_are_named_by_their_roles():
    with pytest.raises(InputError, match=r"The sCT \(.* and The CT \(.* do not overlap"):
        synthct.evaluate(shifted(CT, 500), CT)


def test_without_a_mask_the_air_round_the_body_is_not_scored():
    found = synthct.evaluate(CT.with_array(np.where(CT.array > -1000, CT.array + 10, -1000)), CT)
    assert found.mae == pytest.approx(10, abs=0.3)


def test_rounding_is_accepted_but_a_displaced_mask_is_not():
    found = synthct.evaluate(shifted(plus(10), 0.008), CT, mask=shifted(MASK, 0.009))
    assert (found.mae, found.notes) == (10, [])
    with pytest.raises(InputError, match="not on the grid"):
        synthct.evaluate(plus(10), CT, mask=shifted(MASK, 0.011))


def test_a_displaced_sct_is_scored_where_it_lies():
    found = synthct.evaluate(shifted(CT, 2), CT, mask=MASK)
    assert found.mean_error == pytest.approx(-4)
    assert "resampled" in found.notes[0]


def test_the_scts_axis_order_does_not_matter():
    sct = plus(np.random.default_rng(0).normal(0, 30, GRID.shape))
    flipped = sct.crop(np.s_[::-1, :, ::-1])
    plain, found = (synthct.evaluate(image, CT, mask=MASK) for image in (sct, flipped))
    assert (found.mae, found.ms_ssim) == (plain.mae, plain.ms_ssim)


def test_voxels_that_the_sct_lacks_are_counted_and_not_scored():
    found = synthct.evaluate(plus(10).crop(np.s_[:9, :, :]), CT, mask=MASK)
    assert found.mae == pytest.approx(10)
    assert found.voxels == 3 * found.voxels_not_covered
    assert "25.0% of the mask" in found.notes[-1]


def test_images_in_different_frames_need_a_registration():
    ct, sct = Volume(CT.array, replace(GRID, frame_uid="1.1")), shifted(plus(10), 50, "1.2")
    with pytest.raises(InputError, match="different frames"):
        synthct.evaluate(sct, ct, mask=MASK)
    back = np.eye(4)
    back[0, 3] = -50
    links = FrameLinks({"1.1": np.eye(4), "1.2": back})
    assert synthct.evaluate(sct, ct, mask=MASK, registration=links).mae == pytest.approx(10)


def test_a_cohort_counts_missing_and_failed_cases(cli, cohort, tmp_path):
    scts, table = tmp_path / "scts", tmp_path / "scores.csv"
    save(plus(10), scts / "sct_a.mha")
    dicom_series(scts / "B", GRID, values=np.rint(CT.array + 30))
    save(CT, scts / "other.mha")
    (scts / "c.mha").write_text("cut short")
    found = cli("evaluate", scts, cohort, "--csv", table, "--json")
    assert (found.status, found.json["case_count"]) == (2, 4)
    assert [failure["case"] for failure in found.json["failures"]] == ["c", "d"]
    summary = found.json["summary"]["mae"]
    assert (summary["count"], summary["mean"], summary["sd"]) == pytest.approx((2, 20, 10), abs=0.1)
    assert "other.mha belongs to no case" in found.json["notes"][0]
    rows = list(csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines()))
    assert [(row["case"], bool(row["error"])) for row in rows] == [
        (name, name in "cd") for name in "abcd"
    ]
    assert "Scored 2 of 4 cases" in cli("evaluate", scts, cohort).out
    assert synthct.evaluate(scts, cohort).cases["a"].images is None


def test_a_real_ct_is_never_scored_against_itself(cohort):
    save(plus(10), cohort / "a" / "sct.mha")
    found = synthct.evaluate(cohort, cohort)
    assert (list(found.cases), found.cases["a"].mae, len(found.failures)) == (["a"], 10, 3)
    with pytest.raises(InputError, match="nothing named sct"):
        synthct.evaluate(cohort / "b", cohort / "b")


def test_two_methods_are_compared_case_by_case(cli, cohort, tmp_path):
    for name, first, second in zip("abcd", (10, 20, 30, 40), (11, 22, 33, None), strict=True):
        save(plus(first), tmp_path / "first" / f"{name}.mha")
        if second:
            save(plus(second), tmp_path / "second" / f"{name}.mha")
    arguments = "evaluate", tmp_path / "first", cohort, "--versus", tmp_path / "second"
    found = cli(*arguments, "--json")
    paired = found.json["paired"]["mae"]
    assert (found.status, paired["count"], paired["mean"]) == (2, 3, -2)
    assert paired["interval_95"] == pytest.approx([-2 - 2.48414, -2 + 2.48414], abs=1e-4)
    assert "-4.5 to 0.5" in cli(*arguments).out


def test_label_images_give_dice_and_hd95(cli, cohort, tmp_path):
    box = sampled(lambda x, y, z: 5 * ((abs(x) < 12) & (abs(y) < 12)).astype(np.uint8), GRID)
    labels = save(shifted(box, 6), tmp_path / "a.mha"), save(box, tmp_path / "b.mha")
    found = cli("evaluate", cohort / "a/ct.mha", cohort / "a", "--labels", *labels, "--json").json
    assert (found["geometry"]["dice"], found["geometry"]["hd95_mm"]) == (0.75, 6)


def test_totalsegmentator_runs_only_with_its_telemetry_off(monkeypatch):
    settings = {}

    def run(image, output, **options):
        assert settings == {"send_usage_stats": False}
        assert (options["task"], options["fast"], options["ml"]) == ("total", True, True)
        ct = read_volume(image)
        save(ct.with_array(np.where(ct.array > 30, 5, 0).astype(np.uint8)), output)

    package = SimpleNamespace(
        config=SimpleNamespace(setup_totalseg=dict, set_config_key=settings.__setitem__),
        python_api=SimpleNamespace(totalsegmentator=run),
    )
    monkeypatch.setitem(sys.modules, "totalsegmentator", package)
    found = synthct.evaluate(plus(12), CT, mask=MASK, segment=True, region="AB").geometry
    smaller, larger = np.sum(CT.array > 30), np.sum(CT.array > 18)
    assert found.dice == pytest.approx(2 * smaller / (smaller + larger))
    monkeypatch.setitem(sys.modules, "totalsegmentator", None)
    with pytest.raises(InputError, match=r"synthct\[segment\]"):
        synthct.evaluate(CT, CT, segment=True)


@pytest.mark.slow
def test_the_ct_can_be_deformed_onto_the_source_first():
    phantom = pelvis_phantom(spacing_mm=(4, 4, 4))
    ct = shifted(phantom.ct, 12, phantom.ct.grid.frame_uid)
    as_given = synthct.evaluate(phantom.ct, ct, mask=phantom.body)
    deformed = synthct.evaluate(phantom.ct, ct, mask=phantom.body, deform=True, source=phantom.t1)
    assert deformed.mae < as_given.mae / 3


def test_one_methods_labels_never_score_another(cohort, tmp_path):
    save(plus(10), tmp_path / "scts" / "a.mha")
    labels = (save(MASK, tmp_path / "labels" / "a.mha").parent,) * 2
    assert synthct.evaluate(tmp_path / "scts", cohort, labels=labels).summary["dice"].mean == 1
    with pytest.raises(InputError, match="one method's"):
        synthct.evaluate(tmp_path / "scts", cohort, labels=labels, versus=tmp_path / "scts")


def test_the_table_replaces_no_input_and_no_result_with_nothing(cohort, tmp_path):
    listing, table = tmp_path / "cases.csv", tmp_path / "scores.csv"
    listing.write_text("ct,sct\ncases/a/ct.mha,lost.mha")
    table.write_text("Earlier scores")
    with pytest.raises(InputError, match="the input itself"):
        synthct.evaluate(listing, listing, csv=listing, overwrite=True)
    with pytest.raises(InputError, match=r"Every case.*lost\.mha"):
        synthct.evaluate(listing, listing, csv=table, overwrite=True)
    assert table.read_text() == "Earlier scores"


@pytest.mark.parametrize(
    ("hu", "tissue"), [(-201, "gas"), (-200, "soft_tissue"), (250, "soft_tissue"), (251, "bone")]
)
def test_tissues_are_told_apart_at_the_stated_values(hu, tissue):
    ct = CT.with_array(np.full(GRID.shape, hu))
    assert synthct.evaluate(ct, ct, mask=MASK).tissues[tissue].voxels == MASK.array.sum()


@pytest.mark.parametrize("slices", [6, 7])
def test_ssim_needs_seven_slices(slices):
    ct = CT.crop(np.s_[:slices, :, :])
    assert np.isnan(synthct.evaluate(ct, ct).ssim) == (slices < 7)


NOISE = np.random.default_rng(0).normal(size=GRID.shape)


@pytest.mark.parametrize(
    "values",
    [abs(20 * NOISE) + 400 * MASK.array, CT.array + NOISE + 1024, CT.array / 1000, 1 * MASK.array],
    ids=["MR", "shifted", "normalised", "mask"],
)
def test_an_image_that_is_not_in_hu_is_refused(values):
    for images, name in (((CT.with_array(values), CT), "sCT"), ((CT, CT.with_array(values)), "CT")):
        with pytest.raises(InputError, match=f"The {name} is not in HU"):
            synthct.evaluate(*images, mask=MASK)


@pytest.mark.parametrize(
    "values",
    [np.zeros(GRID.shape), 500 + 800 * NOISE, CT.array.clip(-160, 240)],
    ids=["water", "noise", "windowed"],
)
def test_a_poor_sct_is_scored(values):
    found = synthct.evaluate(CT.with_array(values), CT, mask=MASK)
    assert found.mae == pytest.approx(abs(values - CT.array)[MASK.array].mean())


def test_a_cohort_and_its_scts_in_the_wrong_order_are_named(cli, cohort, tmp_path):
    scts = save(plus(10), tmp_path / "scts" / "sct_a.mha").parent
    for command in (("evaluate", cohort, scts), ("dose", "check", scts, cohort)):
        done = cli(*command)
        assert (done.status, "Swap" in done.err) == (2, True)
    with pytest.raises(InputError, match="Swap"):
        synthct.dose.check(scts, cohort)


@pytest.mark.slow
def test_the_lung_behind_a_thin_chest_wall_is_scored(public_data):
    ct = read_volume(public_data("faults") / "thin-chest-wall" / "CT")
    lung = (ct.array > -900) & (ct.array < -500)
    scores = synthct.evaluate(ct.with_array(np.where(lung, 0, ct.array)), ct)
    assert scores.mae == pytest.approx(346, abs=3)
