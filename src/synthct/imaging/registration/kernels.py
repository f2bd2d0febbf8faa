"""Compiled loops over the sample points of a registration."""

import math

import numba
import numpy as np

from synthct.core.compiled import compiled
from synthct.core.volume import Array

BINS = 28
SEARCH_BINS = 10

_compiled = compiled(fastmath=True, error_model="numpy")


@numba.njit(inline="always")
def _cell(index: float, size: int) -> tuple[int, float, float]:
    """Return the lower neighbour's index, the upper one's weight, and 1 if in range, else 0."""
    held = min(max(index, 0.0), size - 1.001)
    return int(held), held - int(held), 1.0 if held == index else 0.0


@_compiled
def sample_with_slopes(image: Array, indices: Array) -> tuple[Array, Array]:
    """Return trilinear values at (3, n) fractional indices, and their (3, n) derivatives."""
    values = np.empty(indices.shape[1], np.float32)
    slopes = np.empty(indices.shape, np.float32)
    for n in range(len(values)):
        k, wk, live_k = _cell(indices[0, n], image.shape[0])
        j, wj, live_j = _cell(indices[1, n], image.shape[1])
        i, wi, live_i = _cell(indices[2, n], image.shape[2])
        a, b, c, d = image[k, j, i], image[k, j + 1, i], image[k + 1, j, i], image[k + 1, j + 1, i]
        da, db = image[k, j, i + 1] - a, image[k, j + 1, i + 1] - b
        dc, dd = image[k + 1, j, i + 1] - c, image[k + 1, j + 1, i + 1] - d
        a, b, c, d = a + wi * da, b + wi * db, c + wi * dc, d + wi * dd
        near, far = a + wj * (b - a), c + wj * (d - c)
        near_i, far_i = da + wj * (db - da), dc + wj * (dd - dc)
        values[n] = near + wk * (far - near)
        slopes[0, n] = live_k * (far - near)
        slopes[1, n] = live_j * (b - a + wk * (d - c - b + a))
        slopes[2, n] = live_i * (near_i + wk * (far_i - near_i))
    return values, slopes


@numba.njit(inline="always")
def _bin(value: float) -> tuple[int, float]:
    """Return the middle of the three histogram bins for a value in 0 to 1, and the offset."""
    position = 1.0 + min(max(value, 0.0), 1.0) * (BINS - 3)
    middle = int(position + 0.5)
    return middle, position - middle


@_compiled
def joint_histograms(rows: Array, values: Array, row_count: int) -> Array:
    """Count `values` in each point's row, spread over bins by a quadratic B-spline."""
    counts = np.zeros((row_count, BINS))
    for n in range(len(values)):
        middle, offset = _bin(values[n])
        counts[rows[n], middle - 1] += 0.5 * (0.5 - offset) ** 2
        counts[rows[n], middle] += 0.75 - offset**2
        counts[rows[n], middle + 1] += 0.5 * (0.5 + offset) ** 2
    return counts


@_compiled
def histogram_slopes(rows: Array, values: Array, terms: Array) -> Array:
    """Return the gradient of `sum(terms * joint_histograms(...))` with respect to `values`."""
    slopes = np.empty(len(values), np.float32)
    for n in range(len(values)):
        middle, offset = _bin(values[n])
        slopes[n] = (BINS - 3) * (
            (offset - 0.5) * terms[rows[n], middle - 1]
            - 2.0 * offset * terms[rows[n], middle]
            + (offset + 0.5) * terms[rows[n], middle + 1]
        )
    return slopes


@_compiled
def block_sums(blocks: Array, centred: Array, values: Array, block_count: int) -> Array:
    """Return each block's sums of `values`, of their squares and of `centred * values`."""
    sums = np.zeros((3, block_count))
    for n in range(len(values)):
        value = float(values[n])
        sums[0, blocks[n]] += value
        sums[1, blocks[n]] += value * value
        sums[2, blocks[n]] += value * centred[n]
    return sums


@_compiled
def shift_scores(fixed_bins: Array, indices: Array, moving_bins: Array, shifts: Array) -> Array:
    """Return the mutual information at each shift of the points, discounted for poor overlap.

    `indices` and `shifts` are rows of indices into `moving_bins`, which is -1 without data.
    """
    scores = np.zeros(len(shifts))
    nk, nj, ni = moving_bins.shape
    for s in range(len(shifts)):
        counts = np.zeros((SEARCH_BINS, SEARCH_BINS))
        for n in range(len(indices)):
            k = math.floor(indices[n, 0] + shifts[s, 0] + 0.5)
            j = math.floor(indices[n, 1] + shifts[s, 1] + 0.5)
            i = math.floor(indices[n, 2] + shifts[s, 2] + 0.5)
            if 0 <= k < nk and 0 <= j < nj and 0 <= i < ni and moving_bins[k, j, i] >= 0:
                counts[fixed_bins[n], moving_bins[k, j, i]] += 1.0
        total, by_fixed, by_moving = counts.sum(), counts.sum(axis=1), counts.sum(axis=0)
        information = -0.5 * (SEARCH_BINS - 1) ** 2  # Subtract the bias of a finite sample.
        for a in range(SEARCH_BINS):
            for b in range(SEARCH_BINS):
                if counts[a, b] > 0:
                    expected = by_fixed[a] * by_moving[b] / total
                    information += counts[a, b] * math.log(counts[a, b] / expected)
        scores[s] = information / math.sqrt(max(total, 1.0) * len(indices))
    return scores
