"""Compiled kernels behind `synthct.resample`. Indices are (slice, row, column)."""

import math

import numba
import numpy as np

from synthct.core.volume import Array


@numba.njit(inline="always")
def _cell(index: float, size: int) -> tuple[np.uint64, np.uint64, float]:
    """Return the two neighbours of a fractional index, held inside the array, and its weight."""
    index = min(max(index, 0.0), size - 1.0)
    low = int(index)
    # Unsigned, or numba would test each one for counting from the end.
    return np.uint64(low), np.uint64(min(low + 1, size - 1)), index - low


@numba.njit(inline="always")
def _in_plane(values: Array, k: np.uint64, j: float, i: float) -> float:
    j0, j1, wj = _cell(j, values.shape[1])
    i0, i1, wi = _cell(i, values.shape[2])
    a = values[k, j0, i0] + wi * (values[k, j0, i1] - values[k, j0, i0])
    b = values[k, j1, i0] + wi * (values[k, j1, i1] - values[k, j1, i0])
    return float(a + wj * (b - a))


@numba.njit(inline="always")
def linear_at(values: Array, k: float, j: float, i: float) -> float:
    """Interpolate trilinearly; the edge values hold beyond the array."""
    k0, k1, wk = _cell(k, values.shape[0])
    value = _in_plane(values, k0, j, i)
    if wk:
        value += wk * (_in_plane(values, k1, j, i) - value)
    return float(value)


@numba.njit(inline="always")
def _nearest_at(values: Array, k: float, j: float, i: float) -> float:
    nk, nj, ni = values.shape
    return float(values[_cell(k + 0.5, nk)[0], _cell(j + 0.5, nj)[0], _cell(i + 0.5, ni)[0]])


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


@numba.njit(cache=True, nogil=True)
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


@numba.njit(nogil=True, fastmath={"contract", "reassoc"})
def _fill_plainly(
    block: Array, first_slice: int, values: Array, index_map: Array, bounded: bool, outside: float
) -> None:
    """The commonest case of `fill_slices`, in a loop that runs twice as fast."""
    dk, dj, di = index_map[0, 2], index_map[1, 2], index_map[2, 2]
    for plane in range(block.shape[0]):
        for row in range(block.shape[1]):
            k0, j0, i0 = map_index(index_map, first_slice + plane, row, 0)
            for column in range(block.shape[2]):
                k, j, i = k0 + dk * column, j0 + dj * column, i0 + di * column
                value = linear_at(values, k, j, i)
                beyond = bounded and not _is_inside(values, k, j, i)
                block[plane, row, column] = outside if beyond else value


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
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

    `index_map` and `to_shifts` take target indices to those of `values` and of `shifts`, a field
    of further displacements in source voxels, which may be empty. `outside` NaN repeats the edge.
    """
    bounded = not math.isnan(outside)
    if linear and not shifts.size and len(offsets) == 1:
        _fill_plainly(block, first_slice, values, index_map, bounded, outside)
        return
    share = 1.0 / len(offsets)
    for plane in range(block.shape[0]):
        for row in range(block.shape[1]):
            for column in range(block.shape[2]):
                k, j, i = map_index(index_map, first_slice + plane, row, column)
                if shifts.size:
                    a, b, c = map_index(to_shifts, first_slice + plane, row, column)
                    a, b, c = _vector_at(shifts, a, b, c)
                    k, j, i = k + a, j + b, i + c
                if bounded and not _is_inside(values, k, j, i):
                    block[plane, row, column] = outside
                elif linear:
                    total = 0.0
                    for n in range(len(offsets)):
                        total += linear_at(
                            values, k + offsets[n, 0], j + offsets[n, 1], i + offsets[n, 2]
                        )
                    block[plane, row, column] = total * share
                else:
                    block[plane, row, column] = _nearest_at(values, k, j, i)
