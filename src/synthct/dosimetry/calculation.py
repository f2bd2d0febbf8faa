"""Run a plan until its dose, and any dose difference, reach their target uncertainty."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from synthct.core.errors import InputError
from synthct.core.grid import Box, bounding_box
from synthct.core.progress import Progress, silent
from synthct.core.settings import Settings
from synthct.core.volume import Array, Volume, require_same_grid
from synthct.dosimetry.delivery import Delivery
from synthct.dosimetry.density import GAS_BELOW_DENSITY, materials_of
from synthct.dosimetry.engine import GROUPS, Media, Simulation
from synthct.dosimetry.physics import GY_PER_MEV_PER_MG
from synthct.dosimetry.smoothing import smoothed

_FIRST_HISTORIES = 100_000
_MOST_GROWTH, _LEAST_GROWTH = 12.0, 1.1
_HIGH_DOSE = 0.5
_LEAST_TARGET_DOSE = 0.1
_STAGE = "Dose"


class DoseSettings(Settings):
    """How finely and how long to calculate.

    Attributes:
        voxel_mm: The voxel size of the dose grid.
        noise_percent: The target statistical uncertainty of the smoothed dose; see `Noise`.
        difference_noise_percent: With two images, the same for the difference of their doses.
        smoothing_mm: The sigma of the Gaussian that denoises the dose; 0 for none.
        max_histories: The run stops here even if it has not reached those targets.
        whole_image: Keep what lies outside the body's outline, as for a slab phantom.
        ignore_overrides: Report the structure set's density overrides without applying them.
    """

    voxel_mm: float = Field(default=2.0, ge=0.5, le=10)
    noise_percent: float = Field(default=2.0, ge=0.05, le=50)
    difference_noise_percent: float = Field(default=0.3, ge=0.01, le=50)
    smoothing_mm: float = Field(default=2.0, ge=0, le=10)
    seed: int = Field(default=0, ge=0)
    max_histories: int = Field(default=2_000_000_000, ge=1000)
    whole_image: bool = False
    ignore_overrides: bool = False


DEFAULT_SETTINGS = DoseSettings()


@dataclass(frozen=True)
class Noise:
    """The root mean square of the voxels' standard errors, in percent of the region's mean dose.

    Attributes:
        difference_percent: That of the second image's dose minus the first's, if there are two.
        reached: False if the run stopped at `max_histories` before it reached its targets.
    """

    dose_percent: float
    difference_percent: float | None
    histories: int
    reached: bool


def calculate_doses(
    densities: Sequence[Volume],
    delivery: Delivery,
    settings: DoseSettings,
    *,
    region: Array | None = None,
    progress: Progress = silent,
) -> tuple[list[Volume], Noise]:
    """Return the smoothed dose to medium, in Gy, for one or two images of density on one grid.

    Noise is judged outside gas: in `region`, or else where the first dose is over half its maximum.
    """
    require_same_grid(**{f"density {number}": image for number, image in enumerate(densities, 1)})
    run = _Run(densities, delivery, settings)
    wanted = min(_FIRST_HISTORIES, settings.max_histories)
    expected, remark = math.inf, ""

    def report(histories: int) -> None:
        progress(_STAGE, min(histories / expected, 0.99), remark)

    while True:
        run.simulation.run(wanted - run.simulation.histories, report)
        done = run.simulation.histories
        if region is not None and expected == math.inf:
            run.require_in_beams(region)
        noise = run.noise_percent(region)
        goals = (settings.noise_percent, settings.difference_noise_percent)
        shortfall = max(found / goal for found, goal in zip(noise, goals, strict=False)) ** 2
        if shortfall <= 1 or done >= settings.max_histories:
            break
        expected = min(done * max(1.03 * shortfall, _LEAST_GROWTH), settings.max_histories)
        wanted, remark = int(min(expected, done * _MOST_GROWTH)), f"noise was {noise[0]:.1f}%"
    progress(_STAGE, 1.0, "")
    doses = [Volume(dose, densities[0].grid) for dose in run.mean_gy()]
    return doses, Noise(noise[0], noise[1] if len(noise) > 1 else None, done, shortfall <= 1)


class _Run:
    def __init__(
        self, densities: Sequence[Volume], delivery: Delivery, settings: DoseSettings
    ) -> None:
        self._grid = densities[0].grid
        self._density = np.stack([image.array for image in densities], axis=-1)
        # Both doses get the same filter, so that it cannot make a difference of its own.
        self._gas = np.zeros(self._grid.shape, np.uint8)
        for number, image in enumerate(densities):
            self._gas[image.array < GAS_BELOW_DENSITY] += 1 << number
        self._photons, self._sigma_mm = delivery.photons, settings.smoothing_mm
        media = Media(self._grid, self._density, materials_of(self._density))
        self.simulation = Simulation(media, delivery, seed=settings.seed)

    def mean_gy(self) -> Array:
        """Return the dose by image. A noisy voxel of gas must not become its maximum."""
        doses = self._gy(self.simulation.energy_mev.mean(axis=0), (slice(None),) * 3)
        tissue = np.moveaxis(self._density >= GAS_BELOW_DENSITY, -1, 0)
        return np.asarray(doses.clip(0, (doses * tissue).max(axis=(1, 2, 3), keepdims=True)))

    def require_in_beams(self, region: Array) -> None:
        """Refuse a target with so little dose that it would take hours to converge."""
        solid = self._gas == 0
        first, second = self.simulation.energy_mev[:2, ..., 0][:, solid] / self._density[solid, 0]
        # The mean dose weighted by dose; with two independent groups, noise does not raise it.
        usual = np.sum(first * second, dtype=float) / (first.sum(dtype=float) or math.inf)
        if first[region[solid]].mean() < _LEAST_TARGET_DOSE * usual:
            raise InputError(
                "The target lies outside the beams. Check the plan's isocentre, or choose "
                "another structure with --target."
            )

    def noise_percent(self, region: Array | None) -> list[float]:
        """Return the noise of the first dose and, with two images, of the difference."""
        solid = self._gas == 0
        if region is None:
            dose = self.mean_gy()[0] * solid
            region = dose > _HIGH_DOSE * dose.max()
        region = region & solid
        margin = np.ceil(3 * self._sigma_mm / self._grid.spacing_mm).astype(int).tolist()
        box = bounding_box(region, margin=margin) if region.any() else (slice(0),) * 3
        groups = self._gy(self.simulation.energy_mev[:, *box], box)[..., region[box]]
        if not groups[0].any():
            raise InputError(
                "The beams give no dose to the body. "
                "Check that the plan belongs to this image, and its isocentre."
            )
        mean_gy = groups[0].mean(dtype=float)
        variances = (
            g.var(axis=0, ddof=1, dtype=float) for g in (groups[0], *np.diff(groups, axis=0))
        )
        return [float(100 * np.sqrt(v.mean() / GROUPS) / mean_gy) for v in variances]

    def _gy(self, group_mev: Array, box: Box) -> Array:
        """Turn the tally of a group, or of each, into smoothed dose, with the image axis first."""
        photons_each = self._photons * GROUPS / self.simulation.histories
        gy_per_mev = photons_each * GY_PER_MEV_PER_MG / self._grid.voxel_volume_mm3
        dose = np.ascontiguousarray(np.moveaxis(group_mev / self._density[box], -1, 0)) * gy_per_mev
        spacing_mm = self._grid.spacing_mm
        return smoothed(dose, self._gas[box], sigma_mm=self._sigma_mm, spacing_mm=spacing_mm)
