"""Which of the planning CT's metal is still there, what is new, and what they hide today."""

from dataclasses import replace

import numpy as np

from synthct.core.hounsfield import METAL_ABOVE_HU
from synthct.core.volume import Array, Volume
from synthct.imaging.metal import shadow
from synthct.imaging.morphology import dilate, erode
from synthct.synthesis.planning_ct.views import Views, connected

_DENSE_HU = 1000.0  # Blur and scatter can dim metal in a CBCT this far.


def with_metal_in_mr(views: Views) -> Views:
    """An MR shows a void round metal, so the planning CT is kept there."""
    metal = Volume((views.prior > METAL_ABOVE_HU) & views.prior_body, views.grid)
    return replace(views, hidden=shadow(metal, modality="MR").array)


def with_metal_in_cbct(views: Views) -> tuple[Views, Array]:
    """Return views whose planning CT has today's metal, and where that took today's values."""
    planned = (views.prior > METAL_ABOVE_HU) & views.prior_body
    bright = (views.today > METAL_ABOVE_HU) & views.body & views.sound
    if not (planned.any() or bright.any()):
        return views, bright
    kept = connected(planned, to=planned & ((views.today > _DENSE_HU) | ~views.sound))
    gone = (views.blur(planned & ~kept, 1.5) > 0.02) & ~kept
    prior = np.where(gone, views.today, views.prior)
    # Teeth and the densest bone may be as bright as metal in a CBCT.
    new = connected(bright, to=bright & (views.blur(prior > _DENSE_HU, 2.5) < 0.02))
    # Beam hardening can leave only the shell of an implant bright.
    new = dilate(erode(dilate(new, 2), 2), views.voxels(20), within=views.today > 1.5 * _DENSE_HU)
    prior = np.where(new, np.maximum(prior, views.today), prior)
    hidden = shadow(Volume(kept | new, views.grid), modality="CBCT").array
    return replace(views, prior=prior, prior_body=views.prior_body | new, hidden=hidden), gone | new
