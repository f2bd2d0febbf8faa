"""Turn stacks of frames into a scan."""

import functools
from collections.abc import Sequence

import numpy as np

from synthct.core.errors import InputError
from synthct.core.grid import Grid
from synthct.core.hounsfield import AIR_HU
from synthct.core.scan import SOLE_CHANNEL, Scan
from synthct.core.volume import Array, Volume
from synthct.io.dicom.files import open_dicom, text
from synthct.io.dicom.frames import Frame
from synthct.io.dicom.geometry import Placement
from synthct.io.dicom.identity import read_identity
from synthct.io.dicom.pixels import read_values, stored_planes
from synthct.io.dicom.stacks import Stack
from synthct.io.provenance import provenance_after_key
from synthct.sampling.resample import resample


def read_stacks(stacks: Sequence[Stack], *, name: str) -> Scan:
    """Read one stack, or several as the channels of one scan."""
    placements = [stack.placement() for stack in stacks]
    for stack, placement in zip(stacks, placements, strict=True):
        if not placement.grid.matches(placements[0].grid):
            raise InputError(
                f"{stack.name} ({placement.grid}) and {stacks[0].name} ({placements[0].grid}) do "
                "not cover the same slices. Export them again, or choose one with --series."
            )
    channels, field_of_view, notes = {}, None, []
    for stack, placement in zip(stacks, placements, strict=True):
        volume, measured = _read_stack(stack, placement)
        channels[stack.channel or SOLE_CHANNEL] = volume
        field_of_view = field_of_view or measured
        notes += stack_notes(stack, placement)
    frames = tuple(frame for stack in stacks for frame in stack.frames)
    return Scan(
        channels,
        stacks[0].acquisition,
        field_of_view,
        read_identity(open_dicom(frames[0].file.path, pixels=False), frames),
        name=name,
        notes=tuple(dict.fromkeys(notes)),
        provenance=provenance_after_key(text(stacks[0].header, "ImageComments")),
    )


def stack_notes(stack: Stack, placement: Placement) -> list[str]:
    """Return what reading a stack repairs or leaves out, as far as its headers show."""
    notes = []
    if placement.irregularity:
        notes.append(f"Resampled from the true slice positions, for {placement.irregularity}.")
    if not stack.has_common_frame_uid:
        notes.append("Each slice names another frame of reference, so the image is given none.")
    if stack.copies:
        notes.append(f"Left out second copies of {len(stack.copies)} slices.")
    if any(frame.file.lossy for frame in stack.frames):
        notes.append("Its pixels went through lossy compression.")
    return notes


def _read_stack(stack: Stack, placement: Placement) -> tuple[Volume, Volume | None]:
    planes = stored_planes([frame for pair in stack.copies for frame in pair])
    for first, second in stack.copies:
        if first.rescale != second.rescale or not np.array_equal(next(planes), next(planes)):
            raise InputError(
                f"{first.file.path} and {second.file.path} have one UID and one position, "
                f"{first.position_mm} mm, but different pixels. Remove the wrong one."
            )
    values, measured = read_values(stack.frames, is_ct=stack.is_ct)
    grid = placement.grid
    if placement.irregularity:
        measured = np.broadcast_to(True, values.shape) if measured is None else measured
        fill = AIR_HU if stack.is_ct else 0.0
        values = _from_true_positions(values, stack.frames, grid, fill=fill)
        measured = _from_true_positions(measured, stack.frames, grid, fill=0.0)
    return Volume(values, grid), None if measured is None else Volume(measured, grid)


def _from_true_positions(
    planes: Array, frames: Sequence[Frame], grid: Grid, *, fill: float
) -> Array:
    """Shift each plane onto the grid's rows and columns, then interpolate between planes."""
    places = grid.indices([frame.position_mm for frame in frames])
    target = Grid((1, *grid.shape[1:]), np.eye(4))

    @functools.lru_cache(maxsize=2)
    def shifted(k: int) -> Array:
        offset = np.eye(4)  # Both grids are in the voxels of `grid`.
        offset[1:3, 3] = places[k, 1:]
        plane = planes[k : k + 1]
        return resample(Volume(plane, Grid(plane.shape, offset)), target, fill=fill).array

    result = np.empty(grid.shape, bool if planes.dtype == bool else np.float32)
    between = np.interp(range(grid.shape[0]), places[:, 0], range(len(frames)))
    for k, at in enumerate(between):
        below = min(int(at), len(frames) - 2)
        blend = shifted(below) * (below + 1 - at) + shifted(below + 1) * (at - below)
        result[k : k + 1] = blend >= 0.5 if planes.dtype == bool else blend
    return result
