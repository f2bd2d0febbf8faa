"""Put structures on grids.

Each contour plane stands for a slab that reaches half way to the next slice. A voxel is inside when
its centre lies in a slab and within an odd number of that plane's loops, which keeps the holes of
nested loops, XOR loops and keyholes alike.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks, frame_change
from synthct.core.grid import AXIAL_DIRECTIONS, Floats, Grid, bounding_box, transform_points
from synthct.core.limits import MAX_VOXELS_PER_AXIS
from synthct.core.structures import Contours, Structure, StructureSet
from synthct.core.volume import Array, Volume
from synthct.sampling.resample import resample

_SAME_PLANE_MM = 0.1
THICKEST_SLICE_MM = 10.5
_SNAP_SLICES = 0.1
_LONE_PLANE_MM = 1.0
_SAMPLES_IN_BOX = 1_000_000
_MOST_SAMPLES_IN_BOX = 64_000_000


def rasterise(structure: Structure, grid: Grid, *, links: FrameLinks | None = None) -> Volume:
    """Return a boolean mask of the voxels whose centres lie in the structure.

    A structure in another frame of reference is refused, unless `links` joins the two frames.
    """
    region = in_frame(structure, grid.frame_uid, links=links).region
    if isinstance(region, Volume):
        return resample(region, grid, fill=False, interpolation="nearest")
    axes = plane_axes(region.loops_mm)
    stacked = grid.reordered(axes)
    drift_slices = max(np.ptp(stacked.indices(loop)[:, 0]) for loop in region.loops_mm)
    step_mm = float(stacked.spacing_mm[0])
    if drift_slices <= _SNAP_SLICES and abs(stacked.directions[:, 0] @ axes[:, 0]) > 0.99999:
        own = _fill(region, stacked, lone_plane_mm=step_mm)
    else:
        fine_mm = float(grid.spacing_mm.min()) / 2
        own = _fill(region, _own_grid(region, fine_mm, step_mm), lone_plane_mm=step_mm)
    return resample(own, grid, fill=False, interpolation="nearest")


def sample_mask(structure: Structure, *, step_mm: Floats) -> Volume:
    """Return the structure on a tight grid of its own, for measuring it.

    Contours are sampled finely. A mask keeps its voxels, which are divided only where they are
    coarser than the three values of `step_mm`, and less so in a large structure.
    """
    region = structure.region
    if isinstance(region, Contours):
        axes = plane_axes(region.loops_mm)
        extent_mm = np.ptp(np.concatenate(region.loops_mm) @ axes, axis=0) + _LONE_PLANE_MM
        fine_mm = min(float(step_mm.min()), math.cbrt(extent_mm.prod() / _SAMPLES_IN_BOX))
        grid = _own_grid(region, fine_mm, _LONE_PLANE_MM)
        return _fill(region, grid, lone_plane_mm=_LONE_PLANE_MM)
    if not region.array.any():
        return region
    tight = region.crop(bounding_box(region.array))
    spacing_mm = tight.grid.spacing_mm
    parts = np.ceil(np.sort(spacing_mm) / np.sort(step_mm) - 0.01)[spacing_mm.argsort().argsort()]
    parts = parts.clip(1, MAX_VOXELS_PER_AXIS // np.array(tight.grid.shape))
    while parts.max() > 1 and tight.array.size * parts.prod() > _MOST_SAMPLES_IN_BOX:
        parts[np.where(parts > 1, spacing_mm / parts, np.inf).argmin()] -= 1
    fine = tight.grid.enclosing(spacing_mm / parts)
    return resample(tight, fine, fill=False, interpolation="nearest")


def coverage(source: Grid, target: Grid) -> Array:
    """Say for each voxel of `target` whether its centre lies within the box that `source` fills."""
    covered = np.ones(target.shape, bool)
    if source.matches(target):
        return covered
    to_source = np.linalg.inv(source.affine) @ target.affine
    slices, rows, columns = np.ogrid[tuple(slice(size) for size in target.shape)]
    for (a, b, c, start), size in zip(to_source, source.shape, strict=False):
        in_plane = (b * rows + c * columns)[0] + start - (size - 1) / 2
        for plane, offset in zip(covered, a * slices.ravel(), strict=True):
            plane &= np.abs(in_plane + offset) <= size / 2
    return covered


def in_frame(
    structure: Structure, frame_uid: str | None, *, links: FrameLinks | None = None
) -> Structure:
    """Return the structure in the coordinates of a frame that it shares or `links` joins it to."""
    names = (f"The structure '{structure.name}'", "the image or dose")
    matrix = frame_change(structure.frame_uid, frame_uid, names=names, links=links)
    return moved(structure, matrix, frame_uid=frame_uid)


def set_in_frame(
    given: StructureSet,
    frame_uid: str | None,
    *,
    links: FrameLinks | None = None,
    needed: str | None = None,
) -> StructureSet:
    """Place a set in a frame. Structures of an unrelated frame are skipped, and listed.

    Raises:
        InputError: If that is so of all of them, or of the one that is `needed`.
    """
    placed, elsewhere = [], []
    for structure in given.structures:
        try:
            placed.append(in_frame(structure, frame_uid, links=links))
        except InputError:
            elsewhere.append(structure)
            if len(elsewhere) == len(given.structures) or (
                needed and given.named(needed) is structure
            ):
                raise
    notes = [
        f"Skipped the structure '{s.name}': it is in another frame of reference." for s in elsewhere
    ]
    return replace(
        given,
        structures=(*placed,),
        notes=(*given.notes, *notes),
        elsewhere=(*given.elsewhere, *elsewhere),
    )


def moved(structure: Structure, matrix: Floats, *, frame_uid: str | None) -> Structure:
    """Return the structure transformed into another frame by a rigid 4 x 4 matrix."""
    region = structure.region
    if isinstance(region, Volume):
        grid = region.grid.moved(matrix, frame_uid=frame_uid)
        return replace(structure, region=Volume(region.array, grid))
    loops = tuple(transform_points(matrix, loop) for loop in region.loops_mm)
    return replace(structure, region=replace(region, loops_mm=loops, frame_uid=frame_uid))


def plane_axes(loops_mm: Sequence[Floats]) -> Floats:
    """Return orthonormal columns: the normal of the loops' planes, then two directions in them."""
    centred = np.concatenate([loop - loop.mean(axis=0) for loop in loops_mm])
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    nearest = int(np.abs(normal @ AXIAL_DIRECTIONS).argmax())
    others = np.delete(AXIAL_DIRECTIONS, nearest, axis=1)
    axes = np.linalg.qr(np.column_stack([normal, others]))[0]
    return np.asarray(axes * np.sign(axes[np.abs(axes).argmax(axis=0), range(3)]))


def group_by_plane(loops_mm: Sequence[Floats], normal: Floats) -> tuple[Floats, list[Array]]:
    """Return each plane's position along the normal, ascending, and the indices of its loops."""
    offsets = np.array([loop.mean(axis=0) @ normal for loop in loops_mm])
    order = offsets.argsort(kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(offsets[order]) > _SAME_PLANE_MM) + 1)
    return np.array([offsets[group].mean() for group in groups]), groups


def fill_loops(loops: Sequence[Floats], shape: tuple[int, ...]) -> Array:
    """Return the pixels inside an odd number of loops, whose corners are (row, column) indices."""
    # Rounding makes an edge through pixel centres give the same result at every offset.
    start = np.concatenate(loops).round(6)
    end = np.concatenate([np.roll(loop, -1, axis=0) for loop in loops]).round(6)
    first, stop = np.ceil(np.sort([start[:, 0], end[:, 0]], axis=0)).clip(0, shape[0]).astype(int)
    counts = stop - first
    edge = np.repeat(np.arange(len(start)), counts)
    row = first[edge] + np.arange(len(edge)) - (counts.cumsum() - counts)[edge]
    run = (end - start)[edge]
    crossing = start[edge, 1] + (row - start[edge, 0]) * run[:, 1] / run[:, 0]
    toggles = np.zeros((shape[0], shape[1] + 1), np.uint8)
    np.add.at(toggles, (row, np.ceil(crossing).clip(0, shape[1]).astype(int)), np.uint8(1))
    return np.asarray(toggles[:, :-1].cumsum(axis=1, dtype=np.uint8) & 1).view(bool)


def _fill(contours: Contours, grid: Grid, *, lone_plane_mm: float) -> Volume:
    """Rasterise on a grid whose slices are parallel to the contours."""
    normal = np.linalg.inv(grid.affine)[0, :3]
    normal = np.asarray(normal / np.linalg.norm(normal), np.float64)
    planes_mm, groups = group_by_plane(contours.loops_mm, normal)
    lows, highs = _slabs(planes_mm, contours.slice_step_mm or lone_plane_mm)
    slices_mm = grid.origin_mm @ normal + np.arange(grid.shape[0]) * (grid.affine[:3, 0] @ normal)
    inside = np.zeros(grid.shape, bool)
    for low, high, group in zip(lows, highs, groups, strict=True):
        first, stop = np.searchsorted(slices_mm.round(4), np.round([low, high], 4))
        if first < stop:
            loops = [grid.indices(contours.loops_mm[index])[:, 1:] for index in group]
            inside[first:stop] = fill_loops(loops, grid.shape[1:])
    return Volume(inside, grid)


def _slabs(planes_mm: Floats, usual_step_mm: float) -> tuple[Floats, Floats]:
    """Return where each plane's slab begins and ends, bridging slice steps but not gaps."""
    gaps = np.diff(planes_mm)
    # A step that comes three times in a row is a change of slice thickness.
    repeated = np.zeros(len(gaps), bool)
    for n in range(len(gaps) - 2):
        repeated[n : n + 3] |= np.ptp(gaps[n : n + 3]) < _SAME_PLANE_MM
    repeated &= gaps <= THICKEST_SLICE_MM
    steps = np.where(repeated | (gaps <= 1.5 * usual_step_mm), gaps, np.nan)
    below, above = np.r_[np.nan, steps], np.r_[steps, np.nan]
    own = np.nan_to_num(np.fmin(below, above), nan=usual_step_mm)
    reach_below, reach_above = (np.where(np.isnan(s), own, s) / 2 for s in (below, above))
    return planes_mm - reach_below, planes_mm + reach_above


def _own_grid(contours: Contours, step_mm: float, lone_plane_mm: float) -> Grid:
    """Return a tight grid along the contours' planes, with whole slices in each usual slab."""
    axes = plane_axes(contours.loops_mm)
    points = np.concatenate(contours.loops_mm) @ axes
    usual_mm = contours.slice_step_mm or lone_plane_mm
    lows, highs = _slabs(group_by_plane(contours.loops_mm, axes[:, 0])[0], usual_mm)
    low = np.array([lows[0], *points[:, 1:].min(axis=0)])
    extent = np.maximum([highs[-1], *points[:, 1:].max(axis=0)] - low, _SAME_PLANE_MM)
    step_mm = max(
        step_mm, math.cbrt(extent.prod() / _MOST_SAMPLES_IN_BOX), extent.max() / MAX_VOXELS_PER_AXIS
    )
    steps = [usual_mm / math.ceil(usual_mm / step_mm - 0.01), step_mm, step_mm]
    shape = np.ceil(extent / steps - 0.01).clip(1, MAX_VOXELS_PER_AXIS)
    spacing = extent / shape
    return Grid.from_axes(
        shape.astype(int),
        spacing_mm=spacing,
        origin_mm=axes @ (low + spacing / 2),
        directions=axes,
        frame_uid=contours.frame_uid,
    )
