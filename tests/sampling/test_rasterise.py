from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from support.rt_shapes import (
    centred_grid,
    centroid_mm,
    circle,
    contoured,
    sampled,
    sphere,
    volume_mm3,
)
from support.strategies import grids

from synthct import Grid, InputError
from synthct.core.frames import FrameLinks
from synthct.core.structures import Structure
from synthct.sampling.rasterise import coverage, rasterise, sample_mask

GRID = centred_grid((11, 100, 100), (2, 0.5, 0.5))


def slices_of(mask):
    return np.flatnonzero(mask.array.any(axis=(1, 2))).tolist()


def test_nested_loops_and_a_keyhole_give_the_same_ring():
    outer, inner = circle(20, 0), circle(10, 0)
    keyhole = np.concatenate([outer, outer[:1], inner[:1], inner[::-1]])
    nested = rasterise(contoured([outer, inner]), GRID)
    assert np.array_equal(nested.array, rasterise(contoured([keyhole]), GRID).array)
    assert volume_mm3(nested) == pytest.approx(np.pi * (20**2 - 10**2) * 2, rel=0.005)


@given(grids())
def test_a_sphere_keeps_its_place_and_volume_on_any_grid(grid):
    grid = Grid.from_axes(
        (30, 34, 38), spacing_mm=(1.3, 1, 0.9), origin_mm=grid.origin_mm, directions=grid.directions
    )
    centre = grid.centre_mm + np.array([2.0, -1.0, 1.3])
    mask = rasterise(sphere(10, centre_mm=centre), grid)
    assert volume_mm3(mask) == pytest.approx(4 / 3 * np.pi * 1000, rel=0.03)
    assert centroid_mm(mask) == pytest.approx(centre, abs=0.4)


@pytest.mark.parametrize("error_mm", [-0.01, 0.01])
def test_rounded_heights_lose_no_slice(error_mm):
    loops = [circle(5, z + error_mm * (-1) ** n) for n, z in enumerate((-2, 0, 2))]
    assert slices_of(rasterise(contoured(loops), GRID)) == [4, 5, 6]


def test_a_gap_stays_open_but_thicker_slices_are_bridged():
    islands = contoured([circle(5, z) for z in (-10, -8, 0, 8, 10)])
    assert slices_of(rasterise(islands, GRID)) == [0, 1, 5, 9, 10]
    uneven = contoured([circle(10, z) for z in (0, 2, 4, 6, 11, 16, 21)])
    mask = sample_mask(uneven, step_mm=GRID.spacing_mm)
    assert volume_mm3(mask) == pytest.approx(np.pi * 100 * (1 + 21 + 2.5), rel=0.01)


def test_contours_fill_every_slice_of_a_finer_grid():
    structure = contoured([circle(5, z) for z in (-6, 0, 6)], step_mm=6.0)
    assert slices_of(rasterise(structure, GRID)) == list(range(1, 10))


def test_a_large_mask_is_divided_less_finely_and_keeps_its_volume(monkeypatch):
    monkeypatch.setattr("synthct.sampling.rasterise._MOST_SAMPLES_IN_BOX", 20_000)
    mask = sampled(lambda x, y, z: x + y + z < 9, centred_grid((10, 10, 10), (6, 3, 3)))
    points = sample_mask(Structure("mask", mask), step_mm=np.full(3, 0.5))
    assert 10_000 < points.array.size <= 20_000
    assert volume_mm3(points) == pytest.approx(volume_mm3(mask))


def test_the_part_beyond_the_last_slice_is_measured():
    def share_outside(structure):
        points = sample_mask(structure, step_mm=GRID.spacing_mm)
        return 1 - coverage(GRID, points.grid)[points.array].mean()

    cylinder = contoured([circle(5, z) for z in (6, 8, 10, 12)])
    assert slices_of(rasterise(cylinder, GRID)) == [8, 9, 10]
    assert share_outside(cylinder) == pytest.approx(0.25, abs=0.005)
    mask = sampled(lambda x, y, z: z > 5, centred_grid((13, 4, 4), 2))
    assert share_outside(Structure("mask", mask)) == pytest.approx(0.25)


def test_another_frame_is_refused_unless_a_registration_links_it():
    structure, grid = sphere(4, frame_uid="1.1"), replace(GRID, frame_uid="1.2")
    with pytest.raises(InputError, match="different frames"):
        rasterise(structure, grid)
    shift = np.eye(4)
    shift[0, 3] = 10
    mask = rasterise(structure, grid, links=FrameLinks({"1.1": shift, "1.2": np.eye(4)}))
    assert centroid_mm(mask)[:2] == pytest.approx([10, 0], abs=0.05)
