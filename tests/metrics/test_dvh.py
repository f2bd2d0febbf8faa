import numpy as np
import pytest
from support.rt_shapes import centred_grid, circle, contoured, sampled, sphere

from synthct import Volume
from synthct.core.structures import Structure
from synthct.metrics.dose_scores import dose_mae, dvh_metric
from synthct.metrics.dvh import dvh

GRID = centred_grid((24, 24, 24), 3)


@pytest.mark.parametrize("radius_mm", [4, 20])
@pytest.mark.parametrize("axis", [0, 2])
def test_a_sphere_in_a_gradient_has_the_histogram_of_its_caps(radius_mm, axis):
    dose = sampled(lambda *xyz: 50 + xyz[axis], GRID)
    found = dvh(dose, sphere(radius_mm, step_mm=radius_mm / 16))
    heights = np.linspace(-0.9, 0.9, 7)
    cap_percent = 25 * (1 - heights) ** 2 * (2 + heights)
    assert found.volume_cm3 == pytest.approx(4 / 3 * np.pi * radius_mm**3 / 1000, rel=0.005)
    assert found.mean_gy == pytest.approx(50, abs=0.01)
    for height, percent in zip(heights, cap_percent, strict=True):
        assert found.dose_gy(percent) == pytest.approx(50 + height * radius_mm, abs=0.25)
        assert found.volume_percent(50 + height * radius_mm) == pytest.approx(percent, abs=1)


def test_a_cylinder_reaches_half_a_slice_past_its_end_contours():
    cylinder = contoured([circle(10, z) for z in (-6, -3, 0, 3, 6)], step_mm=3.0)
    found = dvh(sampled(lambda x, y, z: 50 + z, GRID), cylinder)
    assert [found.dose_gy(98), found.dose_gy(2)] == pytest.approx([42.8, 57.2], abs=0.12)


def test_a_mask_on_the_dose_grid_counts_its_voxels():
    grid = centred_grid((1, 10, 10), (2.5, 1, 2))
    dose = Volume(np.arange(1.0, 101).reshape(grid.shape), grid)
    found = dvh(dose, Structure("all", dose.with_array(dose.array > 0)))
    assert [found.dose_gy(percent) for percent in (100, 98, 50, 2, 0)] == [1, 3, 51, 99, 100]
    assert (found.volume_percent(96), found.volume_cm3) == pytest.approx((5, 0.5))


def test_dose_mae_matches_the_official_example():
    reference, evaluated = np.array([[1, 1.8, 2, 2.1], [0.5, 1.9, 1.96, 2.1]])
    assert dose_mae(reference, evaluated, prescription_gy=2) == pytest.approx(0.0233333, abs=1e-7)


def test_the_dvh_metric_uses_conformity_and_the_three_hottest_organs():
    reference = np.array([2.0, 2.0, 1.8, 1.0, 0.5, 0.1])
    evaluated = np.array([2.2, 2.2, 1.98, 1.2, 0.5, 0.9])
    target, organs = np.arange(6) < 2, np.eye(6, dtype=bool)[[5, 2, 3, 4]]
    found = dvh_metric(reference, evaluated, target=target, organs=organs, prescription_gy=2)
    assert found == pytest.approx(0.1 + 1 / 3 + 2 * (0.1 + 0.2 + 0) / 3)
