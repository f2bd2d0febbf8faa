import numpy as np
import pytest

import synthct
from synthct.core.grid import Grid
from synthct.core.volume import Volume

GRID = Grid.from_axes((12, 150, 150), spacing_mm=(3, 1, 1), origin_mm=(-74.5, -74.5, 0))
RADIUS_MM = 60
MEAN_DEPTH_MM = 8 * RADIUS_MM / (3 * np.pi)  # From the points of a disc to its edge.


def cylinder(hu=0, radius_mm=RADIUS_MM):
    distance_mm = np.hypot(*(np.indices(GRID.shape)[1:] - 74.5))
    return Volume(np.where(distance_mm < radius_mm, hu, -1000), GRID)


def error_of(sct, ct=None):
    mask = cylinder().with_array(cylinder().array == 0)
    return synthct.evaluate(sct, ct or cylinder(), mask=mask).depth_error


def test_a_light_sct_is_too_shallow_in_proportion():
    found = error_of(cylinder(-100))  # Its stopping power is 0.95.
    assert found.signed_mean_mm == pytest.approx(-0.05 * MEAN_DEPTH_MM, rel=0.02)
    assert found.mean_mm == -found.signed_mean_mm
    assert found.mean_mm < found.p95_mm < 0.05 * 2 * RADIUS_MM


@pytest.mark.parametrize("more_mm", [-1, 1])
def test_a_thin_or_thick_skin_shows_with_its_sign(more_mm):
    # Rays cross the skin obliquely, on average along 4 / pi times its thickness.
    found = error_of(cylinder(radius_mm=RADIUS_MM + more_mm))
    assert found.signed_mean_mm == pytest.approx(4 / np.pi * more_mm, abs=0.2)


def test_a_small_shift_and_a_couch_hardly_move_it():
    shifted = cylinder().with_array(np.roll(cylinder().array, 1, axis=2))
    assert abs(error_of(shifted).signed_mean_mm) < 0.1
    on_couch = cylinder()
    on_couch.array[:, 135:140] = 200
    assert error_of(cylinder(), on_couch).p95_mm == 0
