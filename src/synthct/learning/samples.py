"""Cut randomly turned, scaled and mirrored blocks out of training pairs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from synthct.core.recipe import Augmentation
from synthct.core.volume import Array
from synthct.learning.pairs import HU_PER_UNIT, LEARNED, SOURCE_STEP, Pair


class Sample(NamedTuple):
    """Float32 arrays of the shape (channel, z, y, x).

    Attributes:
        ct: In units of 1000 HU.
        weight: 1 where the CT counts, else 0.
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
    """Cut a block round the index `centre`. Edge values repeat beyond the pair, with no weight.

    The source gets `extra_slices` more at each end than the CT.
    """
    # Indices are scaled to millimetres first, or turning thick slices would shear them.
    spacing_mm = pair.spacing_mm
    index_map = np.eye(4)
    index_map[:3, :3] = _random_turn(augmentation, random) * spacing_mm / spacing_mm[:, None]
    shift = random.uniform(-1, 1, 3) * augmentation.shift_voxels
    index_map[:3, 3] = np.add(centre, shift) - index_map[:3, :3] @ (np.array(shape) // 2)

    source_shape = (shape[0] + 2 * extra_slices, *shape[1:])
    source = np.stack(
        [_cut(image, index_map, source_shape, -extra_slices) for image in pair.source]
    )
    ct_hu = _cut(pair.ct_hu, index_map, shape, 0)
    weight = _cut(pair.use, index_map, shape, 0, label=True) >= LEARNED
    return Sample(source * SOURCE_STEP, ct_hu[None] / HU_PER_UNIT, weight[None].astype(np.float32))


def _random_turn(augmentation: Augmentation, random: np.random.Generator) -> Array:
    """Return a 3 x 3 matrix on (z, y, x) millimetres."""
    angles = np.radians(augmentation.rotation_deg) * random.uniform(-1, 1, 3)
    angles[1:] *= random.random() < augmentation.tilted_share
    zoom = np.exp(random.uniform(-1, 1) * augmentation.scale)
    side = -1.0 if augmentation.mirror and random.random() < 0.5 else 1.0
    matrix = np.diag([1.0, zoom, zoom * side])
    for angle, (a, b) in zip(angles, ((1, 2), (2, 0), (0, 1)), strict=True):
        turn = np.eye(3)
        turn[a, a] = turn[b, b] = np.cos(angle)
        turn[a, b], turn[b, a] = -np.sin(angle), np.sin(angle)
        matrix = turn @ matrix
    return matrix


def _cut(
    image: Array, index_map: Array, shape: Sequence[int], first_slice: int, *, label: bool = False
) -> Array:
    from synthct.interpolation import fill_slices  # numba is slow to load; prediction skips it.

    block = np.empty(shape, np.float32)
    no_shifts = np.empty((0, 0, 0, 3), np.float32)
    outside = 0.0 if label else np.nan
    fill_slices(
        block,
        first_slice,
        image,
        index_map,
        np.zeros((1, 3)),
        no_shifts,
        index_map,
        not label,
        outside,
    )
    return block
