"""Compiled kernels behind `synthct.sampling.resample`. Indices are (slice, row, column)."""

import math
from typing import TypeAlias

import numba
import numpy as np

from synthct.core.compiled import compiled
from synthct.core.volume import Array

_Cell: TypeAlias = tuple[np.uint64, np.uint64, float]
_FAST = {"contract", "reassoc"}


@numba.njit(inline="always")
def _cell(index: float, size: int) -> _Cell:
    """Return the two neighbours of a fractional index, clamped, and the upper one's weight."""
    index = min(max(index, 0.0), size - 1.0)
    low = int(index)
    # Unsigned indices spare numba a test for negative indexing.
    return np.uint64(low), np.uint64(min(low + 1, size - 1)), index - low


@numba.njit(inline="always")
def _in_plane(values: Array, k: np.uint64, rows: _Cell, columns: _Cell) -> float:
    (j0, j1, wj), (i0, i1, wi) = rows, columns
    a, b = np.float32(values[k, j0, i0]), np.float32(values[k, j1, i0])
    a += wi * (np.float32(values[k, j0, i1]) - a)
    b += wi * (np.float32(values[k, j1, i1]) - b)
    return a + wj * (b - a)  # type: ignore[return-value]


@numba.njit(inline="always")
def _between(values: Array, slices: _Cell, rows: _Cell, columns: _Cell) -> float:
    k0, k1, wk = slices
    value = _in_plane(values, k0, rows, columns)
    return value + wk * (_in_plane(values, k1, rows, columns) - value) if wk else value


@numba.njit(inline="always")
def linear_at(values: Array, k: float, j: float, i: float) -> float:
    """Interpolate trilinearly, repeating the edge values beyond the array."""
    nk, nj, ni = values.shape
    return _between(values, _cell(k, nk), _cell(j, nj), _cell(i, ni))


@numba.njit(inline="always")
def _vector_at(vectors: Array, k: float, j: float, i: float) -> tuple[float, float, float]:
    k0, k1, wk = _cell(k, vectors.shape[0])
    j0, j1, wj = _cell(j, vectors.shape[1])
    i0, i1, wi = _cell(i, vectors.shape[2])
    a = b = c = 0.0
    for at_k, share_k in ((k0, 1 - wk), (k1, wk)):
        for at_j, share_j in ((j0, 1 - wj), (j1, wj)):
            for at_i, share_i in ((i0, 1 - wi), (i1, wi)):
                share = share_k * share_j * share_i
                a += share * vectors[at_k, at_j, at_i, 0]
                b += share * vectors[at_k, at_j, at_i, 1]
                c += share * vectors[at_k, at_j, at_i, 2]
    return a, b, c


@numba.njit(inline="always")
def map_index(matrix: Array, k: int, j: int, i: int) -> tuple[float, float, float]:
    return (
        matrix[0, 0] * k + matrix[0, 1] * j + matrix[0, 2] * i + matrix[0, 3],
        matrix[1, 0] * k + matrix[1, 1] * j + matrix[1, 2] * i + matrix[1, 3],
        matrix[2, 0] * k + matrix[2, 1] * j + matrix[2, 2] * i + matrix[2, 3],
    )


@compiled()
def vectors_at(vectors: Array, indices: Array) -> Array:
    """Interpolate a vector field at the fractional indices in each row of `indices`."""
    result = np.empty((len(indices), 3))
    for n in range(len(indices)):
        result[n, 0], result[n, 1], result[n, 2] = _vector_at(
            vectors, indices[n, 0], indices[n, 1], indices[n, 2]
        )
    return result


@numba.njit(inline="always")
def _is_inside(values: Array, k: float, j: float, i: float) -> bool:
    nk, nj, ni = values.shape
    return bool(-0.5 <= k <= nk - 0.5 and -0.5 <= j <= nj - 0.5 and -0.5 <= i <= ni - 0.5)


@numba.njit(fastmath=_FAST)
def _add_row(
    row: Array, values: Array, at: Array, offset: Array, linear: bool, cells: Array, weights: Array
) -> None:
    """Add the values at the indices `at + offset`. Finding all cells first lets it vectorise."""
    for axis in range(3):
        last, start = values.shape[axis] - 1, offset[axis] + (0.0 if linear else 0.5)
        for n in range(len(row)):
            index = min(max(at[axis, n] + start, 0.0), last)
            low = np.int32(index)
            cells[axis, 0, n], cells[axis, 1, n] = low, min(low + 1, last)
            weights[axis, n] = index - low
    for n in range(len(row)):
        slices = cells[0, 0, n], cells[0, 1, n], weights[0, n]
        rows = cells[1, 0, n], cells[1, 1, n], weights[1, n]
        columns = cells[2, 0, n], cells[2, 1, n], weights[2, n]
        if linear:
            row[n] += _between(values, slices, rows, columns)
        else:
            row[n] += values[slices[0], rows[0], columns[0]]


@compiled(fastmath=_FAST)
def fill_slices(
    block: Array,
    first_slice: int,
    values: Array,
    index_map: Array,
    offsets: Array,
    shifts: Array,
    to_shifts: Array,
    linear: bool,
    outside: float,
) -> None:
    """Fill consecutive target slices with the mean of `values` at each voxel's `offsets`.

    `index_map` maps target indices to indices of `values`, and `to_shifts` to those of `shifts`, a
    displacement field in source voxels, which may be empty. If `outside` is NaN, the edge repeats.
    """
    columns = block.shape[2]
    at = np.empty((3, columns))
    cells, weights = np.empty((3, 2, columns), np.uint32), np.empty((3, columns), np.float32)
    block[:] = 0
    for plane in range(block.shape[0]):
        for row in range(block.shape[1]):
            start, line = map_index(index_map, first_slice + plane, row, 0), block[plane, row]
            for axis in range(3):
                first, step = start[axis], index_map[axis, 2]
                for n in range(columns):
                    at[axis, n] = first + step * np.int32(n)
            for n in range(columns if shifts.size else 0):
                k, j, i = map_index(to_shifts, first_slice + plane, row, n)
                k, j, i = _vector_at(shifts, k, j, i)
                at[0, n], at[1, n], at[2, n] = at[0, n] + k, at[1, n] + j, at[2, n] + i
            for offset in offsets:
                _add_row(line, values, at, offset, linear, cells, weights)
            if len(offsets) > 1:
                line /= len(offsets)
            for n in range(0 if math.isnan(outside) else columns):
                if not _is_inside(values, at[0, n], at[1, n], at[2, n]):
                    line[n] = outside
