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
        lines = result.swapaxes(axis, -1)
        before, after = lines[..., :-1], lines[..., 1:]
        joined = (np.diff(regions, axis=axis) == 0).swapaxes(axis, -1)
        for _ in range(passes):
            flow = after - before
            flow *= joined
            flow *= variance / (2 * passes)
            before += flow
            after -= flow
    return result
