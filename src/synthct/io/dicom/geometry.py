"""Where the frames of one orientation lie, and the grid that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synthct.core.errors import InputError
from synthct.core.grid import Floats, Grid
from synthct.core.limits import require_size_within_limits
from synthct.io.dicom.frames import Frame
from synthct.io.geometry_summary import PLANES

TOLERANCE_MM = 0.05
_MOST_SKEW = 1e-2
_FINEST_PIXEL_MM = 1e-3
_WIDEST_UNEVEN_STEP = 2.5
_SHORTEST_INTENTIONAL_RUN = 3
_MOST_PLACES_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Placement:
    """The grid for a stack of frames."""

    grid: Grid
    irregularity: str = ""  # Why the frames must be resampled onto the grid, if they must.


def directions(frame: Frame) -> Floats:
    """Return the unit vectors of the slice, row and column index, as columns."""
    along_row, down_column = np.reshape(frame.cosines, (2, 3))
    stated = np.column_stack([np.cross(along_row, down_column), down_column, along_row])
    left, _, right = np.linalg.svd(stated)
    return np.asarray(left @ right)


def depths_mm(frames: Sequence[Frame]) -> Floats:
    """Return each frame's position along the first one's normal."""
    return np.asarray(np.array([f.position_mm for f in frames]) @ directions(frames[0])[:, 0])


def plane_name(frame: Frame) -> str:
    """Return the anatomical plane that a frame lies nearest to."""
    return PLANES[int(np.abs(directions(frame)[:, 0]).argmax())]


def require_possible_plane(frame: Frame, *, name: object) -> None:
    """Refuse cosines that are not unit vectors at right angles, and pixels without a size."""
    cosines = np.reshape(frame.cosines, (2, 3))
    skew = np.abs(cosines @ cosines.T - np.eye(2)).max()
    if skew > _MOST_SKEW or min(frame.pixel_spacing_mm) < _FINEST_PIXEL_MM:
        raise InputError(
            f"{name} has the impossible orientation {frame.cosines} or pixel spacing "
            f"{frame.pixel_spacing_mm}. Export it again."
        )


def place(frames: Sequence[Frame], *, frame_uid: str | None, name: str) -> Placement:
    """Fit a grid to frames sorted along their normal. Refuse single, missing or repeated slices."""
    first = frames[0]
    require_possible_plane(first, name=name)
    if len(frames) == 1:
        raise InputError(f"{name} is a single slice. Pass the folder that holds the whole series.")
    shape: tuple[int, ...] = (len(frames), *first.file.shape)
    require_size_within_limits(shape, name=name)
    axes = directions(first)
    local_mm = np.array([frame.position_mm for frame in frames]) @ axes
    _require_complete(frames, np.diff(local_mm[:, 0]), name)
    if fit := _even_fit(local_mm):
        (start_mm, step_mm), irregularity = fit, ""
    else:
        start_mm, step_mm, shape = _enclosing(local_mm, first)
        irregularity = _irregularity(local_mm)
        require_size_within_limits(shape, name=f"{name}, once resampled for its {irregularity},")
    grid = Grid.from_axes(
        shape,
        spacing_mm=(step_mm, *first.pixel_spacing_mm),
        origin_mm=axes @ start_mm,
        directions=axes,
        frame_uid=frame_uid,
    )
    return Placement(grid, irregularity)


def _even_fit(local_mm: Floats) -> tuple[Floats, float] | None:
    """Return the start and step of an even stack through these (depth, row, column) positions."""
    counts = np.arange(len(local_mm))
    step, depth = np.polyfit(counts, local_mm[:, 0], 1)
    # The line through the end slices comes first, as it is the one that other programs draw.
    fits = [
        (local_mm[0], float(np.ptp(local_mm[:, 0])) / counts[-1]),
        (np.array([depth, *local_mm[:, 1:].mean(axis=0)]), float(step)),
    ]
    for start, step in fits:
        off_mm = np.linalg.norm(local_mm - start - np.outer(counts, [step, 0, 0]), axis=1)
        if off_mm.max() <= TOLERANCE_MM:
            return start, step
    return None


def _enclosing(local_mm: Floats, frame: Frame) -> tuple[Floats, float, tuple[int, ...]]:
    """Return the start, step and shape of an even stack that covers irregular frames."""
    extent_mm = np.ptp(local_mm, axis=0)
    # Use the finest step that is common, not a single short step where two parts join.
    steps = round(extent_mm[0] / np.quantile(np.diff(local_mm[:, 0]), 0.25, method="lower"))
    extra = np.ceil(np.maximum(extent_mm[1:] - TOLERANCE_MM, 0) / frame.pixel_spacing_mm)
    shape = (steps + 1, *(int(size) for size in extra + frame.file.shape))
    return local_mm.min(axis=0), float(extent_mm[0] / steps), shape


def _irregularity(local_mm: Floats) -> str:
    steps = np.diff(local_mm[:, 0])
    causes = []
    if np.ptp(local_mm[:, 1:], axis=0).max() > TOLERANCE_MM:
        span = local_mm[-1] - local_mm[0]
        tilt = np.degrees(np.arctan2(np.hypot(*span[1:]), span[0]))
        causes.append(f"gantry tilt or shifted slices ({tilt:.1f} degrees)")
    if not _even_fit(local_mm * [1, 0, 0]) or not causes:
        causes.append(f"uneven spacing ({steps.min():.3g} to {steps.max():.3g} mm)")
    return " and ".join(causes)


def _require_complete(frames: Sequence[Frame], steps_mm: Floats, name: str) -> None:
    if repeats := np.flatnonzero(steps_mm <= TOLERANCE_MM).tolist():
        one, other = frames[repeats[0]], frames[repeats[0] + 1]
        raise InputError(
            f"{name} has different images at one position, {_point(one)} mm: {one.file.path} and "
            f"{other.file.path}. Nothing in their headers tells which belongs. Remove the "
            "wrong ones, or export the series again."
        )
    if gaps := _gaps(frames, steps_mm):
        places = [f"between {_point(frames[k])} and {_point(frames[k + 1])} mm" for k in gaps]
        more = len(places) - _MOST_PLACES_SHOWN
        raise InputError(
            f"{name} has slices missing {'; '.join(places[:_MOST_PLACES_SHOWN])}"
            f"{f', and in {more} more places' if more > 0 else ''}. Export the whole series again."
        )


def _gaps(frames: Sequence[Frame], steps_mm: Floats) -> list[int]:
    """Return the steps that are whole multiples of the usual step, or far wider than the next.

    A CT may change from 2.5 to 5 mm slices on purpose. Its slice thickness then changes too, so
    steps are compared only between slices of one thickness. If no thickness is stated, a run of
    equal steps counts as intentional.
    """
    thickness = np.array([frame.thickness_mm or 0.0 for frame in frames])
    beside = np.pad(steps_mm, 1, mode="reflect" if len(steps_mm) > 1 else "edge")
    is_gap = steps_mm > _WIDEST_UNEVEN_STEP * np.maximum(beside[:-2], beside[2:])
    for part in np.unique(thickness):
        within = (thickness[:-1] == part) & (thickness[1:] == part)
        if within.any():
            multiples = steps_mm / steps_mm[within].min()
            is_gap |= within & (multiples > 1.5) & (np.abs(multiples - multiples.round()) < 0.1)
    if not thickness.any():
        runs = np.cumsum(np.abs(np.diff(steps_mm, prepend=0)) > TOLERANCE_MM)
        is_gap &= np.bincount(runs)[runs] < _SHORTEST_INTENTIONAL_RUN
    return list(map(int, np.flatnonzero(is_gap)))


def _point(frame: Frame) -> str:
    return f"({', '.join(f'{round(value, 2):g}' for value in frame.position_mm)})"
