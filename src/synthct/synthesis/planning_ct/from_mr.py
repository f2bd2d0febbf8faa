"""Override the deformed planning CT where an MR shows other gas or another outline."""

import numpy as np

from synthct.core.hounsfield import AIR_HU, BONE_ABOVE_HU
from synthct.core.volume import Array, Volume
from synthct.imaging.morphology import dilate, erode
from synthct.synthesis.planning_ct.views import FAT_HU, Views, local_mean, ramp

# Signal as a share of that of the muscle nearby, above the background.
_GAS_SIGNAL = 0.25
_TISSUE_SIGNAL = 0.6
_CONTENTS_HU = 20.0


def override_densities(views: Views) -> Array:
    """Return HU that show today's gas and today's outline."""
    prior, blurred = views.prior, views.blur(views.prior, 1.5)
    signal, reliable = _relative_signal(views, blurred)

    # Cortical bone and tendon are as dark as gas, so only what was plain soft tissue can become it.
    dense = views.blur(blurred > 100, 2.5) > 0.1
    inner = erode(views.body & views.prior_body, views.voxels(6))
    dark = (signal < _GAS_SIGNAL) & reliable & inner & ~dense
    pockets = erode(dark, views.voxels(2.5))
    pockets &= views.blur(dark, 2.5) > 0.7
    near = dilate(views.blur(pockets, 2.0) > 0.02, views.voxels(3)) & ~dense & inner
    gas = near * ramp(signal, 1 - _GAS_SIGNAL / 2, _GAS_SIGNAL) * (prior > -500)
    hu = prior + gas * (views.gas_hu() - prior)

    # The outermost voxels hold part air, on both scans.
    lit = (signal > _TISSUE_SIGNAL) & erode(views.body, views.voxels(2))
    was_gas = dilate(prior < -400, views.voxels(2)) & (prior < -150)
    hu = np.where(lit & was_gas, np.where(inner, _CONTENTS_HU, FAT_HU), hu).astype(np.float32)
    # Where the signal has faded, or even bone seems gone, the MR has missed the tissue.
    gone = views.measured & ~dilate(views.body, 1)
    missed = (gone & views.prior_body & (blurred > BONE_ABOVE_HU)).any(axis=(1, 2), keepdims=True)
    return np.where(gone & reliable & ~missed, np.float32(AIR_HU), hu)


def looks_like_density(views: Views) -> bool:
    """Say whether fat is darker than muscle and bone brighter, as in a CBCT and in no MR."""
    levels = []
    for low, high in ((-150, -50), (10, 90), (500, 3000)):
        tissue = views.body & views.measured & (views.prior > low) & (views.prior < high)
        if np.count_nonzero(tissue) < 20:
            return False
        levels.append(np.median(views.today[tissue]))
    return bool(levels[0] < levels[1] < levels[2])


def _relative_signal(views: Views, prior: Array) -> tuple[Array, Array]:
    """Return the MR with background 0 and muscle 1, and where there is enough signal to tell."""
    outside = views.measured & ~dilate(views.body, views.voxels(4))
    background = float(np.median(views.today[outside])) if outside.any() else 0.0
    signal = views.blur(views.today, 1.0) - background
    shared = views.body & views.prior_body & views.measured
    muscle = shared & (prior > 20) & (prior < 80)
    level = max(float(np.median(signal[muscle if muscle.any() else shared])), 1e-12)
    # Capped, as fluid and contrast agent are far brighter than muscle at the same HU.
    local = local_mean(
        Volume(np.minimum(signal, 1.3 * level), views.grid), muscle, 20.0, otherwise=level
    )
    lit_slices = (views.body & (signal > 0.5 * level)).sum(axis=(1, 2), keepdims=True)
    expected = (views.prior_body & views.measured & (prior > -500)).sum(axis=(1, 2), keepdims=True)
    reliable = (local > 0.4 * level) & (lit_slices > 0.6 * expected)
    return signal / np.maximum(local, 0.4 * level), reliable
