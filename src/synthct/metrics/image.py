"""The errors and similarity of a synthetic CT against the real CT, inside a mask."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from synthct.core.errors import InputError
from synthct.core.grid import Floats
from synthct.core.hounsfield import BONE_ABOVE_HU, GAS_BELOW_HU, MAX_HU, MIN_HU
from synthct.core.parallel import thread_map
from synthct.core.volume import Array, Volume, require_same_grid

MAX_HU_2023 = 3000.0
TISSUES = ("gas", "soft_tissue", "bone")


@dataclass(frozen=True)
class TissueError:
    """The error in HU where the real CT has one kind of tissue; NaN if it has none."""

    voxels: int
    mae: float
    mean_error: float


@dataclass(frozen=True)
class ImageScores:
    """The SynthRAD image metrics, and the error by tissue.

    Attributes:
        mae: The mean absolute error in HU, without clipping.
        mean_error: The mean of synthetic minus real, in HU. Positive means too dense.
        psnr: The PSNR in dB, over -1024 to 3071 HU. It is infinite for equal images.
        ssim: The SSIM over that range. NaN if no 7 x 7 x 7 window fits round a voxel of the mask.
        ms_ssim: SynthRAD2025's MS-SSIM. NaN, as there, if the mask vanishes at a coarse level.
        psnr_2023, ssim_2023: SynthRAD2023's PSNR and SSIM, over -1024 to 3000 HU.
        tissues: `gas` (real CT below -200 HU, so lung too), `soft_tissue` and `bone` (above 250).
        voxels: The number of voxels scored.
    """

    mae: float
    mean_error: float
    psnr: float
    ssim: float
    ms_ssim: float
    psnr_2023: float
    ssim_2023: float
    tissues: Mapping[str, TissueError]
    voxels: int


def image_scores(ct: Volume, sct: Volume, *, mask: Volume) -> ImageScores:
    """Score three volumes on one grid. MS-SSIM depends a little on the order of their voxels."""
    from synthct.metrics.ssim import ms_ssim_levels, shifted_hu, ssim  # numba is slow to load.

    inside = _inside(ct, sct, mask)
    per_slice = thread_map(
        lambda k: _error_sums(ct.array[k][inside[k]], sct.array[k][inside[k]]), range(len(inside))
    )
    everywhere, gas, bone = np.sum([by_tissue for by_tissue, _ in per_slice], axis=0)
    if not np.isfinite(everywhere).all():
        raise InputError("The CT or the sCT is NaN or infinite inside the mask. Make it again.")
    squared, squared_2023 = np.sum([squares for _, squares in per_slice], axis=0)
    whole = _tissue_error(everywhere)
    by_tissue = map(_tissue_error, (gas, everywhere - gas - bone, bone))
    x, y = thread_map(lambda image: shifted_hu(image.array, inside), (ct, sct))
    return ImageScores(
        mae=whole.mae,
        mean_error=whole.mean_error,
        psnr=_psnr(squared / whole.voxels, MAX_HU),
        ssim=ssim(x, y, inside),
        ms_ssim=math.prod(ms_ssim_levels(x, y, inside)),
        psnr_2023=_psnr(squared_2023 / whole.voxels, MAX_HU_2023),
        ssim_2023=ssim(x, y, inside, max_hu=MAX_HU_2023),
        tissues=dict(zip(TISSUES, by_tissue, strict=True)),
        voxels=whole.voxels,
    )


def _inside(ct: Volume, sct: Volume, mask: Volume) -> Array:
    require_same_grid(CT=ct, sCT=sct, mask=mask)
    inside = mask.array if mask.array.dtype == bool else mask.array > 0
    if not inside.any():
        raise InputError("The mask is empty. Pass a body mask with 1 inside the patient.")
    return inside


def _error_sums(ct: Array, sct: Array) -> tuple[list[list[float]], list[float]]:
    """Return the count and error sums of all voxels, gas and bone, and the squared errors."""
    error = np.subtract(sct, ct, dtype=np.float64)
    parts = (error, error[ct < GAS_BELOW_HU], error[ct > BONE_ABOVE_HU])
    sums = [[len(part), np.abs(part).sum(), part.sum()] for part in parts]
    extreme = (np.minimum(ct, sct) < MIN_HU) | (np.maximum(ct, sct) > MAX_HU_2023)
    error[extreme] = 0
    unclipped = np.square(error, out=error).sum()
    pairs = np.array([ct[extreme], sct[extreme]], np.float64)
    clipped = (np.diff(pairs.clip(MIN_HU, top), axis=0) for top in (MAX_HU, MAX_HU_2023))
    return sums, [unclipped + np.square(difference).sum() for difference in clipped]


def _tissue_error(sums: Floats) -> TissueError:
    count, absolute, signed = map(float, sums)
    if not count:
        return TissueError(0, math.nan, math.nan)
    return TissueError(int(count), absolute / count, signed / count)


def _psnr(mean_squared_error: float, max_hu: float) -> float:
    if not mean_squared_error:
        return math.inf
    return 10 * math.log10((max_hu - MIN_HU) ** 2 / mean_squared_error)
