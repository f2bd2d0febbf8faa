"""Denoise a dose without blurring it across the walls of gas."""

import math

import numpy as np

from synthct.core.grid import Floats
from synthct.core.volume import Array


def smoothed(dose: Array, regions: Array, *, sigma_mm: float, spacing_mm: Floats) -> Array:
    """Blur the last three axes, letting dose flow only between neighbours of the same region.

    Away from the regions' walls this is a binomial filter with the variance of the Gaussian.
    """
    result = dose.astype(np.float32)
    for axis, step_mm in zip((-3, -2, -1), spacing_mm, strict=True):
        variance = (sigma_mm / step_mm) ** 2
        passes = math.ceil(2 * variance - 1e-6)
        trailing = (slice(None),) * (-1 - axis)
        before, after = (..., slice(-1), *trailing), (..., slice(1, None), *trailing)
        joined = regions[before] == regions[after]
        for _ in range(passes):
            flow = result[after] - result[before]
            flow *= joined
            flow *= variance / (2 * passes)
            result[before] += flow
            result[after] -= flow
    return result
