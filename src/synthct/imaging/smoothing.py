"""Separable filters as matrix products, which smooth and change the voxel size in one step."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from synthct.core.grid import Grid
from synthct.core.parallel import spans
from synthct.core.volume import Array, Volume

_NEGLIGIBLE = 1e-6
_BAND_ROWS = 48


def along_axes(matrices: Sequence[Array], array: Array) -> Array:
    """Multiply the last three axes of `array` by one (new size, old size) matrix each."""
    slices, rows, columns = matrices
    *lead, depth, height, width = array.shape
    array = _banded_product(columns, array.reshape(-1, width).T, order="F").T
    array = _banded_product(rows, array.reshape(-1, height, len(columns)))
    array = _banded_product(slices, array.reshape(*lead, depth, -1))
    return array.reshape(*lead, len(slices), len(rows), len(columns))


def _banded_product(matrix: Array, array: Array, *, order: Literal["C", "F"] = "C") -> Array:
    """Return `matrix @ array`. Skipping the zeros keeps the cost per voxel the same at any size."""
    shape = (*array.shape[:-2], len(matrix), array.shape[-1])
    result = np.empty(shape, np.result_type(matrix, array), order)
    for band in spans(len(matrix), most=_BAND_ROWS):
        near = slice(*np.flatnonzero(matrix[band].any(axis=0))[[0, -1]] + (0, 1))
        np.matmul(matrix[band, near], array[..., near, :], out=result[..., band, :])
    return result


def smooth(
    volume: Volume, sigma_mm: ArrayLike, *, onto: Grid | None = None, weight: Array | None = None
) -> Volume:
    """Return the Gaussian-weighted mean around each voxel, in float32.

    Args:
        sigma_mm: One sigma, or one for each array axis. At least half a voxel is used.
        onto: The output grid, with the same axis directions; by default the volume's own.
        weight: Each voxel's weight. Where all nearby weights are 0, the result is the overall mean.
    """
    grid = onto or volume.grid
    to_source = np.linalg.inv(volume.grid.affine) @ grid.affine
    sigmas = np.maximum(np.asarray(sigma_mm) / volume.grid.spacing_mm, 0.5)
    matrices = []
    for axis in range(3):
        centres = to_source[axis, axis] * np.arange(grid.shape[axis]) + to_source[axis, 3]
        matrices.append(gaussian_rows(centres, volume.grid.shape[axis], sigmas[axis]))
    values = volume.array.astype(np.float32, copy=False)
    if weight is None:
        return Volume(along_axes(matrices, values), grid)
    total = along_axes(matrices, values * weight.astype(np.float32, copy=False))
    share = along_axes(matrices, weight.astype(np.float32, copy=False))
    mean = float(total.sum()) / max(float(share.sum()), _NEGLIGIBLE)
    return Volume((total + _NEGLIGIBLE * mean) / (share + _NEGLIGIBLE), grid)


def gaussian_rows(centres: Array, size: int, sigma: float) -> Array:
    """Return a matrix with one normalised Gaussian per row. All lengths are in samples."""
    offsets = np.arange(size) - np.clip(centres, 0, size - 1)[:, None]
    rows = np.exp(-0.5 * (offsets / sigma) ** 2)
    rows[rows < _NEGLIGIBLE] = 0.0  # Subnormal products are very slow.
    return np.asarray(rows / rows.sum(axis=1, keepdims=True), dtype=np.float32)
