"""What the routes compare: today's scan and the deformed planning CT, voxel by voxel."""

from dataclasses import dataclass

import numpy as np

from synthct.core.grid import Grid
from synthct.core.hounsfield import AIR_HU
from synthct.core.volume import Array, Volume
from synthct.imaging.morphology import erode
from synthct.imaging.smoothing import smooth
from synthct.resample import resample

FAT_HU = -110.0
_LUNG_HU = (-930.0, -500.0)


@dataclass(frozen=True, eq=False)
class Views:
    """Arrays on one grid.

    Attributes:
        today: The CBCT's or MR's values, or a model's HU.
        body: Today's outline.
        measured: Today's field of view.
        sound: The part of it that truncation has not spoilt.
        prior: The deformed planning CT, in HU, with its couch.
        prior_body: Its outline.
        prior_known: False beyond the planning CT's ends, where `prior` only repeats them.
    """

    grid: Grid
    today: Array
    body: Array
    measured: Array
    sound: Array
    prior: Array
    prior_body: Array
    prior_known: Array

    def blur(self, values: Array, sigma_mm: float) -> Array:
        return smooth(Volume(values, self.grid), sigma_mm).array

    def depth(self, region: Array, sigma_mm: float) -> Array:
        """Return 0 at the edge of the region, rising to 1 about two sigmas inside."""
        return np.asarray(ramp(self.blur(region, sigma_mm), 0.55, 0.97) * region)

    def voxels(self, length_mm: float) -> int:
        return max(round(length_mm / self.grid.spacing_mm[1]), 1)

    def gas_hu(self) -> Array | float:
        """Return the HU to give to what has become dark: air's, or beside a lung, the lung's."""
        lung = self.prior_body & (self.prior > _LUNG_HU[0]) & (self.prior < _LUNG_HU[1])
        lung = erode(lung, self.voxels(6))
        if not lung.any():
            return AIR_HU
        near = ramp(self.blur(lung, 12.0), 0.03, 0.1)
        return np.asarray(AIR_HU + near * (float(np.median(self.prior[lung])) - AIR_HU))


def local_mean(
    values: Volume, weight: Array, sigma_mm: float, *, otherwise: Array | float
) -> Array:
    """Return the weighted mean nearby, which passes into `otherwise` where nothing counts."""
    coarse = values.grid.enclosing(np.maximum(values.grid.spacing_mm, sigma_mm / 2))
    total, share = (
        smooth(values.with_array(part), sigma_mm, onto=coarse)
        for part in (weight * (values.array - otherwise), weight)
    )
    change = total.with_array(total.array / (share.array + 0.005))
    return np.asarray(otherwise + resample(change, values.grid, fill=None).array)


def ramp(values: Array, start: Array | float, end: Array | float) -> Array:
    """Return 0 up to `start`, 1 from `end`, and a straight line between."""
    return np.asarray(np.clip((values - start) / (end - start), 0, 1), dtype=np.float32)
