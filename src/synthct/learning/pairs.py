"""Training pairs as memory-mapped arrays, so that memory does not grow with their number."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from synthct.core.hounsfield import BONE_ABOVE_HU
from synthct.core.volume import Array
from synthct.storage.staging import replacing

HU_PER_UNIT = 1000.0
"""Networks see CT numbers divided by this, whatever the image."""
SOURCE_STEP = 1 / 2048
"""Normalised sources are stored as 16-bit multiples of this."""

# The labels in a pair's `use` array: ignored, in the loss, or in the loss and validation scores.
UNUSED, LEARNED, SCORED = 0, 1, 2

_CENTRES_KEPT = 4096
_FILES = ("voxels.npy", "centres.npy", "spacing_mm.npy")


@dataclass(frozen=True)
class Pair:
    """A source and its CT on the network's grid."""

    folder: Path

    @property
    def spacing_mm(self) -> Array:
        """The voxel size of the network's grid, as (z, y, x)."""
        return _mapped(self.folder)[2]

    @property
    def source(self) -> Array:
        """The normalised source, as (channel, z, y, x), in multiples of `SOURCE_STEP`."""
        return _mapped(self.folder)[0][:-2]

    @property
    def ct_hu(self) -> Array:
        return np.asarray(_mapped(self.folder)[0][-2])

    @property
    def use(self) -> Array:
        """`SCORED` in the body, `LEARNED` in the rim of air around it, else `UNUSED`."""
        return np.asarray(_mapped(self.folder)[0][-1])

    def random_centre(self, random: np.random.Generator, *, on_bone: bool) -> Array:
        """Return the index of a voxel of the body, or of its bone if it has any."""
        return np.asarray(_mapped(self.folder)[1][int(on_bone), random.integers(_CENTRES_KEPT)])


def write_pair(folder: Path, *, source: Array, ct_hu: Array, use: Array, spacing_mm: Array) -> None:
    """Store a normalised source, its CT and the use of each voxel."""
    body = np.flatnonzero(use == SCORED)
    bone = body[ct_hu.ravel()[body] > BONE_ABOVE_HU]
    random = np.random.default_rng(0)
    picks = [random.choice(voxels, _CENTRES_KEPT) for voxels in (body, bone if bone.size else body)]
    voxels = np.empty((len(source) + 2, *use.shape), np.int16)
    voxels[:-2], voxels[-2], voxels[-1] = np.rint(source / SOURCE_STEP), np.rint(ct_hu), use
    with replacing(folder) as partial:
        partial.mkdir()
        np.save(partial / _FILES[0], voxels)
        np.save(partial / _FILES[1], np.stack(np.unravel_index(picks, use.shape), axis=-1))
        np.save(partial / _FILES[2], spacing_mm)


def release_pairs() -> None:
    """Close the mapped files. Windows cannot rename or delete a folder while one is open."""
    _mapped.cache_clear()


@functools.lru_cache(maxsize=40)
def _mapped(folder: Path) -> tuple[Array, ...]:
    return tuple(np.asarray(np.load(folder / name, mmap_mode="r")) for name in _FILES)
