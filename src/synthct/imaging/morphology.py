"""Morphology within each slice. Shifted boolean arrays are many times faster than scipy's."""

import math

import numpy as np
from scipy import ndimage

from synthct.core.grid import Grid
from synthct.core.parallel import spans
from synthct.core.volume import Array, Volume
from synthct.sampling.resample import resample

_SLAB_VOXELS = 2**18


def on_axes_of(volume: Volume, grid: Grid) -> Volume:
    """Return the same voxels on `grid`, which only swaps and flips the volume's axes."""
    return resample(volume, grid, fill=None, interpolation="nearest")


def axial(volume: Volume) -> Volume:
    """Return the same voxels with the slices as near axial as swapping axes can make them."""
    return on_axes_of(volume, volume.grid.reordered())


def dilate(mask: Array, steps: int = 1, *, within: Array | None = None) -> Array:
    """Grow by an octagon of this radius in voxels, moving only through `within` if given."""
    if mask.ndim == 3 and len(slabs := cached_slabs(mask)) > 1 and steps:
        result = np.empty(mask.shape, bool)
        for slab in slabs:
            part = None if within is None else np.broadcast_to(within, mask.shape)[slab]
            result[slab] = dilate(mask[slab], steps, within=part)
        return result
    for step in range(steps):
        grown = _along_rows(np.logical_or, mask)
        source = grown.copy() if step % 2 else mask
        grown[..., 1:, :] |= source[..., :-1, :]
        grown[..., :-1, :] |= source[..., 1:, :]
        if within is not None:
            grown &= within
            grown |= mask
        mask = grown
    return mask


def erode(mask: Array, steps: int = 1) -> Array:
    """Shrink by an octagon of this radius in voxels. The array's edge causes no erosion."""
    result = dilate(~mask, steps)
    return np.invert(result, out=result)


def cached_slabs(values: Array) -> list[slice]:
    """Split the slices into slabs that stay in the processor's cache."""
    return spans(len(values), most=max(_SLAB_VOXELS // max(math.prod(values.shape[1:]), 1), 1))


def over_squares(pick: np.ufunc, values: Array) -> Array:
    """Reduce the 3 x 3 neighbourhood of each pixel with `pick`, such as `np.maximum`."""
    rows = _along_rows(pick, values)
    result = rows.copy()
    pick(result[..., 1:, :], rows[..., :-1, :], out=result[..., 1:, :])
    pick(result[..., :-1, :], rows[..., 1:, :], out=result[..., :-1, :])
    return result


def _along_rows(pick: np.ufunc, values: Array) -> Array:
    """Combine each pixel with those beside it. One long line is faster than many short ones."""
    result, line = np.empty(values.shape, values.dtype), values.ravel()
    inner = result.ravel()[1:-1]
    pick(pick(line[:-2], line[2:], out=inner), line[1:-1], out=inner)
    for end, pair in ((0, values[..., :2]), (-1, values[..., -2:])):
        pick(pair[..., 0], pair[..., -1], out=result[..., end])
    return result


def fill_holes(mask: Array) -> Array:
    """Fill the enclosed holes within each slice."""
    in_plane = np.zeros((3, 3, 3), bool)
    in_plane[1] = ndimage.generate_binary_structure(2, 1)
    labels, count = ndimage.label(~mask, in_plane)
    filled = np.ones(count + 1, bool)
    filled[labels[:, [0, -1]]] = filled[labels[:, :, [0, -1]]] = False
    filled[0] = True
    return np.asarray(filled.take(labels))
