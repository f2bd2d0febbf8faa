"""Downsampled copies of a scan, on which its checks take a fraction of a second."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from synthct.core.grid import Box, Grid, bounding_box
from synthct.core.scan import Modality
from synthct.core.volume import Array, Volume
from synthct.imaging.body import grey_scale
from synthct.imaging.morphology import dilate
from synthct.synthesis.preprocessing import Source

Point: TypeAlias = tuple[float, float, float]

MIN_VOXELS = 200
"""A statistic is not measured on fewer voxels than this."""

_STEP_MM = 2.5
_MAX_VOXELS = 1_500_000
_MAX_SAMPLES = 50_000
_WHOLE_SLICES = 10
_WIDEST_RIM_MM = 30.0
_DARK = 0.35  # A share of the signal of dim tissue, such as muscle on a T1.


class Finding(NamedTuple):
    """A measured value and, if it has one, its position in patient coordinates."""

    value: float
    where_mm: Point | None = None


@dataclass(frozen=True, eq=False)
class View:
    """A scan with air at 0 and bright tissue at 1, its channels summed.

    Attributes:
        source: The scan at full resolution.
        box: The slices that pick the voxels of `grid` from an image on the source's grid.
        grid: A grid of about 3 mm over the body. The next four attributes lie on it.
        channels: Each channel with air at 0, but not scaled.
        body: The body mask, without any rim of air that a supplied mask has.
        dark: The mask of voxels with almost no signal.
        slices: A few whole slices through the body, at full resolution.
        slices_body: The body in them, again without a rim of air.
    """

    source: Source
    box: Box
    grid: Grid
    image: Array
    channels: dict[str, Array]
    body: Array
    dark: Array
    slices: Volume
    slices_body: Array

    @classmethod
    def of(cls, source: Source) -> View:
        grid, images = source.body.grid, [image.array for image in source.channels.values()]
        box = _coarse_box(source.body)
        coarse_grid, mask = grid.crop(box), source.body.array[box]
        coarse = [_pooled(image, box) for image in images]
        picked = (_sample_slices(mask, box[0]), slice(None), slice(None))
        whole = [image[picked].astype(np.float32) for image in images]
        for small, large in zip(coarse, whole, strict=True):
            air = _air(large, source.modality)
            small -= air
            large -= air
        image, slices = sum(coarse[1:], coarse[0]), sum(whole[1:], whole[0])
        dim, bright = _levels(image, mask)
        dark = image < _DARK * dim
        rim = dilate(~mask, round(_WIDEST_RIM_MM / coarse_grid.spacing_mm[1]), within=dark)
        body = ~rim if (~rim).any() else mask
        return cls(
            source,
            box,
            coarse_grid,
            image / bright,
            dict(zip(source.channels, coarse, strict=True)),
            body,
            dark,
            Volume(slices / bright, grid.crop(picked)),
            source.body.array[picked] & (slices >= _DARK * dim),
        )


def place(grid: Grid, indices: ArrayLike) -> Point:
    """Return the patient coordinates of a voxel, or of the one nearest the middle of several."""
    points = grid.points_mm(np.atleast_2d(np.asarray(indices)))
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    x, y, z = points[distances.argmin()].round(1).tolist()
    return x, y, z


def sample(values: Array, where: Array) -> Array:
    """Return a subsample of `values[where]` that is large enough for a percentile."""
    chosen = values[where]
    return np.asarray(chosen[:: 1 + len(chosen) // _MAX_SAMPLES])


def _coarse_box(body: Volume) -> Box:
    spacing_mm = body.grid.spacing_mm
    margin = np.ceil(2 * _STEP_MM / spacing_mm).astype(int)
    box = bounding_box(body.array, margin=margin.tolist())
    sizes = np.array([part.stop - part.start for part in box])
    steps = np.maximum(np.round(_STEP_MM / spacing_mm), 1).astype(int)
    while (sizes / steps).prod() > _MAX_VOXELS:
        step_mm = steps * spacing_mm
        steps[0 if step_mm[0] < step_mm[1] else slice(1, None)] += 1
    box = tuple(slice(p.start, p.stop, step) for p, step in zip(box, steps.tolist(), strict=True))
    return box if body.array[box].any() else bounding_box(body.array)


def _pooled(image: Array, box: Box) -> Array:
    """Return the mean of up to four pixels at each voxel of `box`, which halves the noise."""
    total = np.zeros(image[box].shape, np.float32)
    shifts = list(itertools.product(*({0, (part.step or 1) // 2} for part in box[1:])))
    for down, across in shifts:
        part = image[:, down:, across:][box]
        missing = np.subtract(total.shape, part.shape)
        total += np.pad(part, [(0, n) for n in missing], "edge") if missing.any() else part
    return total / len(shifts)


def _sample_slices(mask: Array, slices: slice) -> slice:
    areas = np.count_nonzero(mask, axis=(1, 2))
    first, last = np.flatnonzero(areas >= areas.max() / 2)[[0, -1]] * (slices.step or 1)
    step = -(-(last + 1 - first) // _WHOLE_SLICES)
    return slice(slices.start + first + (step - 1) // 2, slices.start + last + 1, step)


def _air(slices: Array, modality: Modality) -> float:
    if modality == "CBCT":
        return grey_scale(slices)[0]
    return min(float(np.percentile(slices[:, ::4, ::4], 0.5)), 0.0)


def _levels(image: Array, mask: Array) -> tuple[float, float]:
    """Return the values of dim and of bright tissue, whatever air and lung the mask holds."""
    values = sample(image, mask)
    top = max(float(np.percentile(values, 98)), 1e-12)
    dim, bright = np.percentile(np.append(values[values > 0.1 * top], top), [25, 95])
    return float(dim), float(bright)
