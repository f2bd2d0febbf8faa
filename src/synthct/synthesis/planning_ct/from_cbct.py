"""Keep what a CBCT shows to have changed since the planning CT."""

import numpy as np

from synthct.core.hounsfield import MAX_HU
from synthct.core.volume import Array, Volume
from synthct.imaging.morphology import erode
from synthct.synthesis.planning_ct.shading import calibrate
from synthct.synthesis.planning_ct.views import FAT_HU, Views, local_mean, ramp

_NOISE_HU = 35.0
_FAT_TO_MUSCLE_HU = 160.0


def correct_cbct(views: Views) -> Array:
    """Take the CBCT where it clearly differs from the CT, and the CT's cleaner values elsewhere."""
    today, expected = views.blur(calibrate(views), 0.8), views.blur(views.prior, 1.0)
    mean, difference = views.blur(expected, 3.0), today - expected

    # Edges never match exactly, nor do the two spectra in bone, so more is allowed there.
    roughness = np.sqrt(views.blur((expected - mean) ** 2, 3.0))
    slack = roughness + 0.5 * np.maximum(mean - 100, 0) + 500 * ramp(mean, -200, -500)
    # A faint change must also stand out from the streaks round it.
    shift = np.abs(views.blur(difference, 3.0))
    soft = views.sound & (np.abs(mean) < 200)
    clutter = local_mean(Volume(np.minimum(shift, 100), views.grid), soft, 20.0, otherwise=0.0)
    least = np.maximum(_NOISE_HU, 2.5 * clutter)
    faint = ramp(shift - slack, least, 1.6 * least)
    gross = ramp(np.abs(difference) - np.minimum(slack, 200 + np.maximum(mean, 0)), 150, 300)
    # A truncated rim can pass for bone or for air, so there only gas far from the skin counts.
    deep = views.depth(views.sound, 2.5)
    gross *= np.maximum(deep, (today < 150) & erode(views.prior_body, views.voxels(18)))
    # Only the core of a change stands out, so it is widened to take in its edge.
    change = np.maximum(gross, np.minimum(3 * views.blur(np.maximum(faint * deep, gross), 1.8), 1))
    change[~views.prior_known] = np.maximum(deep, gross)[~views.prior_known]
    return np.asarray(views.prior + change * (_plausible(views, today) - views.prior))


def _plausible(views: Views, hu: Array) -> Array:
    """Tame streaks: no tissue lies between gas and fat, and soft tissue varies only so much."""
    highest = np.maximum(views.prior, FAT_HU) + _FAT_TO_MUSCLE_HU
    highest[~views.prior_known] = MAX_HU
    soft = np.clip(hu, FAT_HU, highest)
    tissue = soft + ramp(hu - highest, 150, 350) * (hu - soft)
    return np.asarray(tissue + ramp(hu, -300, -600) * (views.gas_hu() - tissue))
