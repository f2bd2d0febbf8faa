import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.phantom_scans import bend, relocated, rigid_matrix

from synthct.core.errors import InputError
from synthct.core.grid import transform_points
from synthct.core.verdict import overall
from synthct.imaging.phantom import pelvis_phantom
from synthct.imaging.registration import register
from synthct.imaging.registration.checks import deformation_checks, jacobian_determinants
from synthct.imaging.registration.similarity import across_contrasts, local_correlation
from synthct.sampling.resample import Warp, resample

PHANTOM = pelvis_phantom(spacing_mm=(5, 5, 5))
GRID, BODY = PHANTOM.ct.grid, PHANTOM.body
POINTS = GRID.points_mm(np.argwhere(BODY.array)[::25])


def onto(fixed, ct, body, **options):
    return register(fixed, ct, fixed_mask=BODY, moving_mask=body, **options)


def bent():
    warp = bend(GRID)
    return warp, *(resample(image, GRID, fill=None, warp=warp) for image in (PHANTOM.ct, BODY))


def error_mm(found, known):
    back = known.source_points_mm(found.source_points_mm(POINTS))
    return np.linalg.norm(back - POINTS, axis=1).mean()


@settings(max_examples=4)
@given(st.tuples(*[st.floats(-400, 400)] * 3), st.tuples(*[st.floats(-6, 6)] * 3))
def test_a_rigid_motion_is_found_from_any_offset(shift_mm, degrees):
    matrix = rigid_matrix(shift_mm, degrees)
    found = onto(
        PHANTOM.t1, relocated(PHANTOM.ct, matrix), relocated(BODY, matrix), deformable=False
    )
    apart = transform_points(found.rigid, POINTS) - transform_points(matrix, POINTS)
    assert np.linalg.norm(apart, axis=1).mean() < 1


def test_a_small_part_is_found_within_the_whole():
    box, matrix = np.s_[6:24, 10:45, 40:70], rigid_matrix((300, 0, -120))
    found = register(
        PHANTOM.t1.crop(box),
        relocated(PHANTOM.ct, matrix),
        fixed_mask=BODY.crop(box),
        moving_mask=relocated(BODY, matrix),
        deformable=False,
    )
    moved_mm = transform_points(found.rigid, PHANTOM.marker_mm) - PHANTOM.marker_mm
    assert moved_mm == pytest.approx(matrix[:3, 3], abs=1.5)


@pytest.mark.parametrize(("name", "same_contrast"), [("truefisp", False), ("cbct", True)])
def test_a_known_bend_is_undone(name, same_contrast):
    known, ct, body = bent()
    found = onto(getattr(PHANTOM, name), ct, body, same_contrast=same_contrast)
    assert error_mm(Warp(), known) > 6
    assert error_mm(found.warp, known) < 3  # The voxels are 5 mm.
    assert overall(found.checks) == "pass"


def test_the_result_is_the_same_every_time():
    _, ct, body = bent()
    first, second = (onto(PHANTOM.cbct, ct, body, same_contrast=True).warp for _ in range(2))
    assert np.array_equal(first.displacement_mm, second.displacement_mm)


@pytest.mark.slow
def test_the_challenges_settings_undo_a_bend_silently(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    known, ct, body = bent()
    matrix = rigid_matrix((40, -20, 10), (0, 0, 5))
    found = onto(PHANTOM.t1, relocated(ct, matrix), relocated(body, matrix), method="synthrad").warp
    undone = Warp(
        np.linalg.inv(matrix) @ found.matrix, found.displacement_mm, found.displacement_grid
    )
    assert error_mm(undone, known) < 4.5
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr().out == ""


def test_other_anatomy_in_the_same_outline_fails():
    scrambled = np.where(BODY.array, np.roll(PHANTOM.ct.array, (9, 12), axis=(1, 2)), -1000)
    scrambled = np.where(BODY.array, np.maximum(scrambled[::-1, ::-1], -100), -1000)
    found = onto(PHANTOM.t1, PHANTOM.ct.with_array(scrambled), BODY, initial=np.eye(4))
    assert {check.name: check.status for check in found.checks}["anatomy match"] != "pass"


def test_scans_that_do_not_meet_fail():
    found = onto(PHANTOM.t1, PHANTOM.ct, BODY, initial=rigid_matrix((0, 0, 900)))
    assert [(check.name, check.status) for check in found.checks] == [("overlap", "fail")]


def test_an_empty_mask_is_refused():
    with pytest.raises(InputError, match="No body"):
        onto(PHANTOM.t1, PHANTOM.ct, BODY.with_array(np.zeros(GRID.shape, bool)))


@pytest.mark.parametrize(
    ("stretch", "failed"), [(0.1, None), (-0.75, "volume change"), (-1.5, "folding")]
)
def test_folding_and_crushing_fail(stretch, failed):
    field = GRID.points_mm(np.moveaxis(np.indices(GRID.shape), 0, -1)) * (0, 0, stretch)
    assert jacobian_determinants(field, GRID) == pytest.approx(1 + stretch, abs=1e-4)
    checks = deformation_checks(Warp(np.eye(4), field, GRID), BODY)
    assert next((check.name for check in checks if check.status == "fail"), None) == failed


@pytest.mark.parametrize("build", [across_contrasts, local_correlation])
def test_a_similaritys_slopes_are_its_derivative(build):
    rng = np.random.default_rng(0)
    fixed, noise, direction = rng.uniform(0.1, 0.9, (3, 1000)).astype(np.float32)
    measure, moving = build(fixed, np.indices((10, 10, 10)).reshape(3, -1)), (fixed + noise) / 2
    step = 1e-3 * (direction - 0.5)
    change = measure(moving + step)[0] - measure(moving - step)[0]
    assert measure(moving)[1] @ step == pytest.approx(change / 2, rel=0.02)
