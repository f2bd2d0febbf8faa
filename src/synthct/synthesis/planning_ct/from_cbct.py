"""Update the deformed planning CT where a CBCT shows that the anatomy has changed."""

import numpy as np

from synthct.core.hounsfield import AIR_HU, BONE_ABOVE_HU, GAS_BELOW_HU, MAX_HU
from synthct.core.volume import Array
from synthct.imaging.body.regions import Regions
from synthct.imaging.morphology import dilate, erode
from synthct.synthesis.planning_ct.aligned import FAT_HU, AlignedScans, Update, ramp
from synthct.synthesis.planning_ct.shading import calibrate

_NOISE_HU = 35.0
_FAT_TO_MUSCLE_HU = 180.0
_DARK_HU = -450.0  # Between tissue and lung or gas.
_AIR_BELOW_HU, _TISSUE_ABOVE_HU, _SKIN_TOLERANCE_HU = -650.0, -300.0, 80.0
_DARKEST_TISSUE_HU, _DENSEST_NEW_TISSUE_HU = -200.0, 60.0
_LIGHTEST_IN_LUNG_HU = -15.0  # What fills a lung is fluid or tumour, and never fat.


def correct_cbct(scans: AlignedScans) -> Update:
    """Take the CBCT where it clearly differs from the CT, and the CT's cleaner values elsewhere."""
    today, expected = calibrate(scans), scans.blur(scans.prior, 1.0)
    mean, difference = scans.blur(expected, 3.0), scans.blur(today, 0.8) - expected
    # Edges never match exactly, nor do the two spectra in bone, so more is allowed there.
    roughness = np.sqrt(scans.blur((expected - mean) ** 2, 3.0))
    tolerance = roughness + 0.5 * np.maximum(mean - 100, 0) + 500 * ramp(mean, -200, -500)

    # A truncated rim can pass for bone or for air, so there only gas far from the skin counts.
    deep = scans.depth(scans.reliable, 2.5)
    in_gas = (scans.prior < GAS_BELOW_HU) | (
        (today < GAS_BELOW_HU) & erode(scans.measured, scans.voxels(3))
    )
    trusted = np.maximum(deep, in_gas & erode(scans.prior_body, scans.voxels(18))) * ~scans.hidden
    gross = ramp(np.abs(difference) - np.minimum(tolerance, 150 + np.maximum(mean, 0)), 150, 300)
    gross *= trusted
    gross = np.maximum(gross, np.minimum(3 * scans.blur(gross, 1.8), 1) * trusted)

    soft = scans.reliable & ~scans.hidden & (np.abs(mean) < 200)
    faint = _faint_changes(scans, difference, tolerance, soft=soft) * deep * ~scans.hidden
    share = np.maximum.reduce([gross, faint, _moved_skin(scans, today)])
    share, hu = np.where(scans.prior_known, share, np.float32(1)), _plausible_hu(scans, today)
    return Update(hu, share, unconfirmed=_unconfirmed(scans, today, hu, taken=share >= 0.5))


def _unconfirmed(scans: AlignedScans, today: Array, hu: Array, *, taken: Array) -> Array:
    """Find thick changes between tissue and air that lie in the rim, or that motion has blurred."""
    was_dark, dark = scans.prior < _DARK_HU, hu < _DARK_HU
    flipped = (was_dark != dark) & scans.prior_known & scans.measured & ~scans.hidden
    flipped &= (np.abs(today - scans.prior) > -_DARK_HU) & (scans.body | scans.prior_body)
    faded = was_dark & (scans.blur(today, 1.5) < _DARKEST_TISSUE_HU)
    # A new outline that runs to the side of the field goes on beyond it, unseen.
    cut_off = scans.prior_body & ~scans.measured.any(axis=0)
    continues = (scans.body != scans.prior_body) & dilate(cut_off, scans.voxels(15))
    return np.asarray((scans.blur(flipped, 2.5) > 0.75) & flipped & (~taken | faded | continues))


def _moved_skin(scans: AlignedScans, today: Array) -> Array:
    """Return voxels at the skin that are clearly air or tissue in the CBCT, but not in the CT."""
    thinner = ~scans.body & (today < _AIR_BELOW_HU) & (scans.prior > today + _SKIN_TOLERANCE_HU)
    thicker = scans.body & ~erode(scans.body, 2) & (today > _TISSUE_ABOVE_HU)
    thicker &= scans.prior < np.minimum(today, FAT_HU) - _SKIN_TOLERANCE_HU
    return np.asarray((thinner | thicker) & scans.reliable & ~scans.hidden)


def _faint_changes(
    scans: AlignedScans, difference: Array, tolerance: Array, *, soft: Array
) -> Array:
    """Find low-contrast changes that stand out from nearby streaks, and grow each to its edge."""
    shift = scans.blur(difference, 3.0)
    streaks = scans.mean_of(np.minimum(np.abs(shift), 100), soft, 20.0, otherwise=0.0)
    threshold = np.maximum(_NOISE_HU, 3 * streaks)
    cores = np.sign(shift) * ramp(np.abs(shift) - tolerance, threshold, 1.4 * threshold)
    near = np.clip(25 * scans.blur(cores, 4.5), -1, 1)
    alike = np.sign(near) * scans.blur(difference, 1.5) - tolerance / 4
    return np.asarray(np.abs(near) * ramp(alike, 0.2 * _NOISE_HU, 0.7 * _NOISE_HU))


def _plausible_hu(scans: AlignedScans, hu: Array) -> Array:
    """Make each voxel tissue, lung or gas, with the density that the CBCT shows well inside it.

    Blur, motion and streaks give values between those, which no patient has.
    """
    dark = scans.blur(hu, 1.0) < _DARK_HU
    was_dark, lung = (scans.prior < _DARK_HU) & scans.prior_known, scans.lung()
    aerated = (dark & scans.body & scans.measured) | (was_dark & scans.prior_body)
    lungs = Regions(aerated).touching(lung)
    highest = np.maximum(scans.prior, FAT_HU) + _FAT_TO_MUSCLE_HU
    highest[~scans.prior_known] = MAX_HU
    soft = np.clip(hu, FAT_HU, highest)
    new = was_dark & scans.reliable & scans.body & ~dark
    if new.any():
        core = new & erode(~dark, scans.voxels(3)) & (hu < highest + 150)
        lightest = np.where(lungs, np.float32(_LIGHTEST_IN_LUNG_HU), np.float32(FAT_HU))
        own = scans.mean_of(hu, core, 8.0, otherwise=0.0).clip(lightest, _DENSEST_NEW_TISSUE_HU)
        soft += ramp(scans.prior, FAT_HU, _DARK_HU) * scans.prior_known * (own - soft)
    # Bone may have moved a little. Elsewhere, what is bright but thin is a streak.
    near_bone = scans.blur(scans.prior > BONE_ABOVE_HU, 4.0) > 0.02
    excess = np.where(near_bone, hu, np.minimum(hu, scans.blur(hu, 3.0) - 100)) - highest
    tissue = soft + ramp(excess, 150, 350) * scans.reliable * (hu - soft)
    usual = float(np.median(scans.prior[lung])) if lung.any() else AIR_HU
    # Voxels that were already dark get little weight, as new gas or lung may have another density.
    weight = erode(dark & scans.measured, scans.voxels(3)) * np.where(was_dark, np.float32(0.1), 1)
    floor = scans.mean_of(hu, weight, 5.0, otherwise=usual)
    floor = floor.clip(AIR_HU, _DARK_HU)
    empty = np.where(dilate(lungs & dark, 2) & scans.body, floor, np.float32(AIR_HU))
    # An edge lies halfway to what the CBCT shows of the gas, which scatter may have brightened.
    floor = np.minimum(floor, 0.85 * empty)
    return np.asarray(tissue + ramp(hu, 0.42 * floor, 0.62 * floor) * (empty - tissue))
