"""Per-voxel uncertainty: the half-width of the 90% prediction interval, in HU.

The raw uncertainty is the method's own expected error or, if it has none, the gradient magnitude
of the sCT. A power law, fitted on validation cases, calibrates it.
"""

from collections.abc import Iterable

import numpy as np

from synthct.core.card import Calibration
from synthct.core.grid import Grid
from synthct.core.hounsfield import AIR_HU, BONE_ABOVE_HU, GAS_BELOW_HU, MAX_HU, MIN_HU
from synthct.core.parallel import spans, thread_map
from synthct.core.volume import Array, Volume
from synthct.learning.pairs import HU_PER_UNIT
from synthct.qa.scan.view import MIN_VOXELS
from synthct.sampling.resample import resample
from synthct.synthesis.pairing import RegisteredPair

_COVERAGE = 90
_RAW_OFFSET_HU = 3.0
_SAMPLES_PER_CASE = 100_000
_SLAB_VOXELS = 2**21
_MAX_POWER = 1.5


def uncertainty_map(
    sct: Volume, raw_error: Volume | None, calibration: Calibration, step: int = 1
) -> Volume:
    """Return the half-widths in whole HU on the sCT's grid, and 0 in the air around the body.

    A `step` above 1 subsamples the rows and columns, as for a picture.
    """
    kept = sct.crop(np.s_[:, ::step, ::step])
    result = np.empty(kept.grid.shape, np.int16)

    def work(slab: slice) -> None:
        hu = kept.array[slab]
        widths = half_widths_hu(hu, _raw_uncertainty(sct, raw_error, slab, step), calibration)
        result[slab] = np.rint(widths.clip(1, MAX_HU - MIN_HU)) * (hu != AIR_HU)

    thread_map(work, spans(len(result), most=max(_SLAB_VOXELS // result[0].size, 1)))
    return kept.with_array(result)


def half_widths_hu(hu: Array, raw: Array, calibration: Calibration) -> Array:
    """Return the calibrated half-widths, given predicted CT numbers and their raw uncertainty."""
    scales = np.array(calibration.scales, np.float32)
    return np.asarray(scales.take(_tissue_class(hu)) * np.exp(np.log(raw) * calibration.power))


def raw_uncertainty_hu(raw_error: Array) -> Array:
    """Convert a method's own expected error into a raw uncertainty in HU."""
    return np.asarray(raw_error.astype(np.float32) * np.float32(HU_PER_UNIT) + _RAW_OFFSET_HU)


def calibrate(
    results: Iterable[tuple[RegisteredPair, Volume, Volume | None]],
) -> Calibration | None:
    """Fit the power law to validation pairs, each with its sCT and raw error, weighted equally."""
    random, cases = np.random.default_rng(0), []
    for pair, sct, raw_error in results:
        body = np.flatnonzero(pair.source.body.array & pair.measured)
        at = np.unravel_index(random.choice(body, _SAMPLES_PER_CASE), sct.grid.shape)
        raw = _raw_uncertainty(sct, raw_error, slice(0, len(sct.array)))
        cases.append((sct.array[at], raw[at], np.abs(sct.array[at] - pair.ct_hu[at])))
    if not (cases and np.isfinite(cases).all()):
        return None
    hu, raw, error = np.concatenate(cases, axis=1)
    spread = np.log(raw) - np.log(raw).mean()
    slope = spread @ np.log(error + 1) / max(spread @ spread, 1.0)
    power = round(float(np.clip(slope, 0, _MAX_POWER)), 3)
    ratios, tissue = error / raw**power, _tissue_class(hu)
    gas, soft, bone = (
        round(float(np.percentile(own if len(own) >= MIN_VOXELS else ratios, _COVERAGE)), 4)
        for own in (ratios[tissue == kind] for kind in range(3))
    )
    law = Calibration(cases=len(cases), power=power, scales=(gas, soft, bone), highest_median_hu=0)
    medians = [np.median(half_widths_hu(hu, raw, law)) for hu, raw, _ in cases]
    return law.changed(highest_median_hu=round(float(max(medians)), 1))


def _tissue_class(hu: Array) -> Array:
    return np.asarray((hu >= GAS_BELOW_HU).astype(np.uint8) + (hu > BONE_ABOVE_HU))


def _raw_uncertainty(sct: Volume, raw_error: Volume | None, slab: slice, step: int = 1) -> Array:
    """Return the raw uncertainty in a slab of the sCT's slices."""
    if raw_error is None:
        return _gradient_magnitude(sct, slab)[:, ::step, ::step] + _RAW_OFFSET_HU
    grid = sct.grid.crop(np.s_[slab, ::step, ::step])
    return raw_uncertainty_hu(resample(_cropped_to(raw_error, grid), grid, fill=None).array)


def _gradient_magnitude(sct: Volume, slab: slice) -> Array:
    """Return the gradient magnitude in HU per mm."""
    first = max(slab.start - 1, 0)
    block = sct.array[first : slab.stop + 1]
    squares = np.zeros(block.shape, np.float32)
    for axis in np.flatnonzero(np.array(block.shape) > 1):
        squares += np.gradient(block, float(sct.grid.spacing_mm[axis]), axis=axis) ** 2
    return np.sqrt(squares[slab.start - first : slab.stop - first])


def _cropped_to(volume: Volume, grid: Grid) -> Volume:
    """Crop to what sampling on `grid` needs, so that only that much is copied."""
    corners, last = volume.grid.indices(grid.corners_mm()), np.array(volume.grid.shape) - 1
    low, high = (np.clip(at, 0, last).astype(int) for at in (corners.min(0), corners.max(0) + 1))
    return volume.crop(tuple(map(slice, low, high + 1)))
