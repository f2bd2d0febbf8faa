"""Keep what a CBCT shows to have changed since the planning CT."""

import numpy as np

from synthct.core.hounsfield import MAX_HU
from synthct.core.volume import Array, Volume
from synthct.imaging.morphology import erode
from synthct.synthesis.planning_ct.shading import calibrate
from synthct.synthesis.planning_ct.views import FAT_HU, Views, local_mean, ramp

_NOISE_HU = 35.0
_FAT_TO_MUSCLE_HU = 180.0


def correct_cbct(views: Views) -> Array:
    """Take the CBCT where it clearly differs from the CT, and the CT's cleaner values elsewhere."""
    today, expected = calibrate(views), views.blur(views.prior, 1.0)
    mean, difference = views.blur(expected, 3.0), views.blur(today, 0.8) - expected
    # Edges never match exactly, nor do the two spectra in bone, so more is allowed there.
    roughness = np.sqrt(views.blur((expected - mean) ** 2, 3.0))
    slack = roughness + 0.5 * np.maximum(mean - 100, 0) + 500 * ramp(mean, -200, -500)

    # A truncated rim can pass for bone or for air, so there only gas far from the skin counts.
    deep = views.depth(views.sound, 2.5)
    gross = ramp(np.abs(difference) - np.minimum(slack, 200 + np.maximum(mean, 0)), 150, 300)
    gross *= np.maximum(deep, (today < 150) & erode(views.prior_body, views.voxels(18)))
    gross = np.maximum(gross, np.minimum(3 * views.blur(gross, 1.8), 1))

    faint = _faint_changes(views, difference, slack, soft=views.sound & (np.abs(mean) < 200))
    change = np.maximum(gross, np.where(views.prior_known, faint, 1) * deep)
    return np.asarray(views.prior + change * (_plausible(views, today) - views.prior))


def _faint_changes(views: Views, difference: Array, slack: Array, *, soft: Array) -> Array:
    """Find cores that stand out from the streaks round them, and grow each to its edge."""
    shift = views.blur(difference, 3.0)
    size = Volume(np.minimum(np.abs(shift), 100), views.grid)
    least = np.maximum(_NOISE_HU, 3 * local_mean(size, soft, 20.0, otherwise=0.0))
    cores = np.sign(shift) * ramp(np.abs(shift) - slack, least, 1.4 * least)
    near = np.clip(25 * views.blur(cores, 4.5), -1, 1)
    alike = np.sign(near) * views.blur(difference, 1.5) - slack / 4
    return np.asarray(np.abs(near) * ramp(alike, 0.2 * _NOISE_HU, 0.7 * _NOISE_HU))


def _plausible(views: Views, hu: Array) -> Array:
    """Tame streaks: no tissue lies between gas and fat, and soft tissue varies only so much."""
    highest = np.maximum(views.prior, FAT_HU) + _FAT_TO_MUSCLE_HU
    highest[~views.prior_known] = MAX_HU
    soft = np.clip(hu, FAT_HU, highest)
    tissue = soft + ramp(hu - highest, 150, 350) * (hu - soft)
    return np.asarray(tissue + ramp(hu, -300, -600) * (views.gas_hu() - tissue))
