"""The search behind the gamma index, by branch and bound.

The search points are grouped in an octree. The steepest dose gradient near a voxel bounds how much
the dose can change within a group, so most groups are ruled out by one interpolation. The result is
that of trying every point. Offsets are in units of the distance criterion.
"""

import functools
import math
from typing import NamedTuple

import numba
import numpy as np

from synthct.core.compiled import compiled
from synthct.core.grid import Floats
from synthct.core.volume import Array
from synthct.sampling.kernels import linear_at, map_index

_STEP = 0.1
_TREE_DEPTH = 4
# Doses are float32, so a voxel that is exactly at a criterion can come out a little beyond it.
_ROUNDING = 1e-5
_UNBOUNDED_GY = 1e30


class SearchTree(NamedTuple):
    """Boxes round groups of search points, depth first. A single point has no children."""

    centres: Floats
    half_sizes: Floats
    least_distances_squared: Floats
    after_children: Array


@functools.cache
def search_tree(searched_axes: tuple[bool, ...], radius: float) -> SearchTree:
    """Return the search points within `radius`, along the axes that have more than one voxel."""
    dimensions = sum(searched_axes)
    shells = [_shell(n * _STEP, dimensions) for n in range(1, round(radius / _STEP) + 1)]
    points = np.zeros((sum(map(len, shells)), 3))
    points[:, np.flatnonzero(searched_axes)] = np.concatenate(shells)[:, :dimensions]
    cells = ((points / radius + 1) * 2 ** (_TREE_DEPTH - 1)).astype(int).clip(0, 2**_TREE_DEPTH - 1)
    codes = sum((((cells >> bit) & 1) @ [4, 2, 1]) << 3 * bit for bit in range(_TREE_DEPTH))
    order = np.argsort(codes, kind="stable")
    points, codes = points[order], np.asarray(codes)[order]

    groups = {(n, n + 1) for n in range(len(points))}
    for level in range(_TREE_DEPTH):
        starts = np.unique(codes >> 3 * level, return_index=True)[1].tolist()
        groups.update(zip(starts, [*starts[1:], len(points)], strict=True))
    ranges = np.array(sorted(groups, key=lambda group: (group[0], -group[1])))

    def over_groups(reduce: np.ufunc, values: Floats) -> Floats:
        return np.ascontiguousarray(reduce.reduceat(np.r_[values, values[:1]], ranges.ravel())[::2])

    low, high = over_groups(np.minimum, points), over_groups(np.maximum, points)
    least = over_groups(np.minimum, (points**2).sum(axis=1))
    after_children = np.searchsorted(ranges[:, 0], ranges[:, 1])
    return SearchTree((low + high) / 2, (high - low) / 2, least, after_children)


def _shell(radius: float, dimensions: int) -> Floats:
    """Spread points less than a step apart over a sphere, a circle or the ends of a line."""
    if dimensions < 2:
        return np.array([[-radius], [radius]])
    if dimensions == 2:
        angles = np.linspace(0, 2 * np.pi, math.ceil(2 * np.pi * radius / _STEP) + 1, False)
        return np.column_stack([radius * np.sin(angles), radius * np.cos(angles)])
    rings = []
    for latitude in np.linspace(0, np.pi, math.ceil(np.pi * radius / _STEP) + 1):
        ring = _shell(radius * math.sin(latitude), 2)
        rings.append(np.column_stack([np.full(len(ring), radius * math.cos(latitude)), ring]))
    return np.concatenate(rings)


@numba.njit(inline="always")
def _span(index: float, reach: float, size: int) -> tuple[int, int]:
    return max(math.floor(index - reach), 0), min(math.ceil(index + reach), size - 1)


@numba.njit(inline="always")
def _steepest(
    dose: Array, k: float, j: float, i: float, reach: Array, max_voxels: int
) -> tuple[float, ...]:
    """Return the largest dose step between neighbours on each axis, within `reach` of a point."""
    k0, k1 = _span(k, reach[0], dose.shape[0])
    j0, j1 = _span(j, reach[1], dose.shape[1])
    i0, i1 = _span(i, reach[2], dose.shape[2])
    if (k1 - k0) * (j1 - j0) * (i1 - i0) > max_voxels:  # Trying every point costs less.
        return _UNBOUNDED_GY, _UNBOUNDED_GY, _UNBOUNDED_GY
    along_k = along_j = along_i = np.float32(0)
    for a in range(k0, k1 + 1):
        for b in range(j0, j1 + 1):
            for c in range(i0, i1 + 1):
                here = dose[a, b, c]
                along_k = max(along_k, abs(dose[min(a + 1, k1), b, c] - here))
                along_j = max(along_j, abs(dose[a, min(b + 1, j1), c] - here))
                along_i = max(along_i, abs(dose[a, b, min(c + 1, i1)] - here))
    return float(along_k), float(along_j), float(along_i)


@compiled(fastmath=True)
def search(
    evaluated: Array,
    flat_indices: Array,
    reference_shape: tuple[int, int, int],
    to_evaluated: Floats,
    doses_gy: Array,
    tolerances_gy: Floats,
    voxels_per_distance: Floats,
    tree: SearchTree,
    enough: float,
    limit: float,
) -> Array:
    """Return each reference voxel's gamma, or a value above `limit` if it is larger than that.

    A voxel's search ends at the first value that is at most `enough`.
    """
    centres, half_sizes, least_squared, after_children = tree
    vk, vj, vi = voxels_per_distance
    reach = voxels_per_distance * limit
    done_squared = (enough + _ROUNDING) ** 2
    gamma = np.empty(len(flat_indices), np.float32)
    for n in range(len(flat_indices)):
        rest, column = divmod(flat_indices[n], reference_shape[2])
        plane, row = divmod(rest, reference_shape[1])
        k, j, i = map_index(to_evaluated, plane, row, column)
        per_gy = 1 / tolerances_gy[n]
        best = ((linear_at(evaluated, k, j, i) - doses_gy[n]) * per_gy) ** 2
        if best > done_squared:
            best = min(best, (limit + 2 * _ROUNDING) ** 2)
            gk, gj, gi = _steepest(evaluated, k, j, i, reach, len(centres))
            gk, gj, gi = gk * vk * per_gy, gj * vj * per_gy, gi * vi * per_gy
            node = 0
            while node < len(centres) and best > done_squared:
                following = after_children[node]
                if least_squared[node] < best:
                    dk, dj, di = centres[node, 0], centres[node, 1], centres[node, 2]
                    dose = linear_at(evaluated, k + dk * vk, j + dj * vj, i + di * vi)
                    slack = gk * half_sizes[node, 0] + gj * half_sizes[node, 1]
                    slack += gi * half_sizes[node, 2]
                    miss = max(abs(dose - doses_gy[n]) * per_gy - slack, 0.0)
                    bound = miss**2 + least_squared[node]
                    if bound < best:
                        if following == node + 1:
                            best = bound
                        following = node + 1
                node = following
        found = math.sqrt(best)
        gamma[n] = 1.0 if 1 < found <= 1 + _ROUNDING else found
    return gamma
