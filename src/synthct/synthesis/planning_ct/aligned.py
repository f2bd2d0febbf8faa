"""Today's scan and the deformed planning CT on one grid, and the filters that compare them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from synthct.core.grid import Grid
from synthct.core.volume import Array, Volume
from synthct.imaging.morphology import erode
from synthct.imaging.smoothing import smooth
from synthct.sampling.resample import resample

FAT_HU = -110.0
_LUNG_HU = (-950.0, -500.0)
_SMALLEST_LUNG_MM3 = 2000.0  # After 6 mm are taken off it.


@dataclass(frozen=True, eq=False)
class AlignedScans:
    """Today's scan and the deformed planning CT (the prior), as arrays on one grid.

    Attributes:
        today: The CBCT's or MR's values, or a model's HU.
        body: Today's outline.
        measured: Today's field of view.
        reliable: The part of the field of view that is free of truncation artefacts.
        hidden: Where the artefacts of metal hide the anatomy in today's scan.
        prior: The deformed planning CT, in HU, with its couch. Beyond its ends it is air.
        prior_body: The deformed planning CT's body mask.
        prior_known: The deformed planning CT's field of view.
    """

    grid: Grid
    today: Array
    body: Array
    measured: Array
    reliable: Array
    hidden: Array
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

    def mean_of(
        self, values: Array, where: Array, sigma_mm: float, *, otherwise: Array | float
    ) -> Array:
        """Return the local Gaussian mean of `values`, weighted by `where`."""
        return local_mean(Volume(values, self.grid), where, sigma_mm, otherwise=otherwise)

    def lung(self) -> Array:
        """Return the inside of the planning CT's lungs, without the edges of its gas."""
        blurred = self.blur(self.prior, 2.0)
        lung = self.prior_body & (blurred > _LUNG_HU[0]) & (blurred < _LUNG_HU[1])
        lung = erode(lung, self.voxels(6))
        return lung & (np.count_nonzero(lung) * self.grid.voxel_volume_mm3 >= _SMALLEST_LUNG_MM3)


class Update(NamedTuple):
    """The changes that today's scan makes to the deformed planning CT.

    Attributes:
        hu: The CT numbers derived from today's scan.
        share: The blending weight of `hu` against the planning CT, from 0 to 1.
        guessed: The mask of tissue whose density today's scan does not show.
        unconfirmed: The mask of changes that today's scan shows too poorly to confirm.
        voids: Where an MR lacks signal as if from metal that the planning CT does not show.
    """

    hu: Array
    share: Array
    guessed: Array | None = None
    unconfirmed: Array | None = None
    voids: Array | None = None


def local_mean(
    values: Volume, weight: Array, sigma_mm: float, *, otherwise: Array | float
) -> Array:
    """Return the local weighted mean, which tends to `otherwise` where the weights are 0."""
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
