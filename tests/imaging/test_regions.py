from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from synthct.imaging.body.regions import Regions, between, convex_hulls, longest_runs
from synthct.imaging.morphology import dilate

MASKS = arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=19))


def runs_of(line):
    return "".join(".#"[int(voxel)] for voxel in line)


@settings(deadline=None)
@given(MASKS, st.booleans())
def test_components_are_scipys(mask, per_slice):
    faces = ndimage.generate_binary_structure(3, 1)
    faces[[0, 2]] &= not per_slice
    labels, count = ndimage.label(mask, faces)
    regions = Regions(mask, per_slice=per_slice)
    assert np.array_equal(regions.sizes(), np.bincount(labels.ravel())[1:])
    extents = [[side.stop - side.start for side in box] for box in ndimage.find_objects(labels)]
    assert regions.extents().tolist() == extents
    assert np.array_equal(regions.mask(np.arange(count) % 2 == 0), labels % 2 == 1)
    assert np.array_equal(regions.touching(labels == 1), labels == 1)


@settings(deadline=None)
@given(MASKS, st.integers(0, 2), st.none() | st.integers(0, 5))
def test_gaps_are_filled_up_to_a_length(mask, axis, most):
    def filled(line):
        result, at = line.copy(), np.flatnonzero(line)
        for start, stop in pairwise(at):
            result[start:stop] |= most is None or stop - start - 1 <= most
        return result

    expected = np.apply_along_axis(filled, axis, mask)
    assert np.array_equal(between(mask, axis=axis, most=most), expected)


@settings(deadline=None)
@given(MASKS, st.integers(1, 2))
def test_the_longest_runs_are_measured(mask, axis):
    expected = np.apply_along_axis(lambda line: max(map(len, runs_of(line).split("."))), axis, mask)
    assert np.array_equal(longest_runs(mask, axis=axis), expected)


def test_the_hull_of_two_sides_of_a_square_is_a_triangle():
    mask = np.zeros((2, 12, 12), bool)
    mask[0, 1:11, 1] = mask[0, 10, 1:11] = True
    hulls = convex_hulls(mask)
    assert np.array_equal(hulls[0], np.pad(np.tri(10, dtype=bool), 1))
    assert np.array_equal(convex_hulls(mask[:, ::-1, ::-1]), hulls[:, ::-1, ::-1])
    assert not hulls[1].any()


def test_a_large_mask_grows_as_its_slices_do():
    mask, within = np.random.default_rng(0).random((2, 5, 400, 400)) < [[[[0.01]]], [[[0.7]]]]
    slices = [dilate(mask[at], 3, within=within[at]) for at in range(5)]
    assert np.array_equal(dilate(mask, 3, within=within), slices)
