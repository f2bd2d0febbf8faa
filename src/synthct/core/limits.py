"""Size limits, checked before anything is allocated."""

import math
from collections.abc import Sequence

from synthct.core.errors import InputError

MAX_VOXELS_PER_AXIS = 2048
MAX_VOXELS = 2**30
MAX_FILES = 1_000_000


def require_size_within_limits(shape: Sequence[int], *, name: object) -> None:
    """Refuse an image of this shape if it is too large to work on."""
    if max(shape) > MAX_VOXELS_PER_AXIS or math.prod(map(int, shape)) > MAX_VOXELS:
        raise InputError(
            f"{name} has {' x '.join(map(str, shape))} voxels; the limits are "
            f"{MAX_VOXELS_PER_AXIS} on an axis and {MAX_VOXELS:,} in all. "
            "Check its voxel size, or crop it."
        )
