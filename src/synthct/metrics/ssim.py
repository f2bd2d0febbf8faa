"""Structural similarity inside a mask, as the SynthRAD challenges compute it."""

import math

import numba
import numpy as np

from synthct.core.compiled import compiled
from synthct.core.grid import bounding_box
from synthct.core.hounsfield import MAX_HU, MIN_HU
from synthct.core.parallel import spans, thread_map
from synthct.core.volume import Array

_WINDOW = 7
_HALO = _WINDOW // 2
_LEVEL_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_SHORTEST_AXIS = 97
_ROWS_PER_TASK = 24


def shifted_hu(hu: Array, inside: Array) -> Array:
    """Return the input for SSIM: clipped HU plus 1024 inside the mask, and 0 outside."""
    result = np.empty(hu.shape, np.float32)
    for source, keep, plane in zip(hu, inside, result, strict=True):
        np.clip(source, np.float32(MIN_HU), np.float32(MAX_HU), out=plane)
        plane -= np.float32(MIN_HU)
        plane[~keep] = 0
    return result


def ssim(x: Array, y: Array, inside: Array, *, max_hu: float = MAX_HU) -> float:
    """Return the mean SSIM of two `shifted_hu` images, or NaN if no whole window fits."""
    return _mean_similarity(x, y, inside, max_hu - MIN_HU, power=None)


def ms_ssim_levels(x: Array, y: Array, inside: Array) -> list[float]:
    """Return the five scores whose product is the MS-SSIM of two `shifted_hu` images."""
    missing = [max(_SHORTEST_AXIS - size, 0) for size in x.shape]
    if any(missing):
        padding = [(count // 2, count - count // 2) for count in missing]
        x, y, inside = (np.pad(image, padding, mode="edge") for image in (x, y, inside))
    scores = []
    for weight in _LEVEL_WEIGHTS:
        score = _mean_similarity(x, y, inside, MAX_HU - MIN_HU, power=weight)
        scores.append(float(np.clip(score, 0, 1)))
        x, y = thread_map(_halve, (x, y))
        inside = inside[::2, ::2, ::2]
    return scores


def _halve(image: Array) -> Array:
    """Average each even voxel with the one before it, or with 0. This is not ordinary pooling."""
    result = np.empty([(size + 1) // 2 for size in image.shape], np.float32)
    for k in range(len(result)):  # Working slice by slice saves nearly a whole image of memory.
        plane = image[max(2 * k - 1, 0) : 2 * k + 1].sum(axis=0)
        for _ in range(2):
            halved = plane[::2].copy(order="K")
            halved[1:] += plane[1:-1:2]
            plane = halved.T
        result[k] = plane / 8
    return result


def _mean_similarity(
    x: Array, y: Array, inside: Array, data_range: float, power: float | None
) -> float:
    if min(x.shape) < _WINDOW:
        return math.nan
    usable = inside[_HALO:-_HALO, _HALO:-_HALO, _HALO:-_HALO]

    def work(rows: slice) -> tuple[float, int]:
        if not usable[:, rows].any():
            return 0.0, 0
        box = bounding_box(usable[:, rows])
        corner = (box[0].start, box[1].start + rows.start, box[2].start)
        values = _similarities(x, y, np.ascontiguousarray(usable[:, rows][box]), corner, data_range)
        if power is not None:
            # The official product of contrast and structure terms equals SSIM's second factor.
            with np.errstate(divide="ignore"):
                values = np.exp(np.float32(power) * np.log(np.maximum(values, 0)))
        return float(values.sum(dtype=np.float64)), len(values)

    total, count = np.sum(thread_map(work, spans(usable.shape[1], most=_ROWS_PER_TASK)), axis=0)
    return float(total / count) if count else math.nan


@numba.njit(inline="always")
def _add_row(sums: Array, x: Array, y: Array, top: float, sign: float) -> None:
    for i in range(len(x)):
        a, b = min(np.float64(x[i]), top), min(np.float64(y[i]), top)
        sums[0, i] += sign * a
        sums[1, i] += sign * b
        sums[2, i] += sign * (a * a + b * b)
        sums[3, i] += sign * a * b


@numba.njit(inline="always")
def _window_mean(row: Array, i: int) -> float:
    total = 0.0
    for offset in range(_WINDOW):
        total += row[i + offset]
    return total * (1 / _WINDOW**3)


@compiled(fastmath=True, error_model="numpy")
def _similarities(
    x: Array, y: Array, wanted: Array, corner: tuple[int, int, int], data_range: float
) -> Array:
    """Return the SSIM of the `wanted` windows, the first of which begins at `corner`."""
    slices, rows, columns = wanted.shape
    k0, j0, i0 = corner
    i1 = i0 + columns + 2 * _HALO
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    unbiased = _WINDOW**3 / (_WINDOW**3 - 1)
    # Running sums of x, y, x² + y² and xy: over the window's slices, and then over its rows too.
    over_slices = np.zeros((rows + 2 * _HALO, 4, i1 - i0))
    over_rows = np.empty((4, i1 - i0))
    flat_slices, flat_rows = over_slices.reshape(len(over_slices), -1), over_rows.ravel()
    line = np.empty(columns, np.float32)
    values = np.empty(wanted.size + 1, np.float32)
    count = 0
    for k in range(slices + 2 * _HALO):
        flat_rows[:] = 0
        for j in range(rows + 2 * _HALO):
            for at, sign in ((k, 1.0), (k - _WINDOW, -1.0)):
                if at >= 0:
                    a, b = x[k0 + at, j0 + j, i0:i1], y[k0 + at, j0 + j, i0:i1]
                    _add_row(over_slices[j], a, b, data_range, sign)
            if k < 2 * _HALO:
                continue
            for at, sign in ((j, 1.0), (j - _WINDOW, -1.0)):
                if at >= 0:
                    for i in range(len(flat_rows)):
                        flat_rows[i] += sign * flat_slices[at, i]
            if j < 2 * _HALO:
                continue
            for i in range(columns):
                mx, my = _window_mean(over_rows[0], i), _window_mean(over_rows[1], i)
                variances = unbiased * (_window_mean(over_rows[2], i) - mx * mx - my * my)
                covariance = unbiased * (_window_mean(over_rows[3], i) - mx * my)
                agreement = (2 * mx * my + c1) * (2 * covariance + c2)
                line[i] = agreement / ((mx * mx + my * my + c1) * (variances + c2))
            for i in range(columns):
                values[count] = line[i]
                count += wanted[k - 2 * _HALO, j - 2 * _HALO, i]
    return values[:count]
