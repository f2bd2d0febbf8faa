"""The coarse grid on which shapes are judged, and morphology on it in millimetres."""

from dataclasses import dataclass

import numpy as np

from synthct.core.grid import Floats
from synthct.core.parallel import thread_map
from synthct.core.volume import Array, Volume
from synthct.imaging.morphology import cached_slabs, dilate, erode

_SMALLEST_BLOCK_MM = 1.7


@dataclass(frozen=True, eq=False)
class Blocks:
    """An axial image, averaged within each slice to 2 or 3 mm.

    Attributes:
        seen: The mask of the scanner's field of view.
        factors: The rows and columns of pixels in a block.
    """

    values: Array
    seen: Array
    spacing_mm: Floats
    factors: Array

    @classmethod
    def of(cls, image: Volume, measured: Array | None) -> "Blocks":
        factors = np.ceil(_SMALLEST_BLOCK_MM / image.grid.spacing_mm[1:]).astype(int)
        pixels = image.array
        values = np.empty((len(pixels), *-(-np.array(pixels.shape[1:]) // factors)), np.float32)

        def pool(slab: slice) -> None:
            values[slab] = _pooled(pixels[slab], factors)

        thread_map(pool, cached_slabs(pixels))
        seen = np.ones(values.shape, bool)
        if measured is not None:
            seen[:] = measured[:, :: factors[0], :: factors[1]]
        return cls(values, seen, image.grid.spacing_mm * [1, *factors], factors)

    def crop(self, box: tuple[slice, ...]) -> "Blocks":
        return Blocks(self.values[box], self.seen[box].copy(), self.spacing_mm, self.factors)

    def halved(self) -> "Blocks":
        """Return every other block of every other row."""
        every_other = np.s_[:, ::2, ::2]
        spacing_mm = self.spacing_mm * [1, 2, 2]
        seen = self.seen[every_other].copy()
        return Blocks(self.values[every_other], seen, spacing_mm, 2 * self.factors)

    def steps(self, length_mm: float, *, axis: int = 1) -> int:
        """Return the number of blocks in a length."""
        return round(length_mm / float(self.spacing_mm[axis]))

    def near_edge(self, steps: int) -> Array:
        """Return the blocks within `steps` of the edge of the image or of its field of view."""
        near = dilate(~self.seen, steps)
        near[:, :steps] = near[:, -steps:] = near[..., :steps] = near[..., -steps:] = True
        return near

    def radius(self, width_mm: float) -> int:
        """Return the largest erosion radius, in blocks, that a band of this width survives."""
        return max(round((width_mm / float(self.spacing_mm[1:].mean()) - 1) / 2), 0)

    def thicker_than(self, width_mm: float, mask: Array) -> Array:
        """Return `mask` without the parts that are thinner than this within their slice."""
        if width_mm / self.spacing_mm[1:].mean() >= 2.25:
            return dilate(erode(mask, self.radius(width_mm)), self.radius(width_mm))
        if width_mm / self.spacing_mm[1:].mean() < 1.25:
            return mask
        corners = [np.s_[:, :-1, :-1], np.s_[:, :-1, 1:], np.s_[:, 1:, :-1], np.s_[:, 1:, 1:]]
        squares = np.logical_and.reduce([mask[corner] for corner in corners])
        result = np.zeros(mask.shape, bool)
        for corner in corners:
            result[corner] |= squares
        return result

    def to_pixels(self, body: Array, pixels: Array, skin_level: Array | float) -> Array:
        """Return `body` at full resolution, decided pixel by pixel on either side of its edge."""
        result = np.empty(pixels.shape, bool)
        levels = np.broadcast_to(np.asarray(skin_level, np.float32), body.shape)
        down, across = self.factors

        def widened(array: Array) -> Array:
            wide = np.empty((*array.shape[:2], pixels.shape[2]), array.dtype)
            for start in range(across):
                columns = wide[..., start::across]
                columns[:] = array[..., : columns.shape[2]]
            return wide

        def refine(slab: slice) -> None:
            inner, middle, outer = map(widened, (erode(body[slab]), body[slab], dilate(body[slab])))
            level = widened(levels[slab]) if np.ndim(skin_level) else skin_level
            inside, sure = result[slab], np.empty(result[slab].shape, bool)
            for start in range(down):
                rows = pixels[slab, start::down]
                used = np.s_[:, : rows.shape[1]]
                bright = rows > (level[used] if isinstance(level, np.ndarray) else level)
                inside[:, start::down] = inner[used] | (outer[used] & bright)
                sure[:, start::down] = middle[used] & bright
            # Remove specks and thin sheets beside the skin, but keep the rim of an ear.
            inside[:] = erode(dilate(dilate(erode(inside)) | sure))

        thread_map(refine, cached_slabs(pixels))
        return result


def dilate_in_z(mask: Array, slices: int = 1) -> Array:
    """Dilate `mask` by this number of slices along the slice axis."""
    grown = mask.copy()
    for shift in range(1, slices + 1):
        grown[shift:] |= mask[:-shift]
        grown[:-shift] |= mask[shift:]
    return grown


def _pooled(values: Array, factors: Array) -> Array:
    """Return the means of blocks of pixels; the last ones repeat the edge."""
    if factors.prod() == 1:
        return values
    for axis, factor in zip((1, 2), factors, strict=True):
        lines = values.swapaxes(1, axis)
        total = lines[:, ::factor].astype(np.float32)
        for start in range(1, factor):
            part = lines[:, start::factor].astype(np.float32, copy=False)
            total[:, : part.shape[1]] += part
            total[:, part.shape[1] :] += lines[:, -1:].astype(np.float32)
        values = total.swapaxes(1, axis)
    return np.asarray(values / float(factors.prod()))
