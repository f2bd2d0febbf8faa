"""Join today's scan and the deformed planning CT, and record where each voxel came from."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import numpy as np

from synthct.core.grid import Box, Grid, bounding_box
from synthct.core.hounsfield import AIR_HU, MAX_EXTENDED_HU, MIN_HU
from synthct.core.volume import Array
from synthct.imaging.morphology import dilate, fill_holes
from synthct.sampling.resample import Warp, resample
from synthct.synthesis.planning_ct.from_cbct import correct_cbct
from synthct.synthesis.planning_ct.from_mr import override_densities
from synthct.synthesis.planning_ct.metal import with_metal_in_cbct, with_metal_in_mr
from synthct.synthesis.planning_ct.scans import Outlined
from synthct.synthesis.planning_ct.views import Update, Views, connected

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
    """Arrays on the output's grid, and the views of the `box` in it that today's scan shows.

    Attributes:
        update: What today's scan showed within the box.
    """

    hu: Array
    body: Array
    origins: Array
    views: Views
    box: Box
    update: Update


def merge(
    today: Outlined,
    plan: Outlined,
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
    views = _views(today, plan, warp, grid.crop(box), hu[box].copy(), body[box].copy())
    if modality == "CBCT":
        views, todays_metal = with_metal_in_cbct(views)
    else:
        views, todays_metal = with_metal_in_mr(views), np.zeros_like(views.body)
    from_scan = correct_cbct if modality == "CBCT" else override_densities
    update = _from_model(views) if by_model else from_scan(views)

    share = update.share * views.measured
    hu[box] = views.prior + share * (update.hu - views.prior)
    taken = (share >= 0.5) | todays_metal
    body[box] = _outline(views, hu[box], taken)
    kept = dilate(body, 1)
    hu[~kept] = AIR_HU
    np.clip(hu, MIN_HU, MAX_EXTENDED_HU, out=hu)

    origins = kept * np.uint8(Origin.PLANNING_CT)
    origins[box][kept[box] & taken] = Origin.TODAY
    origins[box][~body[box] & ~taken & ~views.prior_known] = Origin.OUTSIDE
    if update.guessed is not None:
        origins[box][body[box] & taken & update.guessed] = Origin.GUESS
    return Merged(hu, body, origins, views, box, update)


def _views(
    today: Outlined, plan: Outlined, warp: Warp, grid: Grid, prior: Array, prior_body: Array
) -> Views:
    known = resample(plan.measured, grid, fill=False, interpolation="nearest", warp=warp)
    return Views(
        grid,
        today=resample(today.values, grid, fill=None, average=True).array,
        body=resample(today.body, grid, fill=False).array,
        measured=resample(today.measured, grid, fill=False).array,
        sound=resample(today.sound, grid, fill=False).array,
        hidden=np.zeros(grid.shape, bool),
        prior=prior,
        prior_body=prior_body,
        prior_known=known.array,
    )


def _from_model(views: Views) -> Update:
    blended = views.depth(views.measured & ~views.hidden, _SEAM_SIGMA_MM)
    return Update(views.today, np.where(views.prior_known, blended, np.float32(1)))


def _outline(views: Views, hu: Array, taken: Array) -> Array:
    """Return the planning CT's body, less what became air outside today's, and with what is new."""
    solid = hu > _SKIN_HU
    kept = views.prior_body & ~(taken & ~solid & ~views.body)
    # Matter that the planning CT shows outside its own body is a couch, a mask or a pad.
    new = views.body & taken & (solid | ~views.prior_known) & (views.prior <= _SKIN_HU)
    if not (new & ~kept).any():
        return kept
    new = connected(new | kept | (dilate(new, 1) & dilate(kept, 1) & views.body), to=kept)
    return np.asarray(new | (fill_holes(new) & views.body))
