"""What lies in the beams besides the patient, and inputs that could not show a fault."""

from dataclasses import replace

import numpy as np
import pytest
from support.rt_plans import FRAME, ball, plan_of, water_box

import synthct
from synthct.core.errors import InputError
from synthct.core.grid import Grid
from synthct.core.provenance import Provenance
from synthct.core.scan import Acquisition, Identity, Scan
from synthct.core.structures import DensityOverride, Structure, StructureSet
from synthct.core.volume import Volume
from synthct.dose import DoseSettings
from synthct.io.images import write_image
from synthct.io.rt.plan import read_plan

QUICK = DoseSettings(voxel_mm=4, noise_percent=50, max_histories=20_000)
GRID = Grid.from_axes((30, 50, 30), spacing_mm=4, origin_mm=(-58, -98, -58), frame_uid=FRAME)
CT = Volume(np.pad(water_box().array, ((0, 0), (10, 10), (0, 0)), constant_values=-1000), GRID)
PTV = Structure("PTV", ball(CT))
PAD, BOLUS, COUCH = slice(7, 10), slice(9, 12), slice(42, 45)  # 12 mm each; the skin is at 12.
TWELVE_MM = pytest.approx(0.95, abs=0.012)  # A small 6 MV field loses about 4.3% a centimetre.


def slab(rows):
    inside = np.zeros(GRID.shape, bool)
    inside[2:-2, rows, 2:-2] = True
    return Volume(inside, GRID)


def with_slab(rows, image=CT):
    return image.with_array(np.where(slab(rows).array, 0, image.array))


def check(ct, sct, *structures, plan=None, **options):
    listed = StructureSet((PTV, *structures))
    return synthct.dose.check(
        ct, sct, plan or plan_of(), structures=listed, settings=QUICK, **options
    )


def mean_gy(result):
    return result.structures["PTV"].statistics["mean"].reference_gy


def status_of(result, name):
    return next((check.status for check in result.checks if check.name == name), None)


@pytest.mark.parametrize("order", [1, -1])
def test_a_pad_in_one_image_counts_in_both_and_its_effect_is_judged(order):
    result = check(*(with_slab(PAD), CT)[::order])
    assert mean_gy(result) / mean_gy(check(CT, CT)) == TWELVE_MM
    assert (result.target_difference_percent, result.verdict) == (0, "review")
    assert "about 4.8% of the dose (12.0 mm of water)" in result.reasons[0]


@pytest.mark.parametrize("extent", [np.s_[6:-6, :, :], np.s_[:, :41, :]])
def test_an_sct_that_is_smaller_than_the_ct_gets_its_couch_too(extent):
    result = check(with_slab(COUCH), CT.crop(extent), plan=plan_of(gantry=180))
    assert result.target_difference_percent == 0
    assert "12.0 mm of water" in " ".join(result.reasons)


def test_a_couch_that_no_beam_crosses_changes_nothing():
    result = check(with_slab(COUCH), CT)
    assert (result.verdict, status_of(result, "outside the body")) == ("pass", None)


def test_where_both_images_show_surroundings_each_keeps_its_own():
    result = check(with_slab(PAD, with_slab(COUCH)), with_slab(COUCH))
    assert result.structures["PTV"].statistics["mean"].difference_percent == pytest.approx(
        5, abs=1.3
    )


def test_a_couch_structure_replaces_the_scanned_couch_even_beyond_the_image():
    shell = np.zeros((30, 60, 30), bool)
    shell[2:-2, [42, 55, 56], 2:-2] = True
    beyond = Volume(shell, replace(GRID, shape=shell.shape))
    couch = Structure("Couch", beyond, "SUPPORT", DensityOverride("electron", 1.0))
    behind = plan_of(gantry=180)
    result = check(with_slab(COUCH), CT, couch, plan=behind)
    assert mean_gy(result) / mean_gy(check(CT, CT, plan=behind)) == TWELVE_MM
    assert result.verdict == "pass"


def test_a_rail_beside_the_beam_leaves_the_scanned_couch_in_place():
    rail = slab(COUCH)
    rail.array[..., :-4] = False
    support = Structure("Rail", rail, "SUPPORT", DensityOverride("mass", 1.0))
    result = check(with_slab(COUCH), CT, support, plan=plan_of(gantry=180))
    assert "12.0 mm of water" in result.reasons[0]


def test_thin_matter_is_reviewed_if_only_the_sct_shows_it():
    sheet = with_slab(slice(7, 8))
    assert (check(sheet, CT).verdict, check(CT, sheet).verdict) == ("pass", "review")
    assert [synthct.dose.range(*pair).verdict for pair in ((sheet, CT), (CT, sheet))] == [
        "pass",
        "review",
    ]


def test_a_bolus_lies_only_in_the_beams_that_reference_it():
    bolus = Structure("Bolus", slab(BOLUS), "BOLUS", DensityOverride("mass", 1.0), number=7)
    bare = mean_gy(check(CT, CT))
    unused = check(CT, CT, bolus)
    assert mean_gy(unused) == bare
    assert "The bolus Bolus is left out, as no beam used here references it." in unused.notes
    covered = plan_of(bolus=frozenset({7}))
    assert mean_gy(check(CT, CT, bolus, plan=covered)) / bare == TWELVE_MM
    both = replace(covered, beams=(*covered.beams, *plan_of().beams))
    assert mean_gy(check(CT, CT, bolus, plan=both)) / bare == pytest.approx(1.95, abs=0.04)
    with pytest.raises(InputError, match="bolus, ROI 7"):
        check("no such CT", CT, plan=covered)


def test_slices_that_pad_a_short_ct_are_left_out_and_flagged():
    padded = CT.with_array(np.where(np.arange(30)[:, None, None] < 17, CT.array, -1000))
    result = synthct.dose.check(
        padded, CT, plan_of(), structures={"PTV": PTV.region}, settings=QUICK.changed(voxel_mm=6)
    )
    assert (result.target_difference_percent, result.verdict) == (0, "review")
    assert status_of(result, "extent tested") == "review"


def test_a_reference_that_is_no_evidence_never_passes(tmp_path):
    sct = replace(Scan.of(CT), acquisition=Acquisition("CT", is_synthetic=True))
    write_image(CT, path := tmp_path / "sct.mha")
    assert "Pass the CT first" in check(sct, CT).reasons[0]
    for image in (sct, path):
        assert "given twice" in check(image, image).reasons[0]
    ct, other = (replace(Scan.of(CT), identity=Identity(patient_id=own)) for own in "AB")
    assert status_of(check(ct, other), "patient") == "review"
    assert check(ct, ct.volume).verdict == "pass"


def test_calculate_takes_a_referenced_bolus_that_has_no_type_as_water():
    listed = StructureSet((Structure("Gel", slab(BOLUS), number=7),))
    plan = plan_of(bolus=frozenset({7}))
    notes = synthct.dose.calculate(CT, plan, structures=listed, settings=QUICK).notes
    assert "The bolus Gel states no density, and is taken to be water." in notes


@pytest.mark.parametrize(("hu", "is_named"), [(3071, True), (8000, False)])
def test_metal_that_the_ct_clips_is_named(hu, is_named):
    ct = CT.with_array(np.where(ball(CT, 10).array, hu, CT.array))
    notes = synthct.dose.calculate(ct, plan_of(), settings=QUICK).notes
    assert any("is clipped at" in note for note in notes) == is_named


def test_calculate_says_that_an_sct_failed():
    failed = replace(Scan.of(CT), provenance=Provenance("test", "fail"))
    assert "verdict fail" in synthct.dose.calculate(failed, plan_of(), settings=QUICK).notes[0]


@pytest.mark.parametrize("prescription", [6000, 200, 0.2])
def test_a_wrong_prescription_is_refused_before_the_long_run(prescription):
    steps, endless = [], QUICK.changed(noise_percent=0.05, max_histories=10**9)
    with pytest.raises(InputError, match="Give it in Gy"):
        synthct.dose.check(
            *(CT, CT, plan_of()),
            prescription=prescription,
            settings=endless,
            progress=lambda stage, share, remark: steps.append(share) or 1 / (len(steps) < 9),
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tesla"),
    [("mridian-5.4", 0.35), ("mridian-a3i", 0.35), ("ethos", 0), ("dynamic-wedge", 0)],
)
def test_the_plans_of_more_machines_run(public_data, name, tesla):
    grid = Grid.from_axes((60,) * 3, spacing_mm=4, origin_mm=(-118,) * 3)
    body = ball(Volume(np.zeros(grid.shape), grid), 110)
    water = body.with_array(np.where(body.array, 0, -1000))
    plan = read_plan(public_data("more-plans") / name)
    settings = QUICK.changed(noise_percent=3, max_histories=100_000)
    result = synthct.dose.calculate(water, plan, isocentre_mm=(0, 0, 0), settings=settings)
    dose = result.dose.volume
    high_mm = dose.grid.points_mm(np.argwhere(dose.array > 0.8 * result.maximum_gy))
    assert result.calculation.field_tesla == tesla
    assert np.linalg.norm(high_mm.mean(axis=0)) < (25 if tesla else 110)
