"""Give structures a CT number in an sCT: contoured bone, implants or contrast."""

from collections.abc import Mapping

import numpy as np

from synthct.core.errors import InputError
from synthct.core.hounsfield import MAX_EXTENDED_HU, MIN_HU
from synthct.core.structures import StructureSet
from synthct.core.volume import Array, Volume
from synthct.sampling.rasterise import rasterise


def require_assignable(structures: StructureSet | None, values_hu: Mapping[str, float]) -> None:
    """Refuse a name that is no structure, or a value that is no CT number."""
    for name, hu in values_hu.items():
        if structures is None:
            raise InputError(f"--assign {name} needs a structure set. Pass --structures.")
        if not MIN_HU <= hu <= MAX_EXTENDED_HU:
            raise InputError(
                f"{name} cannot be given {hu:g} HU. Choose from {MIN_HU:g} to {MAX_EXTENDED_HU:g}."
            )
        same = [other for other in values_hu if structures.named(other) is structures.named(name)]
        if len(same) > 1:
            raise InputError(f"{' and '.join(same)} are one structure. Assign it once.")


def assigned(
    sct: Volume, structures: StructureSet, values_hu: Mapping[str, float]
) -> tuple[Volume, Array, list[str]]:
    """Return the changed sCT, where it changed, and a note for each structure.

    Where structures overlap, the smallest wins, as an implant does inside a bone.
    """
    masks = {name: rasterise(structures.named(name), sct.grid).array for name in values_hu}
    voxels, notes = sct.array.copy(), []
    for name in sorted(masks, key=lambda name: -np.count_nonzero(masks[name])):
        if not masks[name].any():
            raise InputError(
                f"The structure '{name}' of {structures.name} holds no voxel of the sCT. Check "
                "that they belong together."
            )
        voxels[masks[name]] = hu = round(values_hu[name])
        volume_cm3 = np.count_nonzero(masks[name]) * sct.grid.voxel_volume_mm3 / 1000
        notes.append(f"The structure '{name}', {volume_cm3:.1f} cm3, was given {hu} HU.")
    return sct.with_array(voxels), np.asarray(np.any([*masks.values()], axis=0)), notes
