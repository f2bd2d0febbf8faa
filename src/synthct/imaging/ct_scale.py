"""Whether an image's values are Hounsfield units."""

import numpy as np

from synthct.core.errors import InputError
from synthct.core.hounsfield import BONE_ABOVE_HU, MIN_HU
from synthct.core.scan import Scan

_FAT_BELOW_HU = -50
_MOST_VALUES_OF_A_DRAWN_PHANTOM = 100


def require_hounsfield(ct: Scan) -> None:
    """Refuse an image that is shifted, normalised or cut to a display window."""
    sample = ct.volume.array[:, ::3, ::3]
    lowest = sample.min()
    has_air_or_fat = np.mean((sample >= MIN_HU) & (sample < _FAT_BELOW_HU)) > 0.001
    is_windowed = lowest > -500 and np.mean(sample == lowest) > 0.05
    if has_air_or_fat and not is_windowed and np.median(sample) <= BONE_ABOVE_HU:
        return
    if len(np.unique(sample)) > _MOST_VALUES_OF_A_DRAWN_PHANTOM:
        raise InputError(
            f"{ct.name} is not in HU: its values run from {lowest:g} to {sample.max():g}. "
            "Pass a CT in which air is -1000 and water 0."
        )
