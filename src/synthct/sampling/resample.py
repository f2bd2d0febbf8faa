"""Resample a volume onto a grid. All of synthct's resampling goes through here."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from synthct.core.grid import Floats, Grid, transform_points
from synthct.core.limits import require_size_within_limits
from synthct.core.parallel import spans, thread_map
from synthct.core.volume import Array, Volume

_WHOLE_VOXEL_TOLERANCE = 1e-3
_SLICES_PER_TASK = 8
_MOST_SAMPLES = 32  # Per axis of a voxel. A spacing given in metres would need a thousand.


@dataclass(frozen=True, eq=False)
class Warp:
    """A mapping from each target point p to a source point: `matrix @ (p + displacement(p))`.

    Attributes:
        matrix: The 4 x 4 matrix from the target's patient coordinates to the source's.
        displacement_mm: (x, y, z) vectors, of the shape (*displacement_grid.shape, 3). They are
            interpolated linearly, and the edge values repeat beyond the grid.
        displacement_grid: The vectors' grid, in the target's coordinates. It may be much coarser.
    """

    matrix: Floats = field(default_factory=lambda: np.eye(4))
    displacement_mm: Array | None = None
    displacement_grid: Grid | None = None

    def source_points_mm(self, points_mm: ArrayLike) -> Floats:
        """Map target points of the shape (..., 3) to the source."""
        points = np.asarray(points_mm, dtype=np.float64)
        if self.displacement_mm is not None and self.displacement_grid is not None:
            from synthct.sampling.kernels import vectors_at

            indices = self.displacement_grid.indices(points).reshape(-1, 3)
            vectors = np.ascontiguousarray(self.displacement_mm, dtype=np.float32)
            points = points + vectors_at(vectors, indices).reshape(points.shape)
        return transform_points(self.matrix, points)


def resample(
    volume: Volume,
    grid: Grid,
    *,
    fill: float | None,
    interpolation: Literal["linear", "nearest"] = "linear",
    warp: Warp | None = None,
    average: bool = False,
) -> Volume:
    """Return `volume` on `grid`, with every value at the same patient position.

    Frames of reference are not compared here; see `synthct.core.frames`. Where the grids differ
    only by flips, swaps and whole voxels, values are copied exactly, and the result may be a view.

    Args:
        volume: The source. A boolean mask stays boolean, and is true where at least half is true.
            Other types become float32 under `linear`, and are kept under `nearest`.
        grid: The target grid.
        fill: The value outside the volume, such as -1000 for a CT. None repeats its edge. The
            volume extends half a voxel past its outermost centres.
        interpolation: Use `nearest` for labels.
        warp: A registration, mapping points of `grid` to points of `volume`.
        average: Where `grid` is coarser, take the mean over each of its voxels rather than the
            value at the centre, which would alias.
    """
    require_size_within_limits(grid.shape, name="The resampled image")
    warp = warp or Warp()
    source = volume.array
    linear = interpolation == "linear"
    result_type = np.dtype(np.float32) if linear and source.dtype != bool else source.dtype
    to_source = np.linalg.inv(volume.grid.affine) @ warp.matrix
    index_map = to_source @ grid.affine
    if warp.displacement_mm is None:
        copied = _copy_whole_voxels(source, index_map, grid.shape, fill, result_type)
        if copied is not None:
            return Volume(copied, grid)

    from synthct.sampling.kernels import fill_slices  # numba takes a while to load.

    if warp.displacement_mm is None or warp.displacement_grid is None:
        shifts, to_shifts = np.empty((0, 0, 0, 3), np.float32), np.eye(4)
    else:
        shifts = np.ascontiguousarray(warp.displacement_mm @ to_source[:3, :3].T, np.float32)
        to_shifts = np.linalg.inv(warp.displacement_grid.affine) @ grid.affine
    offsets = _subvoxel_offsets(index_map) if average and linear else np.zeros((1, 3))
    values = np.ascontiguousarray(source, dtype=np.float32)
    result = np.empty(grid.shape, result_type)
    outside = np.nan if fill is None else float(fill)

    def work(part: slice) -> None:
        block = np.empty(result[part].shape, np.float32)
        fill_slices(
            block, part.start, values, index_map, offsets, shifts, to_shifts, linear, outside
        )
        result[part] = block >= 0.5 if result_type == np.bool_ else block

    thread_map(work, spans(grid.shape[0], most=_SLICES_PER_TASK))
    return Volume(result, grid)


def _subvoxel_offsets(index_map: Floats) -> Floats:
    """Spread points over a target voxel, about one source voxel apart, in source indices."""
    counts = np.linalg.norm(index_map[:3, :3], axis=0).round().clip(1, _MOST_SAMPLES).astype(int)
    axes = [(np.arange(count) + 0.5) / count - 0.5 for count in counts]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
    return np.ascontiguousarray(points @ index_map[:3, :3].T)


def _copy_whole_voxels(
    source: Array, index_map: Floats, shape: tuple[int, ...], fill: float | None, kind: np.dtype
) -> Array | None:
    """Flip, swap, crop and pad, or return None if that is not all that the map does."""
    whole = np.round(index_map).astype(int)
    drift = np.abs(index_map - whole)[:3] @ [*shape, 1]
    steps = whole[:3, :3]
    if drift.max() > _WHOLE_VOXEL_TOLERANCE or not np.array_equal(steps.T @ steps, np.eye(3)):
        return None
    order = np.abs(steps).argmax(axis=0)
    view = source.transpose(order)
    padding = []
    for axis, old in enumerate(order):
        start, size = int(whole[old, 3]), view.shape[axis]
        if steps[old, axis] < 0:
            view, start = np.flip(view, axis), size - 1 - start
        low, high = max(start, 0), min(start + shape[axis], size)
        if low >= high:
            return None
        view = view[(slice(None),) * axis + (slice(low, high),)]
        padding.append((low - start, start + shape[axis] - high))
    view = view.astype(kind, copy=False)
    if view.shape == shape:
        return view
    if fill is None:
        return np.pad(view, padding, mode="edge")
    return np.pad(view, padding, constant_values=fill)
