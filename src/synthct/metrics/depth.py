"""The error in water-equivalent depth, which is what a beam makes of errors in HU."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from synthct.core.grid import Floats, bounding_box
from synthct.core.volume import Array, Volume

_MOST_SLICES, _MOST_POINTS, _DIRECTIONS = 24, 3000, 8
_RIM_MM = 3.0
_SOLID = 0.5


@dataclass(frozen=True)
class DepthError:
    """The sCT's water-equivalent depth minus the CT's, from the skin to points in the mask.

    Attributes:
        mean_mm, p95_mm: The mean and the 95th percentile of the error's size.
        signed_mean_mm: Negative where the sCT is too thin or too light.
    """

    mean_mm: float
    signed_mean_mm: float
    p95_mm: float


def sample_points(mask: Volume, most: int) -> Floats:
    """Return the (x, y, z) of up to so many of a mask's voxels, always the same ones."""
    inside = np.flatnonzero(mask.array)
    chosen = np.random.default_rng(0).choice(inside, min(most, len(inside)), replace=False)
    return mask.grid.points_mm(np.column_stack(np.unravel_index(chosen, mask.grid.shape)))


def depth_error(
    ct: Volume, sct: Volume, *, mask: Volume, measured: Array, convert: Callable[[Array], Array]
) -> DepthError:
    """Trace rays from all round, within evenly spread slices across the patient.

    Args:
        measured: Where both images have data. All are on one grid.
        convert: From HU to stopping power relative to water's.
    """
    from scipy import ndimage

    from synthct.sampling.rays import trace  # numba is slow to load.

    grid = ct.grid
    across = int(np.abs(grid.directions[2]).argmax())
    in_plane = [axis for axis in range(3) if axis != across]
    rim = [int(_RIM_MM / mm + 0.5) * (axis != across) for axis, mm in enumerate(grid.spacing_mm)]
    box = list(bounding_box(mask.array, margin=rim))
    first, stop = box[across].start, box[across].stop
    step = math.ceil((stop - first) / _MOST_SLICES)
    box[across] = slice(first + step // 2, stop, step)
    inside = mask.crop((*box,))
    if not inside.array.any():  # A mask of a few separate slices.
        box[across] = slice(first, stop)
        inside = mask.crop((*box,))
    real, synthetic = (convert(image.array[*box]) for image in (ct, sct))
    # Just outside the mask, an sCT may be too thick. What is solid there in the CT is the couch.
    near = ndimage.maximum_filter(inside.array, [2 * size + 1 for size in rim])
    counted = inside.array | (near & measured[*box] & (real < _SOLID))
    error = (synthetic - real) * counted

    angles = (np.arange(_DIRECTIONS) + 0.5) * 2 * np.pi / _DIRECTIONS
    directions = np.column_stack([np.cos(angles), np.sin(angles)]) @ grid.directions.T[in_plane]
    points = sample_points(inside, _MOST_POINTS)[:, None]
    errors_mm = trace(inside.with_array(error), points, directions, least=-math.inf).integral_mm
    size_mm = np.abs(errors_mm)
    return DepthError(*map(float, (size_mm.mean(), errors_mm.mean(), np.percentile(size_mm, 95))))
