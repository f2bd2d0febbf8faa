"""An sCT of bulk densities, from an MR alone: water, with fat and gas where the MR is clear."""

from dataclasses import dataclass

import numpy as np

from synthct.core.hounsfield import AIR_HU
from synthct.core.scan import Scan
from synthct.core.volume import Array, Volume
from synthct.imaging.body import combined
from synthct.imaging.body.regions import Regions
from synthct.imaging.morphology import axial, dilate, erode, on_axes_of
from synthct.imaging.smoothing import smooth

FAT_HU, LUNG_HU = -100, -750
_DARK = 0.25  # Of the signal of the darker soft tissue, above the background.
_SKIN_MM, _FAT_MM = 3.0, 9.0
# Cortical bone is as dark as gas, but no sheet of it fills this much of such a Gaussian.
_CORE_SIGMA_MM, _CORE_SHARE = 4.0, 0.9
_SMALLEST_LUNG_CM3 = 100.0  # A scan may show only a part of one.


@dataclass(frozen=True, eq=False)
class BulkCt:
    """The sCT, and the volumes of what is not water. None means that the MR cannot show it."""

    sct: Volume
    fat_cm3: float | None
    gas_cm3: float | None
    lung_cm3: float | None


def bulk_ct(scan: Scan, body: Volume) -> BulkCt:
    """Fill the outline. Fat needs Dixon water and fat images, and gas a scan with bright fat."""
    image, inside = axial(combined(scan)), axial(body).array
    voxel_cm3 = image.grid.voxel_volume_mm3 / 1000
    hu = np.where(inside, np.int16(0), np.int16(AIR_HU))
    is_dixon = {"water", "fat"} <= scan.channels.keys()
    if is_dixon:
        water, fat = (axial(scan.channels[name]).array for name in ("water", "fat"))
        hu[inside & (fat > water)] = FAT_HU
    voids = _voids(image, inside, has_fat_signal=is_dixon)
    if voids is not None:
        regions = Regions(voids)
        hu[voids] = AIR_HU
        hu[regions.mask(regions.sizes() * voxel_cm3 >= _SMALLEST_LUNG_CM3)] = LUNG_HU

    def volume_cm3(value: float, is_shown: bool) -> float | None:
        return np.count_nonzero(inside & (hu == value)) * voxel_cm3 if is_shown else None

    return BulkCt(
        on_axes_of(image.with_array(hu), scan.grid),
        volume_cm3(FAT_HU, is_dixon),
        *(volume_cm3(value, voids is not None) for value in (AIR_HU, LUNG_HU)),
    )


def _voids(image: Volume, body: Array, *, has_fat_signal: bool) -> Array | None:
    """Return thick regions without signal; None where suppressed fat and marrow look the same."""

    def steps(mm: float) -> int:
        return max(round(mm / image.grid.spacing_mm[1]), 1)

    signal = smooth(image, 1.0).array
    under_skin, deep = erode(body, steps(_SKIN_MM)), erode(body, steps(_FAT_MM))
    if not deep.any():
        return None
    if not has_fat_signal and np.median(signal[under_skin & ~deep]) < np.median(signal[deep]):
        return None
    air = signal[~dilate(body, steps(_FAT_MM))]
    background = float(np.median(air)) if air.size else 0.0
    darker_tissue = float(np.percentile(signal[deep], 40))
    dark = deep & (signal < background + _DARK * (darker_tissue - background))
    core = smooth(image.with_array(dark), _CORE_SIGMA_MM).array > _CORE_SHARE
    return dilate(core, steps(2 * _CORE_SIGMA_MM), within=dark)
