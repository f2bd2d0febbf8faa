"""Matter outside the body: couches, pads and masks.

An MR shows none of it, and that is no fault of its synthetic CT. So where only one of two images
shows any, both get it, and its effect on the beams is stated. Where both do, each keeps its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synthct.core.grid import Grid
from synthct.core.volume import Array, Volume
from synthct.dosimetry.density import AIR_DENSITY
from synthct.imaging.morphology import dilate

_LIGHTEST_FOAM = 0.04  # Noise and streaks in air stay below this.
_SKIN_MM = 3.0  # The blur of the skin belongs to its own image.
_NEXT_TO_NOTHING = 0.1


@dataclass(frozen=True, eq=False)
class Shared:
    """The matter outside the body that only one image shows, and the index of that image."""

    density: Volume
    shown_by: int


def share_surroundings(
    densities: Sequence[Array],
    bodies: Sequence[Array],
    grid: Grid,
    *,
    covered: Array,
    couch_parts: Sequence[Array],
) -> Shared | None:
    """Clear the air, and give an image without surroundings the other's, all in place.

    Args:
        covered: Where each image has voxels of its own. Elsewhere, one is a copy of the other.
        couch_parts: The masks of the planning system's couch, which replaces the scanned one.
    """
    near = [_with_skin(body, grid) for body in bodies]
    couch = np.asarray(np.any(couch_parts, axis=0))
    for density, own in zip(densities, near, strict=True):
        density[~own & (density < _LIGHTEST_FOAM)] = AIR_DENSITY
        if couch.any() and own.any():
            density[_from_couch_down(couch, own) & ~own] = AIR_DENSITY
    if len(densities) == 1:
        return None
    outside = [(d > AIR_DENSITY * 2) & ~own for d, own in zip(densities, near, strict=True)]
    masses = [
        density[mask & covered].sum() for density, mask in zip(densities, outside, strict=True)
    ]
    shown_by = int(np.argmax(masses))
    if min(masses) >= _NEXT_TO_NOTHING * max(masses) > 0:
        return None
    # Beside the skin, matter is lent too, but not what may be the lender's own blurred skin.
    lent = densities[shown_by] * (outside[shown_by] & ~bodies[1 - shown_by])
    np.maximum(densities[1 - shown_by], lent, out=densities[1 - shown_by])
    return Shared(Volume(lent, grid), shown_by)


def _with_skin(body: Array, grid: Grid) -> Array:
    grown = dilate(body, max(int(_SKIN_MM / grid.spacing_mm[1]), 1))
    grown[1:] |= body[:-1]
    grown[:-1] |= body[1:]
    return grown


def _from_couch_down(couch: Array, body: Array) -> Array:
    """Return the couch and all below it: behind a supine patient, and in front of a prone one."""
    rows, own = (np.flatnonzero(mask.any(axis=(0, 2))) for mask in (couch, body))
    down = slice(None, None, 1 if rows.mean() > own.mean() else -1)
    return np.asarray(np.logical_or.accumulate(couch[:, down], axis=1)[:, down])
