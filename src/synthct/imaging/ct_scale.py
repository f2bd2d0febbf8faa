"""Check that an image's values are Hounsfield units."""

import numpy as np

from synthct.core.errors import InputError
from synthct.core.hounsfield import BONE_ABOVE_HU, MIN_HU
from synthct.core.scan import Scan

_FAT_BELOW_HU = -50
_MAX_VALUES_OF_A_DRAWN_PHANTOM = 100
_MIN_CONTRAST_OF_A_DRAWN_PHANTOM_HU = 10


def require_hounsfield(ct: Scan, *, may_be_poor: bool = False) -> None:
    """Refuse an image that is shifted, normalised or cut to a display window.

    With `may_be_poor`, as for an sCT under evaluation, the image need only show some air or fat.
    """
    sample = ct.volume.array[:, ::3, ::3]
    lowest, highest = float(sample.min()), float(sample.max())
    if np.mean((sample >= MIN_HU) & (sample < _FAT_BELOW_HU)) > 0.001:
        is_windowed = lowest > -500 and np.mean(sample == lowest) > 0.05
        if may_be_poor or (not is_windowed and np.median(sample) <= BONE_ABOVE_HU):
            return
    is_mask_or_rounded = 0 < highest - lowest < _MIN_CONTRAST_OF_A_DRAWN_PHANTOM_HU
    if is_mask_or_rounded or len(np.unique(sample)) > _MAX_VALUES_OF_A_DRAWN_PHANTOM:
        raise InputError(
            f"{ct.name} is not in HU: its values run from {lowest:g} to {highest:g}. "
            "Pass a CT in which air is -1000 and water 0."
        )
