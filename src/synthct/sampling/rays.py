"""Integrate an image along straight rays, voxel by voxel."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from synthct.core.compiled import compiled
from synthct.core.grid import Floats
from synthct.core.parallel import spans, thread_map
from synthct.core.volume import Array, Volume

_RAYS_PER_TASK = 4096


class Traced(NamedTuple):
    """What each ray met.

    Attributes:
        integral_mm: The sum of value times length. For density, it is the water-equivalent depth.
        reached_mm: Where the integral last rose above `least`, or where it met its limit.
    """

    integral_mm: Floats
    reached_mm: Floats


def trace(
    volume: Volume,
    starts_mm: Floats,
    directions: Floats,
    *,
    length_mm: ArrayLike = math.inf,
    limit_mm: ArrayLike = math.inf,
    least: float = 0.0,
) -> Traced:
    """Follow rays until they leave the image, or reach a length or an integral.

    Args:
        starts_mm: Patient (x, y, z), of the shape (..., 3). They may lie outside the image.
        directions: Unit vectors. The arguments are broadcast against each other.
        least: Values up to this count as 0, as air does.
    """
    starts_mm, directions = np.broadcast_arrays(starts_mm, directions)
    shape = starts_mm.shape[:-1]
    steps = directions.reshape(-1, 3) @ np.linalg.inv(volume.grid.affine[:3, :3]).T
    ends = (np.broadcast_to(np.asarray(end, float), shape).ravel() for end in (length_mm, limit_mm))
    rays = np.column_stack([volume.grid.indices(starts_mm.reshape(-1, 3)) + 0.5, steps, *ends])
    values, found = np.ascontiguousarray(volume.array, np.float32), np.empty((len(rays), 2))
    parts = spans(len(rays), most=_RAYS_PER_TASK)
    thread_map(lambda part: _walk(values, rays[part], float(least), found[part]), parts)
    return Traced(*found.T.reshape(2, *shape))


@compiled(error_model="numpy")
def _walk(values: Array, rays: Array, least: float, found: Array) -> None:
    index, to_face = np.empty(3, np.int64), np.empty(3)
    for ray in range(len(rays)):
        start, step, limit = rays[ray, :3], rays[ray, 3:6], rays[ray, 7]
        at, end = 0.0, rays[ray, 6]
        for axis in range(3):
            if step[axis]:
                low, high = -start[axis], values.shape[axis] - start[axis]
                at = max(at, min(low / step[axis], high / step[axis]))
                end = min(end, max(low / step[axis], high / step[axis]))
            elif not 0 <= start[axis] < values.shape[axis]:
                end = 0.0
        total = reached = 0.0
        for axis in range(3):
            index[axis] = min(max(int(start[axis] + at * step[axis]), 0), values.shape[axis] - 1)
            ahead = index[axis] + (step[axis] > 0) - start[axis]
            to_face[axis] = ahead / step[axis] if step[axis] else math.inf
        while at < end:
            axis = int(to_face[1] < to_face[0])
            axis = 2 if to_face[2] < to_face[axis] else axis
            value, leaves = values[index[0], index[1], index[2]], min(to_face[axis], end)
            if value > least:
                if total + value * (leaves - at) >= limit:
                    total, reached = limit, at + (limit - total) / value
                    break
                total, reached = total + value * (leaves - at), leaves
            at = leaves
            index[axis] += 1 if step[axis] > 0 else -1
            to_face[axis] += 1 / abs(step[axis])
            if not 0 <= index[axis] < values.shape[axis]:
                break
        found[ray, 0], found[ray, 1] = total, reached
