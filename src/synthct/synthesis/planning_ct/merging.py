"""Join today's scan and the deformed planning CT, and record where each voxel came from."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import numpy as np

from synthct.core.grid import Box, Grid, bounding_box
from synthct.core.hounsfield import AIR_HU, MAX_EXTENDED_HU, MIN_HU
from synthct.core.volume import Array
from synthct.imaging.body.regions import Regions
from synthct.imaging.morphology import dilate, fill_holes
from synthct.sampling.resample import Warp, resample
from synthct.synthesis.planning_ct.aligned import AlignedScans, Update
from synthct.synthesis.planning_ct.from_cbct import correct_cbct
from synthct.synthesis.planning_ct.from_mr import override_densities
from synthct.synthesis.planning_ct.metal import with_metal_in_cbct, with_metal_in_mr
from synthct.synthesis.planning_ct.scans import OutlinedScan

_SEAM_SIGMA_MM = 2.0
_SKIN_HU = -500.0


class Origin(IntEnum):
    """Where a voxel's CT number came from."""

    OUTSIDE = 0
    PLANNING_CT = 1
    TODAY = 2
    GUESS = 3


@dataclass(frozen=True, eq=False)
class Merged:
    """The merged sCT on the output grid. `scans` and `update` cover only `box`, today's field."""

    hu: Array
    body: Array
    origins: Array
    scans: AlignedScans
    box: Box
    update: Update


def merge(
    today: OutlinedScan,
    plan: OutlinedScan,
    warp: Warp,
    grid: Grid,
    *,
    modality: Literal["MR", "CBCT"],
    by_model: bool,
) -> Merged:
    """Return the deformed planning CT, updated by today's scan. What neither shows is air."""
    hu = np.array(resample(plan.values, grid, fill=AIR_HU, warp=warp).array)
    body = np.array(resample(plan.body, grid, fill=False, warp=warp).array)
    box = bounding_box(resample(today.measured, grid, fill=False).array, margin=(4, 12, 12))
    scans = _aligned_scans(today, plan, warp, grid.crop(box), hu[box].copy(), body[box].copy())
    if modality == "CBCT":
        scans, todays_metal = with_metal_in_cbct(scans)
    else:
        scans, todays_metal = with_metal_in_mr(scans), np.zeros_like(scans.body)
    from_scan = correct_cbct if modality == "CBCT" else override_densities
    update = _from_model(scans) if by_model else from_scan(scans)

    share = update.share * scans.measured
    hu[box] = scans.prior + share * (update.hu - scans.prior)
    taken = (share >= 0.5) | todays_metal
    body[box] = _outline(scans, hu[box], taken)
    kept = dilate(body, 1)
    hu[~kept] = AIR_HU
    np.clip(hu, MIN_HU, MAX_EXTENDED_HU, out=hu)

    origins = kept * np.uint8(Origin.PLANNING_CT)
    origins[box][kept[box] & taken] = Origin.TODAY
    origins[box][~body[box] & ~taken & ~scans.prior_known] = Origin.OUTSIDE
    if update.guessed is not None:
        origins[box][body[box] & taken & update.guessed] = Origin.GUESS
    return Merged(hu, body, origins, scans, box, update)


def _aligned_scans(
    today: OutlinedScan, plan: OutlinedScan, warp: Warp, grid: Grid, prior: Array, prior_body: Array
) -> AlignedScans:
    known = resample(plan.measured, grid, fill=False, interpolation="nearest", warp=warp)
    return AlignedScans(
        grid,
        today=resample(today.values, grid, fill=None, average=True).array,
        body=resample(today.body, grid, fill=False).array,
        measured=resample(today.measured, grid, fill=False).array,
        reliable=resample(today.reliable, grid, fill=False).array,
        hidden=np.zeros(grid.shape, bool),
        prior=prior,
        prior_body=prior_body,
        prior_known=known.array,
    )


def _from_model(scans: AlignedScans) -> Update:
    blended = scans.depth(scans.measured & ~scans.hidden, _SEAM_SIGMA_MM)
    return Update(scans.today, np.where(scans.prior_known, blended, np.float32(1)))


def _outline(scans: AlignedScans, hu: Array, taken: Array) -> Array:
    """Return the planning CT's body mask, minus tissue that was lost and plus new tissue."""
    solid = hu > _SKIN_HU
    kept = scans.prior_body & ~(taken & ~solid & ~scans.body)
    # Matter that the planning CT shows outside its own body is a couch, a mask or a pad.
    new = scans.body & taken & (solid | ~scans.prior_known) & (scans.prior <= _SKIN_HU)
    if not (new & ~kept).any():
        return kept
    new = Regions(new | kept | (dilate(new, 1) & dilate(kept, 1) & scans.body)).touching(kept)
    return np.asarray(new | (fill_holes(new) & scans.body))
