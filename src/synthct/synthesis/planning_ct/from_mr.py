"""Override the deformed planning CT where an MR shows other gas or another outline."""

import numpy as np

from synthct.core.hounsfield import AIR_HU, BONE_ABOVE_HU, GAS_BELOW_HU
from synthct.core.volume import Array
from synthct.imaging.body.regions import Regions
from synthct.imaging.morphology import dilate, erode
from synthct.synthesis.planning_ct.aligned import AlignedScans, Update, ramp

# Signal as a share of that of the muscle nearby, above the background.
_GAS_SIGNAL = 0.25
_TISSUE_SIGNAL = 0.6
_DIM_SKIN_MM = 1.5
_VOID_SIGMA_MM, _MIN_VOID_MM3 = 4.0, 1000.0
_BOWEL_CONTENTS_HU = 20.0
_WATER_HU = 0.0


def override_densities(scans: AlignedScans) -> Update:
    """Return today's gas and today's outline, and water where only the MR shows the body."""
    prior, blurred = scans.prior, scans.blur(scans.prior, 1.5)
    signal, reliable = _relative_signal(scans, blurred)
    reliable &= ~scans.hidden

    voids = _voids(scans, (signal < _GAS_SIGNAL) & reliable, blurred)
    reliable &= ~dilate(voids, scans.voxels(5))

    # Cortical bone and tendon are as dark as gas, so only what was plain soft tissue can become it.
    dense = scans.blur((blurred > 100) | (prior > BONE_ABOVE_HU), 2.5) > 0.1
    inner = erode(scans.body & scans.prior_body, scans.voxels(6))
    dark = (signal < _GAS_SIGNAL) & reliable & inner & ~dense & (blurred > GAS_BELOW_HU)
    pockets = erode(dark, scans.voxels(2.5))
    pockets &= scans.blur(dark, 2.5) > 0.7
    near = dilate(scans.blur(pockets, 2.0) > 0.02, scans.voxels(3)) & ~dense & inner
    share = near * ramp(signal, 1 - _GAS_SIGNAL / 2, _GAS_SIGNAL) * (prior > -500)
    hu = np.full(prior.shape, AIR_HU, np.float32)
    lung = scans.lung()
    aerated = Regions(near | (scans.prior_body & (blurred < -450))).touching(lung)
    if lung.any():
        hu[aerated] = scans.mean_of(prior, lung, 20.0, otherwise=np.median(prior[lung]))[aerated]

    # Beyond the CT, a thin section that stands alone is a marker or a tube on the skin.
    bulk = Regions(scans.body, per_slice=True).touching(erode(scans.body, scans.voxels(5)))
    body = bulk | (scans.body & scans.prior_known)
    # The outermost voxels hold part air, on both scans.
    lit = (signal > _TISSUE_SIGNAL) & erode(body, scans.voxels(2)) & ~scans.hidden
    filled = lit & dilate(prior < -400, scans.voxels(2)) & (prior < -150)
    # Where the signal has faded, or even bone seems gone, the MR has missed the tissue.
    gone = scans.measured & ~dilate(scans.body, round(_DIM_SKIN_MM / scans.grid.spacing_mm[1]))
    missed = (gone & scans.prior_body & (blurred > BONE_ABOVE_HU)).any(axis=(1, 2), keepdims=True)
    gone &= reliable & ~missed & scans.prior_body
    beyond = body & scans.measured & ~scans.prior_body
    layers = dilate(erode(filled & beyond), scans.voxels(2) + 1)
    guessed = beyond & (~scans.prior_known | layers)
    hu[filled], hu[gone], hu[guessed] = _BOWEL_CONTENTS_HU, AIR_HU, _WATER_HU
    share[filled | gone | guessed] = 1
    # Flowing blood may be as dark as re-expanded lung, so new lung is marked as unconfirmed.
    return Update(hu, share, guessed, unconfirmed=aerated & pockets, voids=voids)


def _voids(scans: AlignedScans, dark: Array, prior: Array) -> Array:
    """Return thick dark regions that take in both bone and soft tissue, as around a new implant.

    Gas does not enter bone, and dark bone does not spread into the tissue beside it.
    """
    dark = dark & scans.body & scans.prior_body & (prior > GAS_BELOW_HU)
    regions = Regions(dark & (scans.blur(dark, _VOID_SIGMA_MM) > 0.8))
    fewest = _MIN_VOID_MM3 / scans.grid.voxel_volume_mm3
    bone, soft = regions.count(prior > BONE_ABOVE_HU), regions.count(prior < 100)
    return dilate(regions.mask((bone > fewest) & (soft > fewest)), scans.voxels(5), within=dark)


def _relative_signal(scans: AlignedScans, prior: Array) -> tuple[Array, Array]:
    """Return the MR with background 0 and muscle 1, and where there is enough signal to tell."""
    outside = scans.measured & ~dilate(scans.body, scans.voxels(4))
    background = float(np.median(scans.today[outside])) if outside.any() else 0.0
    signal = scans.blur(scans.today, 1.0) - background
    shared = scans.body & scans.prior_body & scans.measured
    muscle = shared & (prior > 20) & (prior < 80)
    level = max(float(np.median(signal[muscle if muscle.any() else shared])), 1e-12)
    # Capped, as fluid and contrast agent are far brighter than muscle at the same HU.
    local = scans.mean_of(np.minimum(signal, 1.3 * level), muscle, 20.0, otherwise=level)
    lit_slices = (scans.body & (signal > 0.5 * level)).sum(axis=(1, 2), keepdims=True)
    expected = (scans.prior_body & scans.measured & (prior > -500)).sum(axis=(1, 2), keepdims=True)
    reliable = (local > 0.4 * level) & (lit_slices > 0.6 * expected)
    return signal / np.maximum(local, 0.4 * level), reliable
