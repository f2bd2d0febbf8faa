"""Dose-volume histograms."""

from dataclasses import dataclass

import numpy as np

from synthct.core.grid import Floats
from synthct.core.structures import Structure
from synthct.core.volume import Array, Volume
from synthct.sampling.rasterise import coverage, in_frame, sample_mask
from synthct.sampling.resample import resample


@dataclass(frozen=True, eq=False)
class Dvh:
    """The dose at evenly spread points of a structure.

    Attributes:
        doses_gy: The doses in ascending order. It is empty if the structure misses the dose grid.
        point_volume_cm3: The volume that each point stands for.
    """

    doses_gy: Array
    point_volume_cm3: float

    @property
    def volume_cm3(self) -> float:
        return len(self.doses_gy) * self.point_volume_cm3

    @property
    def mean_gy(self) -> float:
        return float(self.doses_gy.mean(dtype=np.float64))

    def dose_gy(self, volume_percent: float) -> float:
        """Return the minimum dose to the hottest `volume_percent` of the volume: D95 for 95."""
        hottest = int(np.ceil(round(len(self.doses_gy) * volume_percent / 100, 6)))
        return float(self.doses_gy[-max(hottest, 1)])

    def volume_percent(self, dose_gy: float | Floats) -> Floats:
        """Return the percentage of the volume that receives at least each dose."""
        colder = np.searchsorted(self.doses_gy, np.asarray(dose_gy, self.doses_gy.dtype))
        return np.asarray(100 * (1 - colder / len(self.doses_gy)))


def dvh(dose: Volume, structure: Structure) -> Dvh:
    """Return the histogram of the part of a structure that the dose grid covers."""
    points = sample_mask(in_frame(structure, dose.grid.frame_uid), step_mm=dose.grid.spacing_mm)
    return dvh_at(dose, points.with_array(points.array & coverage(dose.grid, points.grid)))


def dvh_at(dose: Volume, points: Volume) -> Dvh:
    """Return the histogram of the dose, interpolated at the centres of a mask's voxels."""
    doses_gy = resample(dose, points.grid, fill=None).array[points.array]
    return Dvh(np.sort(doses_gy), points.grid.voxel_volume_mm3 / 1000)
