from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from support.phantom_scans import bend, distance_mm, marker_mm, relocated, rigid_matrix

from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks
from synthct.core.grid import transform_points
from synthct.core.provenance import Provenance
from synthct.core.scan import Identity, Scan
from synthct.core.structures import StructureSet
from synthct.core.verdict import overall, reasons
from synthct.core.volume import Volume
from synthct.imaging.cbct_simulation import simulate_cbct
from synthct.imaging.phantom import pelvis_phantom
from synthct.sampling.rasterise import rasterise
from synthct.sampling.resample import Warp, resample
from synthct.synthesis.planning_ct import Planning, adapt_planning_ct

GASSY, FILLED = (pelvis_phantom(spacing_mm=(6, 4, 4), gas=gas) for gas in (True, False))
GRID, BODY = GASSY.ct.grid, GASSY.body.array
POCKET = (GASSY.ct.array < -800) & (FILLED.ct.array > -100)


def on_grid(result, grid=GRID):
    return resample(result.sct, grid, fill=-1000).array


def adapt(today, ct, modality="CBCT", **options):
    return adapt_planning_ct(Scan.of(today), Planning(Scan.of(ct), **options), modality=modality)


def narrowed(cbct, radius_mm=120):
    inside = distance_mm(GRID, (15, 0, 0), axes=(0, 1)) < radius_mm
    inside[:4] = inside[-4:] = False
    return cbct.with_array(np.where(inside, cbct.array, -1000)), inside


@pytest.mark.parametrize(("image", "modality"), [("cbct", "CBCT"), ("truefisp", "MR")])
@pytest.mark.parametrize(("today", "plan"), [(GASSY, FILLED), (FILLED, GASSY)], ids=["new", "gone"])
def test_gas_is_todays(today, plan, image, modality):
    ct = resample(plan.ct, GRID, fill=None, warp=bend(GRID, 5))
    result = adapt(getattr(today, image), ct, modality)
    sct = on_grid(result)
    assert ((sct < -400) == (today.ct.array < -400))[POCKET].mean() > 0.9
    assert (
        np.abs(sct - today.ct.array)[BODY].mean()
        < np.abs(ct.array - today.ct.array)[BODY].mean() / 2
    )
    assert overall(result.checks) == "pass"


@pytest.mark.parametrize(("image", "modality", "air"), [("cbct", "CBCT", -1000), ("t1", "MR", 10)])
def test_a_dent_too_sharp_to_deform_comes_from_todays_outline(image, modality, air):
    front = GRID.points_mm(np.argwhere(BODY))[:, 1].min()
    dent = distance_mm(GRID, (0, front, 0)) < 26
    today = getattr(GASSY, image)
    sct = on_grid(adapt(today.with_array(np.where(dent, air, today.array)), GASSY.ct, modality))
    assert (sct[ndimage.binary_erosion(dent) & BODY] < -700).mean() > 0.9


def test_a_narrow_cbct_far_from_the_ct_is_filled_out_without_a_seam():
    cbct, inside = narrowed(GASSY.cbct.with_array(0.7 * GASSY.cbct.array - 300))
    matrix = rigid_matrix((200, -150, 170), (2, 0, 3))
    result = adapt(cbct, relocated(FILLED.ct, matrix, "2.25.9"))
    sct, truth = on_grid(result), GASSY.ct.array
    soft = ndimage.binary_erosion(np.abs(truth) < 200, border_value=1)
    seam = ndimage.binary_dilation(inside, iterations=2) & ~ndimage.binary_erosion(
        inside, iterations=2
    )
    assert result.sct.grid.frame_uid == GRID.frame_uid
    assert (sct[BODY & ~inside & (truth > -200)] > -400).mean() > 0.98
    assert np.abs(sct - truth)[soft & seam].mean() < 15
    assert (sct[POCKET] < -400).mean() > 0.9


def test_the_treatments_registration_puts_the_patient_where_they_lay():
    actual, treated = rigid_matrix((60, 10, -80), (0, 0, 4)), rigid_matrix((66, 10, -80), (0, 0, 4))
    ct = relocated(GASSY.ct, actual, "2.25.9")
    structures = StructureSet.of({"PTV": relocated(GASSY.structures["PTV"], actual, "2.25.9")})
    links = FrameLinks({"2.25.9": np.eye(4), GRID.frame_uid: treated})
    result = adapt(GASSY.cbct, ct, links=links, frame="planning", structures=structures)
    assert result.sct.grid.frame_uid == "2.25.9"
    assert result.sct.grid.directions == pytest.approx(ct.grid.directions)
    assert marker_mm(result.sct) == pytest.approx(transform_points(treated, GASSY.marker_mm), abs=2)
    target = rasterise(result.structures.named("PTV"), ct.grid)
    assert np.array_equal(target.array, GASSY.structures["PTV"].array)


@pytest.mark.parametrize(
    ("actual", "linked", "status"),
    [
        (rigid_matrix((0, 0, 0), (0, 0, 5)), True, "review"),
        (rigid_matrix((10, -20, 10)), True, "fail"),
        (rigid_matrix((0, 15, 0)), False, "review"),
    ],
)
def test_an_inverted_reg_or_a_falsely_shared_frame_is_flagged(actual, linked, status):
    links = FrameLinks({"2.25.9": np.eye(4), GRID.frame_uid: np.linalg.inv(actual)})
    ct = relocated(GASSY.ct, actual, "2.25.9" if linked else GRID.frame_uid)
    result = adapt(GASSY.cbct, ct, links=links if linked else None, frame="planning")
    statuses = {c.name: c.status for c in result.checks}
    assert statuses["stored registration" if linked else "set-up"] == status
    assert linked or "registration" not in " ".join(reasons(result.checks))


@pytest.mark.parametrize("frame_uid", [None, "2.25.9"])
def test_aligned_scans_need_no_registration_for_the_planning_frame(frame_uid):
    cbct, ct = (relocated(image, np.eye(4), frame_uid) for image in (GASSY.cbct, GASSY.ct))
    result = adapt(cbct, ct, frame="planning")
    assert overall(result.checks) == "pass"
    assert marker_mm(result.sct) == pytest.approx(marker_mm(ct), abs=2)


def test_targets_keep_their_shape_and_organs_follow_the_anatomy():
    warp = bend(GRID, 8)
    drawn = {name: resample(m, GRID, fill=False, warp=warp) for name, m in GASSY.structures.items()}
    drawn["PTV skin"] = drawn["Tumour bed"] = drawn["Skin"] = resample(
        GASSY.body, GRID, fill=False, warp=warp
    )
    ct = resample(GASSY.ct, GRID, fill=None, warp=warp)
    result = adapt(GASSY.cbct, ct, structures=StructureSet.of(drawn))
    rigidly = resample(drawn["Skin"], GRID, fill=False, warp=Warp(result.registration.rigid)).array

    def dice(name, truth):
        mask = rasterise(result.structures.named(name), GRID).array
        return 2 * (mask & truth).sum() / (mask.sum() + truth.sum())

    assert dice("FemoralHead_L", GASSY.structures["FemoralHead_L"].array) > 0.9
    assert dice("Skin", BODY) > dice("Skin", rigidly)
    assert dice("PTV skin", rigidly) > 0.995 > dice("PTV skin", BODY)
    assert dice("Tumour bed", rigidly) > 0.995
    assert dice("External", BODY) > 0.99
    (note,) = result.structures.notes
    assert ("'Skin'" in note, "'PTV skin'" in note) == (True, False)


def test_a_cbct_given_as_the_planning_ct_asks_for_review():
    checks = {check.name: check.status for check in adapt(GASSY.ct, GASSY.cbct).checks}
    assert checks["planning CT"] == "review"


@pytest.mark.parametrize(
    ("ct", "finding"),
    [
        (Scan.of(GASSY.cbct), "very voxels"),
        (Scan.of(FILLED.cbct.with_array(0.85 * FILLED.cbct.array - 150)), "darker than fat"),
        (replace(Scan.of(GASSY.ct), provenance=Provenance("planning-ct", "pass")), "synthetic"),
    ],
)
def test_a_planning_ct_that_is_no_real_ct_asks_for_review(ct, finding):
    result = adapt_planning_ct(Scan.of(GASSY.cbct), Planning(ct), modality="CBCT")
    assert finding in " ".join(reasons(result.checks))


def test_a_failed_sct_is_refused_as_the_planning_ct():
    ct = replace(Scan.of(GASSY.ct), provenance=Provenance("planning-ct", "fail"))
    with pytest.raises(InputError, match="failed its checks"):
        adapt_planning_ct(Scan.of(GASSY.cbct), Planning(ct), modality="CBCT")


@pytest.mark.parametrize("couch", [False, True])
def test_a_model_gives_the_field_of_view_and_the_ct_the_rest(couch):
    ct, back = GASSY.ct.array.copy(), np.flatnonzero(BODY.any(axis=(0, 2)))[-1] + 4
    ct[:, back] = 300
    cbct, inside = narrowed(GASSY.cbct)
    model_sct = Volume(np.where(inside & BODY, GASSY.ct.array + 40, -1000), GRID)
    planning = Planning(Scan.of(Volume(ct, GRID)), couch=couch)
    sct = on_grid(adapt_planning_ct(Scan.of(cbct), planning, modality="CBCT", model_sct=model_sct))
    centre = distance_mm(GRID, (15, 0, 0)) < 35
    assert np.median((sct - ct)[centre]) == pytest.approx(40, abs=1)
    assert np.median((sct - ct)[BODY & ~inside]) == pytest.approx(0, abs=3)
    assert (np.median(sct[:, back]) > 0) == couch


def test_slices_that_neither_scan_shows_whole_ask_for_review():
    result = adapt(narrowed(GASSY.cbct)[0], GASSY.ct.crop(np.s_[9:, :, :]))
    assert {check.name: check.status for check in result.checks}["coverage"] == "review"


@pytest.mark.parametrize(
    "other",
    [
        Identity(patient_id="B"),
        Identity(patient_id="A", birth_date="19700101"),
        Identity("Roe^Ann"),
    ],
)
def test_another_patients_ct_is_refused(other):
    today = replace(Scan.of(GASSY.cbct), identity=Identity("Doe^Jo", "A", "19500101"))
    with pytest.raises(InputError, match="another patient"):
        adapt_planning_ct(
            today, Planning(replace(Scan.of(GASSY.ct), identity=other)), modality="CBCT"
        )


@pytest.mark.parametrize(
    ("ct", "options", "cause"),
    [
        (GASSY.ct.crop(np.s_[:2, :, :]), {}, "do not overlap"),
        (GASSY.t1, {}, "not in HU"),
        (GASSY.ct.with_array(GASSY.ct.array.clip(-1024) + 1000), {}, "not in HU"),
        (GASSY.ct.with_array(np.where(BODY, GASSY.ct.array + 1000, -1000)), {}, "not in HU"),
        (GASSY.ct.with_array(GASSY.ct.array / 1000), {}, "not in HU"),
        (GASSY.ct.with_array(GASSY.ct.array.clip(-160, 240)), {}, "not in HU"),
        (relocated(GASSY.ct, np.eye(4), "2.25.9"), {"frame": "planning"}, "REG"),
        (
            relocated(GASSY.ct, np.eye(4), "2.25.9"),
            {"links": FrameLinks({"2.25.9": np.eye(4), GRID.frame_uid: rigid_matrix((0, 0, 500))})},
            "do not overlap",
        ),
        (
            relocated(GASSY.ct, np.eye(4), "2.25.9"),
            {"links": FrameLinks({"2.25.9": np.eye(4), "2.25.8": np.eye(4)})},
            "does not link",
        ),
        (GASSY.ct, {"modality": "MR"}, "looks like a CBCT"),
    ],
)
def test_unusable_input_is_refused(ct, options, cause):
    with pytest.raises(InputError, match=cause):
        adapt(GASSY.cbct, ct, **options)


@pytest.mark.slow
def test_a_simulated_cbct_beats_both_inputs_and_keeps_a_faint_insert():
    plan, today = (pelvis_phantom(1, spacing_mm=(3, 2, 2), gas=gas) for gas in (False, True))
    grid = plan.ct.grid
    away_mm = distance_mm(grid, (-85, -48, 10))
    truth = today.ct.array + 100 * (away_mm <= 10)
    cbct = simulate_cbct(Volume(truth, grid), seed=3, diameter_mm=450)
    ct = resample(plan.ct, grid, fill=None, warp=bend(grid))
    result = adapt_planning_ct(cbct, Planning(Scan.of(ct)), modality="CBCT")
    sct, deformed = (
        on_grid(result, grid),
        resample(ct, grid, fill=None, warp=result.registration.warp),
    )
    seen = cbct.field_of_view.array & today.body.array
    raw = cbct.volume.array - cbct.volume.array.min() - 1000
    ours, *others = (np.abs(image - truth)[seen].mean() for image in (sct, raw, deformed.array))
    assert ours < min(others)
    assert (sct - today.ct.array)[away_mm <= 10].mean() > 70
