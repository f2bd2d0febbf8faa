"""Compare the metal in the planning CT and today's scan, and mask the artefacts of it."""

from dataclasses import replace

import numpy as np

from synthct.core.hounsfield import METAL_ABOVE_HU
from synthct.core.volume import Array, Volume
from synthct.imaging.body.regions import Regions
from synthct.imaging.metal import shadow
from synthct.imaging.morphology import dilate, erode
from synthct.synthesis.planning_ct.aligned import AlignedScans

_DENSE_HU = 1000.0  # Blur and scatter can dim metal in a CBCT this far.


def with_metal_in_mr(scans: AlignedScans) -> AlignedScans:
    """An MR shows a void round metal, so the planning CT is kept there."""
    metal = Volume((scans.prior > METAL_ABOVE_HU) & scans.prior_body, scans.grid)
    return replace(scans, hidden=shadow(metal, modality="MR").array)


def with_metal_in_cbct(scans: AlignedScans) -> tuple[AlignedScans, Array]:
    """Update the planning CT's metal from the CBCT. Also return the mask of changed voxels."""
    planned = (scans.prior > METAL_ABOVE_HU) & scans.prior_body
    bright = (scans.today > METAL_ABOVE_HU) & scans.body & scans.reliable
    if not (planned.any() or bright.any()):
        return scans, bright
    kept = Regions(planned).touching(planned & ((scans.today > _DENSE_HU) | ~scans.reliable))
    gone = (scans.blur(planned & ~kept, 1.5) > 0.02) & ~kept
    prior = np.where(gone, scans.today, scans.prior)
    # Teeth and the densest bone may be as bright as metal in a CBCT.
    new = Regions(bright).touching(bright & (scans.blur(prior > _DENSE_HU, 2.5) < 0.02))
    # Beam hardening can leave only the shell of an implant bright.
    new = dilate(erode(dilate(new, 2), 2), scans.voxels(20), within=scans.today > 1.5 * _DENSE_HU)
    prior = np.where(new, np.maximum(prior, scans.today), prior)
    hidden = shadow(Volume(kept | new, scans.grid), modality="CBCT").array
    return replace(scans, prior=prior, prior_body=scans.prior_body | new, hidden=hidden), gone | new
