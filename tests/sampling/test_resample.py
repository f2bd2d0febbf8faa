import numpy as np
import pytest
from hypothesis import given
from support.strategies import grids, voxel_points_mm

from synthct.core.errors import InputError
from synthct.core.grid import AXIAL_DIRECTIONS, Grid
from synthct.core.volume import Volume
from synthct.sampling.resample import Warp, resample

SLOPE = np.array([1.0, -2.0, 0.5])


def ramp(grid):
    return Volume((voxel_points_mm(grid) @ SLOPE).astype(np.float32), grid)


def within_centres(source, points):
    indices = source.indices(points)
    return ((indices >= 0) & (indices <= np.array(source.shape) - 1)).all(axis=-1)


@given(grids())
def test_a_ramp_keeps_its_value_at_every_patient_point(grid):
    target = grid.enclosing((0.7, 0.9, 0.8), directions=AXIAL_DIRECTIONS)
    inside = within_centres(grid, voxel_points_mm(target))
    assert inside.any()
    result = resample(ramp(grid), target, fill=0).array
    np.testing.assert_allclose(result[inside], ramp(target).array[inside], atol=0.01)


@given(grids())
def test_flips_and_swaps_are_exact_and_come_back(grid):
    turned = resample(ramp(grid), grid.reordered(), fill=0)
    assert (np.diag(AXIAL_DIRECTIONS.T @ turned.grid.directions) > 0.5).all()
    np.testing.assert_allclose(turned.array, ramp(turned.grid).array, atol=1e-3)
    np.testing.assert_array_equal(resample(turned, grid, fill=0).array, ramp(grid).array)


@given(grids())
def test_a_crop_is_put_back_in_its_place(grid):
    box = (slice(1, 3), slice(0, 2), slice(2, None))
    expected = np.full(grid.shape, -1000, np.float32)
    expected[box] = ramp(grid).array[box]
    turned = resample(ramp(grid).crop(box), grid.crop(box).reordered(), fill=0)
    np.testing.assert_array_equal(resample(turned, grid, fill=-1000).array, expected)


@given(grids(smallest=8))
def test_a_warp_displaces_and_then_moves(grid):
    matrix = np.diag([-1.0, -1.0, 1.0, 1.0])
    matrix[:2, 3] = 2 * grid.centre_mm[:2]
    coarse = grid.enclosing(0.9).enclosing(3.0)
    warp = Warp(matrix, 0.05 * (voxel_points_mm(coarse) - grid.centre_mm), coarse)
    points = voxel_points_mm(grid)
    looked_at = (points + 0.05 * (points - grid.centre_mm)) @ matrix[:3, :3].T + matrix[:3, 3]
    inside = within_centres(grid, looked_at) & within_centres(coarse, points)
    result = resample(ramp(grid), grid, fill=0, warp=warp).array
    np.testing.assert_allclose(result[inside], (looked_at @ SLOPE)[inside], atol=0.01)
    np.testing.assert_allclose(warp.source_points_mm(points)[inside], looked_at[inside], atol=1e-4)


def test_averaging_equals_the_block_mean():
    fine = Grid.from_axes((4, 9, 8), spacing_mm=(1, 1, 1))
    noise = np.random.default_rng(0).normal(size=fine.shape)
    result = resample(Volume(noise, fine), fine.enclosing((1, 3, 4)), fill=0, average=True)
    np.testing.assert_allclose(result.array, noise.reshape(4, 3, 3, 2, 4).mean((2, 4)), atol=1e-6)


def test_labels_and_masks_keep_their_type():
    grid = Grid.from_axes((2, 2, 2), spacing_mm=(2, 2, 2))
    labels = np.arange(8, dtype=np.uint8).reshape(grid.shape) * 10
    finer = resample(Volume(labels, grid), grid.enclosing(1), fill=0, interpolation="nearest")
    np.testing.assert_array_equal(finer.array, np.kron(labels, np.ones((2, 2, 2), np.uint8)))
    assert finer.array.dtype == np.uint8
    mask = resample(Volume(labels >= 40, grid), grid.enclosing(1), fill=0)
    np.testing.assert_array_equal(mask.array, finer.array >= 40, strict=True)


def test_averaging_an_image_measured_in_metres_takes_little_memory():
    grid = Grid.from_axes((4, 4, 4), spacing_mm=(1e-3,) * 3)
    mean = resample(Volume(np.full(grid.shape, 7), grid), grid.enclosing(3), fill=0, average=True)
    assert mean.array.tolist() == [[[7]]]


def test_a_target_past_the_size_limit_is_refused():
    grid = Grid.from_axes((2, 2, 2), spacing_mm=(1000, 1000, 1000))
    with pytest.raises(InputError, match="limits"):
        resample(ramp(grid), grid.enclosing(0.5), fill=0)
