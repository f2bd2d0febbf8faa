"""Keep what a CBCT shows to have changed since the planning CT."""

import numpy as np

from synthct.core.hounsfield import AIR_HU, BONE_ABOVE_HU, GAS_BELOW_HU, MAX_HU
from synthct.core.volume import Array
from synthct.imaging.morphology import dilate, erode
from synthct.synthesis.planning_ct.shading import calibrate
from synthct.synthesis.planning_ct.views import FAT_HU, Update, Views, connected, ramp

_NOISE_HU = 35.0
_FAT_TO_MUSCLE_HU = 180.0
_DARK_HU = -450.0  # Between tissue and lung or gas.
_AIR_BELOW_HU, _TISSUE_ABOVE_HU, _SKIN_SLACK_HU = -650.0, -300.0, 80.0
_DARKEST_TISSUE_HU, _DENSEST_NEW_TISSUE_HU = -200.0, 60.0
_LIGHTEST_IN_LUNG_HU = -15.0  # What fills a lung is fluid or tumour, and never fat.


def correct_cbct(views: Views) -> Update:
    """Take the CBCT where it clearly differs from the CT, and the CT's cleaner values elsewhere."""
    today, expected = calibrate(views), views.blur(views.prior, 1.0)
    mean, difference = views.blur(expected, 3.0), views.blur(today, 0.8) - expected
    # Edges never match exactly, nor do the two spectra in bone, so more is allowed there.
    roughness = np.sqrt(views.blur((expected - mean) ** 2, 3.0))
    slack = roughness + 0.5 * np.maximum(mean - 100, 0) + 500 * ramp(mean, -200, -500)

    # A truncated rim can pass for bone or for air, so there only gas far from the skin counts.
    deep = views.depth(views.sound, 2.5)
    in_gas = (views.prior < GAS_BELOW_HU) | (
        (today < GAS_BELOW_HU) & erode(views.measured, views.voxels(3))
    )
    believed = np.maximum(deep, in_gas & erode(views.prior_body, views.voxels(18))) * ~views.hidden
    gross = ramp(np.abs(difference) - np.minimum(slack, 150 + np.maximum(mean, 0)), 150, 300)
    gross *= believed
    gross = np.maximum(gross, np.minimum(3 * views.blur(gross, 1.8), 1) * believed)

    soft = views.sound & ~views.hidden & (np.abs(mean) < 200)
    faint = _faint_changes(views, difference, slack, soft=soft) * deep * ~views.hidden
    share = np.maximum.reduce([gross, faint, _moved_skin(views, today)])
    share, hu = np.where(views.prior_known, share, np.float32(1)), _plausible(views, today)
    return Update(hu, share, unconfirmed=_unconfirmed(views, today, hu, taken=share >= 0.5))


def _unconfirmed(views: Views, today: Array, hu: Array, *, taken: Array) -> Array:
    """Find thick changes between tissue and air that lie in the rim, or that motion has blurred."""
    was_dark, dark = views.prior < _DARK_HU, hu < _DARK_HU
    flipped = (was_dark != dark) & views.prior_known & views.measured & ~views.hidden
    flipped &= (np.abs(today - views.prior) > -_DARK_HU) & (views.body | views.prior_body)
    faded = was_dark & (views.blur(today, 1.5) < _DARKEST_TISSUE_HU)
    # A new outline that runs to the side of the field goes on beyond it, unseen.
    cut_off = views.prior_body & ~views.measured.any(axis=0)
    runs_on = (views.body != views.prior_body) & dilate(cut_off, views.voxels(15))
    return np.asarray((views.blur(flipped, 2.5) > 0.75) & flipped & (~taken | faded | runs_on))


def _moved_skin(views: Views, today: Array) -> Array:
    """Where the CBCT is plainly air or tissue at the skin, the deformed CT's edge yields to it."""
    thinner = ~views.body & (today < _AIR_BELOW_HU) & (views.prior > today + _SKIN_SLACK_HU)
    thicker = views.body & ~erode(views.body, 2) & (today > _TISSUE_ABOVE_HU)
    thicker &= views.prior < np.minimum(today, FAT_HU) - _SKIN_SLACK_HU
    return np.asarray((thinner | thicker) & views.sound & ~views.hidden)


def _faint_changes(views: Views, difference: Array, slack: Array, *, soft: Array) -> Array:
    """Find cores that stand out from the streaks round them, and grow each to its edge."""
    shift = views.blur(difference, 3.0)
    streaks = views.mean_of(np.minimum(np.abs(shift), 100), soft, 20.0, otherwise=0.0)
    least = np.maximum(_NOISE_HU, 3 * streaks)
    cores = np.sign(shift) * ramp(np.abs(shift) - slack, least, 1.4 * least)
    near = np.clip(25 * views.blur(cores, 4.5), -1, 1)
    alike = np.sign(near) * views.blur(difference, 1.5) - slack / 4
    return np.asarray(np.abs(near) * ramp(alike, 0.2 * _NOISE_HU, 0.7 * _NOISE_HU))


def _plausible(views: Views, hu: Array) -> Array:
    """Make each voxel tissue, lung or gas, with the density that the CBCT shows well inside it.

    Blur, motion and streaks give values between those, which no patient has.
    """
    dark = views.blur(hu, 1.0) < _DARK_HU
    was_dark, lung = (views.prior < _DARK_HU) & views.prior_known, views.lung()
    lungs = connected((dark & views.body & views.measured) | (was_dark & views.prior_body), to=lung)
    highest = np.maximum(views.prior, FAT_HU) + _FAT_TO_MUSCLE_HU
    highest[~views.prior_known] = MAX_HU
    soft = np.clip(hu, FAT_HU, highest)
    new = was_dark & views.sound & views.body & ~dark
    if new.any():
        core = new & erode(~dark, views.voxels(3)) & (hu < highest + 150)
        lightest = np.where(lungs, np.float32(_LIGHTEST_IN_LUNG_HU), np.float32(FAT_HU))
        own = views.mean_of(hu, core, 8.0, otherwise=0.0).clip(lightest, _DENSEST_NEW_TISSUE_HU)
        soft += ramp(views.prior, FAT_HU, _DARK_HU) * views.prior_known * (own - soft)
    # Bone may have moved a little. Elsewhere, what is bright but thin is a streak.
    near_bone = views.blur(views.prior > BONE_ABOVE_HU, 4.0) > 0.02
    excess = np.where(near_bone, hu, np.minimum(hu, views.blur(hu, 3.0) - 100)) - highest
    tissue = soft + ramp(excess, 150, 350) * views.sound * (hu - soft)
    usual = float(np.median(views.prior[lung])) if lung.any() else AIR_HU
    # What was dark before speaks only where nothing new does, as it may have another density.
    weight = erode(dark & views.measured, views.voxels(3)) * np.where(was_dark, np.float32(0.1), 1)
    floor = views.mean_of(hu, weight, 5.0, otherwise=usual)
    floor = floor.clip(AIR_HU, _DARK_HU)
    empty = np.where(dilate(lungs & dark, 2) & views.body, floor, np.float32(AIR_HU))
    # An edge lies halfway to what the CBCT shows of the gas, which scatter may have brightened.
    floor = np.minimum(floor, 0.85 * empty)
    return np.asarray(tissue + ramp(hu, 0.42 * floor, 0.62 * floor) * (empty - tissue))
