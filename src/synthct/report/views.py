"""Downsample volumes for a report, onto one grid whose axes are nearest the patient's."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from synthct.core.grid import Box, Floats, Grid, bounding_box
from synthct.core.parallel import spans, thread_map
from synthct.core.structures import Structure
from synthct.core.volume import Array, Volume
from synthct.report.charts import colour_of
from synthct.report.scales import Scale
from synthct.sampling.rasterise import rasterise
from synthct.sampling.resample import resample

_MAX_TOTAL_VOXELS = 12_000_000
_SURVEY_STEP = 4
_BRIGHT_FRACTION = 0.08
_SLICES_PER_TASK = 4
# A second letter marks an edge that is turned more than 15 degrees from the patient's axis.
_OBLIQUE = np.sin(np.radians(15))


@dataclass(frozen=True)
class Plane:
    """The array axes that run through, down and across a picture, in radiological convention."""

    name: str
    through: int
    down: int
    across: int
    rows_reversed: bool

    def cut(self, array: Array, index: Sequence[int]) -> Array:
        """Return the slice through the voxel `index`, top row first."""
        rows: Array = array.take(index[self.through], axis=self.through)
        return rows[::-1] if self.rows_reversed else rows

    def place(self, grid: Grid, index: Sequence[int]) -> Floats:
        """Return how far across and down the picture a voxel lies, from 0 to 1."""
        across, down = (np.add(index, 0.5) / grid.shape)[[self.across, self.down]]
        return np.array([across, 1 - down if self.rows_reversed else down])

    def letters(self, grid: Grid) -> dict[str, str]:
        """Return the orientation letters, such as L or A, for each edge of the picture."""
        right = grid.directions[:, self.across]
        down = grid.directions[:, self.down] * (-1 if self.rows_reversed else 1)
        edges = {"left": -right, "right": right, "top": -down, "bottom": down}
        return {edge: _letters(direction) for edge, direction in edges.items()}


PLANES = (
    Plane("Axial", 0, 1, 2, False),
    Plane("Coronal", 1, 0, 2, True),
    Plane("Sagittal", 2, 0, 1, True),
)


@dataclass(frozen=True, eq=False)
class Layer:
    """An image or an overlay. In `Views`, its voxels are the one-byte codes of its scale.

    Attributes:
        under: For an overlay, the index of the image that it is drawn over in a still picture.
    """

    name: str
    volume: Volume
    scale: Scale
    under: int = -1


@dataclass(frozen=True, eq=False)
class Outline:
    """A structure on the grid of the views, with its bits packed along the rows."""

    name: str
    colour: str
    bits: Array


@dataclass(frozen=True, eq=False)
class Views:
    """The images, overlays and contours that a viewer or a picture shows.

    Attributes:
        focus: The index of the voxel at which the three planes initially cross.
        caption: The text under every picture of these layers.
        overlay_on: Whether a viewer opens with the first overlay on.
    """

    grid: Grid
    images: Sequence[Layer]
    overlays: Sequence[Layer]
    outlines: Sequence[Outline]
    focus: tuple[int, ...]
    caption: str = ""
    overlay_on: bool = True

    @classmethod
    def of(
        cls,
        images: Sequence[Layer],
        overlays: Sequence[Layer] = (),
        *,
        like: Grid,
        structures: Sequence[Structure] = (),
        focus_mm: Sequence[float] | None = None,
        caption: str = "",
        overlay_on: bool = True,
    ) -> Views:
        """Crop to the body and downsample as needed. All layers share a frame of reference.

        The grid is `like` with its axes swapped and flipped, so that an oblique scan
        is shown in its own slices.
        """
        whole = like.reordered()
        box, middle_mm = _occupied(images, whole)
        cropped = whole.crop(box)
        steps = downsampling_steps(cropped, _MAX_TOTAL_VOXELS / (len(images) + len(overlays)))
        grid = _coarser(cropped, steps)

        def coded(layers: Sequence[Layer]) -> list[Layer]:
            return [
                replace(layer, volume=Volume(_codes(layer, cropped, steps, grid), grid))
                for layer in layers
            ]

        outlines = [
            Outline(s.name, colour_of(number), np.packbits(rasterise(s, grid).array, axis=-1))
            for number, s in enumerate(structures)
        ]
        nearest = grid.indices(middle_mm if focus_mm is None else focus_mm).round()
        focus = tuple(nearest.clip(0, np.subtract(grid.shape, 1)).astype(int).tolist())
        return cls(grid, coded(images), coded(overlays), outlines, focus, caption, overlay_on)

    def outline_in(self, plane: Plane, outline: Outline) -> Array:
        """Return where a structure is in the picture through the focus."""
        mask = np.unpackbits(outline.bits, axis=-1, count=self.grid.shape[2])
        return plane.cut(mask, self.focus).astype(bool)

    def plane_sizes(self, *, width: int, height: int) -> list[tuple[int, int]]:
        """Return the pixels across and down each plane, at one scale, to fit side by side."""
        extent_mm = self.grid.spacing_mm * self.grid.shape
        sizes_mm = np.array([extent_mm[[plane.across, plane.down]] for plane in PLANES])
        per_mm = min(width / sizes_mm[:, 0].sum(), height / sizes_mm[:, 1].max())
        return [(max(int(across), 1), max(int(down), 1)) for across, down in sizes_mm * per_mm]


def _letters(direction: Floats) -> str:
    axes = [axis for axis in np.argsort(-np.abs(direction)) if abs(direction[axis]) > _OBLIQUE]
    return "".join(("RAI", "LPS")[int(direction[axis] > 0)][axis] for axis in axes)


def _occupied(images: Sequence[Layer], whole: Grid) -> tuple[Box, Floats]:
    """Return the bounding box of all that is brighter than air, and a point inside the body."""
    survey = whole.crop((slice(None), *[slice(None, None, _SURVEY_STEP)] * 2))
    bright = np.zeros(survey.shape, bool)
    for image in images:
        own = image.volume.grid.reordered()
        volume = resample(image.volume, own, fill=None, interpolation="nearest")
        volume = volume.crop((slice(None), *[slice(None, None, _SURVEY_STEP)] * 2))
        low, high = image.scale.values[0], image.scale.values[-1]
        bright |= resample(volume, survey, fill=low).array > low + _BRIGHT_FRACTION * (high - low)
    if not bright.any():
        return (slice(None),) * 3, whole.centre_mm
    slices, *in_plane = bounding_box(bright, margin=(1, 3, 3))
    box = (slices, *(slice(s.start * _SURVEY_STEP, s.stop * _SURVEY_STEP) for s in in_plane))
    middle = []
    for others in ((1, 2), (0, 2), (0, 1)):
        profile = bright.sum(axis=others)
        mean = round(float(np.average(np.arange(len(profile)), weights=profile)))
        # The centroid of two legs lies between them, so use the peak instead.
        middle.append(mean if profile[mean] > 0.6 * profile.max() else int(profile.argmax()))
    return box, survey.points_mm(middle)


def downsampling_steps(grid: Grid, max_voxels: float) -> Array:
    """Return how many voxels to merge along each axis, the finest axes first."""
    steps = np.ones(3, int)
    while np.prod(grid.shape // steps) > max_voxels:
        spacing_mm = np.where(steps < grid.shape, grid.spacing_mm * steps, np.inf)
        steps += spacing_mm < 1.1 * spacing_mm.min()
    return steps


def _coarser(grid: Grid, steps: Array) -> Grid:
    to_fine = np.diag([*steps, 1.0])
    to_fine[:3, 3] = (steps - 1) / 2
    return Grid(tuple(grid.shape // steps), grid.affine @ to_fine, grid.frame_uid)


def _codes(layer: Layer, fine: Grid, steps: Array, grid: Grid) -> Array:
    """Return the layer's codes on `grid`, by fast block averaging if it is aligned with `fine`."""
    own = layer.volume.grid.reordered()
    shift = np.linalg.inv(own.affine) @ fine.affine
    fill = 0 if layer.scale.palette()[:, 3].min() == 0 else layer.scale.values[0]
    has_same_axes = np.allclose(shift[:3, :3], np.eye(3), atol=1e-6)
    if has_same_axes and np.allclose(shift, shift.round(), atol=1e-3):
        values = resample(layer.volume, fine, fill=fill, interpolation="nearest").array
    else:
        values = resample(layer.volume, grid, fill=fill, average=True).array
        steps = np.ones(3, int)

    def work(part: slice) -> Array:
        starts = np.array([part.start, 0, 0]) * steps
        shape = np.array([part.stop - part.start, *grid.shape[1:]])
        total = np.zeros(shape, np.float32)
        for offset in itertools.product(*map(range, steps)):
            total += values[tuple(map(slice, starts + offset, starts + shape * steps, steps))]
        total /= int(steps.prod())
        return layer.scale.encode(total)

    return np.concatenate(thread_map(work, spans(grid.shape[0], most=_SLICES_PER_TASK)))
