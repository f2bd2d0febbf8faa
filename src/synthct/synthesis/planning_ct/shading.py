"""Remove a CBCT's grey scale and shading, by comparison with the deformed planning CT.

The model is local and linear: scatter lowers the contrast, and it and truncation add a level.
"""

import numpy as np
from scipy import ndimage

from synthct.core.volume import Array, Volume
from synthct.imaging.morphology import erode
from synthct.imaging.smoothing import smooth
from synthct.sampling.resample import resample
from synthct.synthesis.planning_ct.views import Views, local_mean, ramp

_STEP_MM = 3.5
# Each pass: the width over which shading is averaged, and the mismatch in HU at which a place
# counts half. A 20 mm change of anatomy is so kept out of the shading.
_PASSES = ((30.0, 400.0), (15.0, 150.0), (11.0, 60.0), (11.0, 40.0))
_LAYER_PASSES = ((18.0, 800.0), (14.0, 200.0), (14.0, 70.0), (14.0, 45.0))
_LAYERS = 6


def calibrate(views: Views) -> Array:
    """Return the CBCT in HU."""
    raw, compared = views.today, views.measured & views.prior_known & ~views.hidden
    coarse = views.grid.enclosing(np.maximum(views.grid.spacing_mm, _STEP_MM))

    def pooled(values: Array, where: Array | None = None) -> Volume:
        return smooth(Volume(values, views.grid), 2.0, onto=coarse, weight=where)

    def spread(values: Array) -> Array:
        return resample(Volume(values, coarse), views.grid, fill=None).array

    usable = pooled(compared).array > 0.95
    contrast = _contrast(pooled(raw, views.measured), pooled(views.prior), usable)
    hu = raw / spread(contrast)

    soft = erode(np.abs(views.prior) < 200, views.voxels(1.5)) & compared
    soft &= (raw > -700) | ~views.sound  # Elsewhere, what is this dark is gas or lost weight.
    inside = pooled((views.prior_body | views.body) & views.measured).array > 0.5
    level = _level(pooled(hu - views.prior, soft), pooled(soft).array, inside)
    # Shading changes slowly along the patient, so beyond the CT's ends it is as at those.
    known = pooled(views.prior_known).array > 0.5
    level = _held_beyond(level, known)
    hu -= spread(level)

    # What is left in air and lung is a haze, or the reverse.
    empty = erode(views.prior < -550, views.voxels(2)) & compared
    empty &= hu - views.prior < 650
    mist = pooled((hu - views.prior) / np.maximum(-views.prior, 500), empty)
    haze = local_mean(mist, pooled(empty).array, 12.0, otherwise=0.0)
    # Scanners clip at the value of air, so in a dark region nothing can show as darker than that.
    haze = spread(np.clip(np.maximum(haze, 1 - 1 / contrast - level / 1000), -0.5, 0.7))
    return np.where(views.measured, np.where(hu < 0, hu / (1 - haze), hu), views.prior)


def _held_beyond(values: Array, known: Array) -> Array:
    """Give each voxel the value at the nearest known one along the slices' axis."""
    first, last = known.argmax(axis=0), len(known) - 1 - known[::-1].argmax(axis=0)
    nearest = np.arange(len(known))[:, None, None].clip(first, last)
    return np.take_along_axis(values, nearest, axis=0)


def _contrast(today: Volume, prior: Volume, usable: Array) -> Array:
    """Return the slope of the CBCT against the CT, from the edges on which they agree."""

    def mean(values: Array) -> Array:
        return smooth(today.with_array(values), 5.0, weight=usable).array

    first, second = prior.array - mean(prior.array), today.array - mean(today.array)
    variance, covariance = mean(first**2) + 10.0**2, mean(first * second)
    agreement = np.maximum(covariance, 0) ** 2 / (variance * (mean(second**2) + 1.0))
    slopes = today.with_array(covariance / variance)
    # Scatter never takes more of the contrast than this. Such an edge has changed.
    weight = usable * agreement**3 * ramp(slopes.array, 0.25, 0.4)
    overall = float((weight * slopes.array).sum() + 1) / float(weight.sum() + 1)
    return np.clip(local_mean(slopes, weight, 25.0, otherwise=overall), 0.4, 1.6)


def _level(excess: Volume, weight: Array, inside: Array) -> Array:
    """Return the smooth part of what the CBCT's soft tissue has over the CT's."""
    level = _robust_mean(excess, weight, _PASSES, start=np.zeros_like(excess.array))
    if inside.all():
        return level
    # Under the skin and at the edge of the field, shading is steep inwards and smooth sideways.
    # So each layer there gets a fit of its own.
    depth = ndimage.distance_transform_edt(inside, excess.grid.spacing_mm) / _STEP_MM
    depth = ndimage.gaussian_filter(depth.astype(np.float32), 0.7).clip(min=1)
    result = level.copy()
    for number in range(1, _LAYERS + 1):
        layer = np.maximum(1 - np.abs(depth - number), 0)
        own = _robust_mean(excess, 4 * weight * layer, _LAYER_PASSES, start=level)
        result += layer * (own - level)
    return result


def _robust_mean(
    values: Volume, weight: Array, passes: tuple[tuple[float, float], ...], *, start: Array
) -> Array:
    for sigma_mm, tolerance_hu in passes:
        trust = 1 / (1 + ((values.array - start) / tolerance_hu) ** 4)
        start = local_mean(values, weight * trust, sigma_mm, otherwise=start)
    return start
