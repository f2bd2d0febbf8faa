"""Propagate the planning structures onto a synthetic CT."""

import re
from dataclasses import replace

import numpy as np

from synthct.core.grid import Floats, Grid, bounding_box, transform_points
from synthct.core.structures import Structure, StructureSet
from synthct.core.volume import Volume
from synthct.imaging.body.external import find_external
from synthct.sampling.rasterise import sample_mask
from synthct.sampling.resample import Warp, resample
from synthct.synthesis.planning_ct.layout import spanning

_RIGID_KINDS = ("GTV", "CTV", "ITV", "PTV", "TREATED_VOLUME", "SUPPORT", "FIXATION")
_TARGET_NAME = re.compile(r"[GCIP]TV|tumou?r|target|boost|lesion", re.IGNORECASE)


def carry_structures(
    structures: StructureSet, *, body: Volume, warp: Warp, rigid: Floats
) -> StructureSet:
    """Return masks on the lattice of `body`: targets moved rigidly, organs deformed, a new outline.

    Args:
        structures: The structures, in the planning CT's frame of reference.
        body: Today's outline.
        warp: The deformable transform from points of `body` to points of the planning CT.
        rigid: The rigid transform for targets, whose shape and margins must not change.
    """
    listed = structures.structures
    outline = find_external(listed) or Structure("External", body)
    carried, notes = [replace(outline, region=body, kind="EXTERNAL")], list(structures.notes)
    for structure in (s for s in listed if s is not outline):
        mask = sample_mask(structure, step_mm=body.grid.spacing_mm / 2)
        moved = _carried(mask, body.grid, Warp(rigid) if _is_rigid(structure) else warp)
        if moved is None:
            notes.append(f"'{structure.name}' has no voxel in the synthetic CT and was left out.")
        else:
            carried.append(replace(structure, region=moved))
    if guessed := [f"'{s.name}'" for s in carried if not s.kind and not _is_rigid(s)]:
        notes.append(
            f"These have no type, and were deformed as organs: {', '.join(guessed)}. A target "
            "keeps its shape if its type or name has GTV, CTV, ITV or PTV in it."
        )
    return replace(structures, structures=tuple(carried), notes=tuple(notes))


def _is_rigid(structure: Structure) -> bool:
    return structure.kind in _RIGID_KINDS or bool(_TARGET_NAME.search(structure.name))


def _carried(mask: Volume, grid: Grid, warp: Warp) -> Volume | None:
    reach_mm = 0.0 if warp.displacement_mm is None else float(np.abs(warp.displacement_mm).max())
    corners = transform_points(np.linalg.inv(warp.matrix), mask.grid.corners_mm())
    around = spanning(grid, np.concatenate([corners - reach_mm - 2, corners + reach_mm + 2]))
    first = np.round(grid.indices(around.origin_mm)).astype(int)
    starts, stops = np.maximum(first, 0), np.minimum(first + around.shape, grid.shape)
    if (starts >= stops).any():
        return None
    moved = resample(mask, grid.crop(tuple(map(slice, starts, stops))), fill=False, warp=warp)
    return moved.crop(bounding_box(moved.array)) if moved.array.any() else None
