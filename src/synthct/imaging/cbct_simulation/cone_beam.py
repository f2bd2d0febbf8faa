"""Cone-beam projection and FDK reconstruction on a circular orbit.

Volumes are (row, column, slice) and projections (view, across, along), so that the innermost loops
run along the patient. Lengths are millimetres from the isocentre, where the detector is placed.
"""

import math
from dataclasses import dataclass

import numba
import numpy as np

from synthct.core.compiled import compiled
from synthct.core.grid import Floats
from synthct.core.parallel import spans, thread_map
from synthct.core.volume import Array

SOURCE_MM = 1000.0
_STEPS_PER_SEGMENT = 6

_compiled = compiled(fastmath=True, error_model="numpy")


@dataclass(frozen=True, eq=False)
class Detector:
    """The evenly spaced positions of the pixels, across the patient and along."""

    across_mm: Floats
    along_mm: Floats


def project(attenuation: Array, axes_mm: tuple[Floats, ...], angles: Floats, at: Detector) -> Array:
    """Return the line integrals through a volume whose voxel centres are at `axes_mm`."""
    result = np.zeros((len(angles), len(at.across_mm), len(at.along_mm)), np.float32)
    values = np.ascontiguousarray(attenuation, dtype=np.float32)
    y, x, z = axes_mm

    def project_views(part: slice) -> None:
        _project(result[part], values, y, x, z, angles[part], at.across_mm, at.along_mm)

    thread_map(project_views, spans(len(angles), most=16))
    return result


def reconstruct(
    projections: Array, axes_mm: tuple[Floats, ...], at: Detector, *, radius_mm: float
) -> Array:
    """Return the attenuation within `radius_mm` of the axis, from a full orbit of even views."""
    views, width, _ = projections.shape
    pitch_mm = at.across_mm[1] - at.across_mm[0]
    cosines = SOURCE_MM / np.sqrt(SOURCE_MM**2 + at.across_mm[:, None] ** 2 + at.along_mm**2)
    lags = np.subtract.outer(np.arange(width), np.arange(width))
    shepp_logan = 2 / (np.pi**2 * pitch_mm * (1 - 4 * lags**2)) * np.pi / views
    filtered = shepp_logan.astype(np.float32) @ (projections * cosines.astype(np.float32))
    angles = 2 * np.pi * np.arange(views) / views
    rows, columns, slices = axes_mm
    result = np.zeros([len(axis) for axis in axes_mm], np.float32)
    pixels = at.across_mm, at.along_mm
    thread_map(
        lambda part: _backproject(
            result[part], filtered, rows[part], columns, slices, angles, *pixels, radius_mm
        ),
        spans(len(rows), most=16),
    )
    return result


@numba.njit(inline="always")
def _add_stretched(total: Array, line: Array, first: float, step: float, weight: float) -> None:
    """Add `line`, sampled at the indices `first + n * step`, to `total`. End values repeat."""
    last, start, stride = np.float32(len(line) - 1.001), np.float32(first), np.float32(step)
    for n in range(len(total)):
        index = min(max(start + np.float32(n) * stride, np.float32(0)), last)
        low = np.uint32(index)
        value = line[low] + (index - np.float32(low)) * (line[low + np.uint32(1)] - line[low])
        total[n] += np.float32(weight) * value


@_compiled
def _project(
    result: Array,
    values: Array,
    y: Array,
    x: Array,
    z: Array,
    angles: Array,
    across: Array,
    along: Array,
) -> None:
    step, dy, dx, dz = min(y[1] - y[0], x[1] - x[0]), y[1] - y[0], x[1] - x[0], z[1] - z[0]
    reach = math.hypot(max(-y[0], y[-1]), max(-x[0], x[-1]))
    line = np.zeros(len(z), np.float32)
    for view, angle in enumerate(angles):
        cos, sin = math.cos(angle), math.sin(angle)
        for pixel, u in enumerate(across):
            # The rays of a detector column share their path in the plane, and fan out so slowly
            # that a few steps can be summed before they are spread along the column.
            for depth in np.arange(-reach, reach, _STEPS_PER_SEGMENT * step):
                hit = False
                for n in range(_STEPS_PER_SEGMENT):
                    t = depth + n * step
                    side = u * (1 + t / SOURCE_MM)
                    j, i = (t * sin + side * cos - y[0]) / dy, (t * cos - side * sin - x[0]) / dx
                    if 0 <= j < len(y) - 1 and 0 <= i < len(x) - 1:
                        hit, row, column = True, int(j), int(i)
                        wj, wi = np.float32(j - row), np.float32(i - column)
                        for k in range(len(z)):
                            a, b = values[row, column, k], values[row + 1, column, k]
                            a += wi * (values[row, column + 1, k] - a)
                            b += wi * (values[row + 1, column + 1, k] - b)
                            line[k] += a + wj * (b - a)
                if hit:
                    scale = 1 + (depth + (_STEPS_PER_SEGMENT - 1) / 2 * step) / SOURCE_MM
                    first, stride = (along[0] * scale - z[0]) / dz, (along[1] - along[0]) / dz
                    _add_stretched(result[view, pixel], line, first, stride * scale, float(step))
                    line[:] = 0
            for k, v in enumerate(along):
                result[view, pixel, k] *= math.sqrt(1 + (u * u + v * v) / SOURCE_MM**2)


@_compiled
def _backproject(
    result: Array,
    filtered: Array,
    y: Array,
    x: Array,
    z: Array,
    angles: Array,
    across: Array,
    along: Array,
    radius: float,
) -> None:
    du, dv = across[1] - across[0], along[1] - along[0]
    line = np.empty(len(along), np.float32)
    for view, angle in enumerate(angles):
        cos, sin = math.cos(angle), math.sin(angle)
        for row, column in np.ndindex(len(y), len(x)):
            if x[column] ** 2 + y[row] ** 2 > radius**2:
                continue
            scale = SOURCE_MM / float(SOURCE_MM + x[column] * cos + y[row] * sin)
            index = ((y[row] * cos - x[column] * sin) * scale - across[0]) / du
            index = min(max(index, 0.0), len(across) - 1.001)
            low, share = int(index), np.float32(index - int(index))
            for k in range(len(along)):
                line[k] = filtered[view, low, k]
                line[k] += share * (filtered[view, low + 1, k] - line[k])
            first, stride = (z[0] * scale - along[0]) / dv, (z[1] - z[0]) * scale / dv
            _add_stretched(result[row, column], line, first, stride, scale * scale)
