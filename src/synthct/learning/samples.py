"""Cut randomly rotated, scaled and mirrored patches out of training pairs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from synthct.core.recipe import Augmentation
from synthct.core.volume import Array
from synthct.learning.pairs import HU_PER_UNIT, LEARNED, SOURCE_STEP, UNUSED, Pair

_NO_OFFSET, _NO_SHIFTS = np.zeros((1, 3)), np.empty((0, 0, 0, 3), np.float32)


class Sample(NamedTuple):
    """Float32 arrays of the shape (channel, z, y, x).

    Attributes:
        ct: The CT, in units of 1000 HU.
        weight: The loss mask: 1 where the CT is learned from, else 0.
    """

    source: Array
    ct: Array
    weight: Array


def cut_sample(
    pair: Pair,
    *,
    centre: ArrayLike,
    shape: Sequence[int],
    augmentation: Augmentation,
    random: np.random.Generator,
    extra_slices: int = 0,
) -> Sample:
    """Cut a block around the index `centre`. Edge values repeat beyond the pair, with no weight.

    The source gets `extra_slices` more at each end than the CT.
    """
    # Indices are scaled to millimetres first, or rotating thick slices would shear them.
    spacing_mm = pair.spacing_mm
    index_map = np.eye(4)
    index_map[:3, :3] = _random_transform(augmentation, random) * spacing_mm / spacing_mm[:, None]
    shift = random.uniform(-1, 1, 3) * augmentation.shift_voxels
    index_map[:3, 3] = np.add(centre, shift) - index_map[:3, :3] @ (np.array(shape) // 2)

    source = np.empty((len(pair.source), shape[0] + 2 * extra_slices, *shape[1:]), np.float32)
    ct, use = np.empty((2, 1, *shape), np.float32)
    for block, image in zip(source, pair.source, strict=True):
        _fill(block, image, index_map, first_slice=-extra_slices)
    _fill(ct[0], pair.ct_hu, index_map)
    _fill(use[0], pair.use, index_map, label=True)
    source *= SOURCE_STEP
    ct /= HU_PER_UNIT
    return Sample(source, ct, np.minimum(use, LEARNED, out=use))


def _random_transform(augmentation: Augmentation, random: np.random.Generator) -> Array:
    """Return a random rotation, zoom and flip, as a 3 x 3 matrix on (z, y, x) in mm."""
    angles = np.radians(augmentation.rotation_deg) * random.uniform(-1, 1, 3)
    angles[1:] *= random.random() < augmentation.tilted_share
    zoom = np.exp(random.uniform(-1, 1) * augmentation.scale)
    side = -1.0 if augmentation.mirror and random.random() < 0.5 else 1.0
    matrix = np.diag([1.0, zoom, zoom * side])
    for angle, (a, b) in zip(angles, ((1, 2), (2, 0), (0, 1)), strict=True):
        if angle:
            cos, sin = math.cos(angle), math.sin(angle)
            matrix[[a, b]] = ((cos, -sin), (sin, cos)) @ matrix[[a, b]]
    return matrix


def _fill(
    block: Array, image: Array, index_map: Array, *, first_slice: int = 0, label: bool = False
) -> None:
    from synthct.sampling.kernels import fill_slices  # numba is slow to load; prediction skips it.

    outside = float(UNUSED) if label else np.nan
    fill_slices(
        block, first_slice, image, index_map, _NO_OFFSET, _NO_SHIFTS, index_map, not label, outside
    )
