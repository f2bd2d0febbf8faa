import numpy as np
import pytest
from hypothesis import given
from support.strategies import grids, voxel_points_mm

from synthct import Grid, InputError
from synthct.core.frames import FrameLinks, frame_change, place_in_frame
from synthct.core.limits import require_size_within_limits

AXIAL = Grid.from_axes((4, 5, 6), spacing_mm=(3, 2, 1), origin_mm=(10, 20, 30))


def test_indices_are_slice_row_column_and_points_are_xyz():
    np.testing.assert_allclose(AXIAL.points_mm((1, 2, 3)), (13, 24, 33))


@given(grids())
def test_reordering_keeps_every_voxel_in_its_place(grid):
    found = grid.indices(voxel_points_mm(grid.reordered())).reshape(-1, 3)
    np.testing.assert_allclose(found, found.round(), atol=1e-6)
    assert set(map(tuple, found.round().astype(int))) == set(np.ndindex(grid.shape))


@given(grids())
def test_an_enclosing_grid_holds_every_corner(grid):
    around = grid.enclosing((2, 1.5, 1.5), directions=AXIAL.directions)
    corners = around.indices(grid.corners_mm())
    assert (corners >= -0.51).all()
    assert (corners <= np.array(around.shape) - 0.49).all()


@pytest.mark.parametrize(("offset_mm", "same"), [(1e-5, True), (2.0, False)])
def test_only_rounding_leaves_a_grid_the_same(offset_mm, same):
    other = Grid.from_axes((4, 5, 6), spacing_mm=(3, 2, 1), origin_mm=(10 + offset_mm, 20, 30))
    assert AXIAL.matches(other) is same


def test_frames_are_joined_only_by_a_registration():
    shift = np.eye(4)
    shift[0, 3] = 10
    links = FrameLinks({"1.1": shift, "1.2": np.eye(4)})
    np.testing.assert_allclose(frame_change("1.1", "1.2", names=("a", "b"), links=links), shift)
    with pytest.raises(InputError, match="different frames"):
        frame_change("1.1", "1.2", names=("a", "b"))


def test_grids_without_a_frame_must_overlap():
    far = Grid.from_axes((4, 5, 6), spacing_mm=1, origin_mm=(500, 0, 0))
    with pytest.raises(InputError, match="do not overlap"):
        place_in_frame(AXIAL, far, names=("a", "b"))


@pytest.mark.parametrize(
    ("largest", "too_large"), [((1, 1, 2048), (1, 1, 2049)), ((1024,) * 3, (1025, 1024, 1024))]
)
def test_size_limits_from_both_sides(largest, too_large):
    require_size_within_limits(largest, name="It")
    with pytest.raises(InputError, match="limits"):
        require_size_within_limits(too_large, name="It")
