"""Read structures from an RTSTRUCT or from masks."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np

from synthct.core.errors import InputError
from synthct.core.grid import bounding_box
from synthct.core.structures import Structure, StructureSet
from synthct.core.volume import Volume
from synthct.io.folders import list_folder
from synthct.io.formats.image_file import image_suffix
from synthct.io.images import ImageSource, has_image_suffix, read_volume

StructureSource: TypeAlias = str | os.PathLike[str] | Mapping[str, ImageSource] | StructureSet

_MOST_LABELS = 255


def read_structures(source: StructureSource) -> StructureSet:
    """Read an RTSTRUCT, a mask file, a folder that holds either, or masks by name.

    A mask is named after its file. One with several labels gives a structure for each, such as
    `organs_3`. What cannot be used, such as points and empty structures, is listed in `notes`.
    """
    if isinstance(source, StructureSet):
        return source
    if isinstance(source, Mapping):
        return _from_masks(source, StructureSet.name)
    path = Path(source)
    listed = [Path(entry) for entry in list_folder(path)] if path.is_dir() else [path]
    files = [file for file in listed if has_image_suffix(file)]
    if not files:
        from synthct.io.rt.structure_reader import read_rtstruct

        return read_rtstruct(path)
    masks = {file.name[: -len(image_suffix(file))]: file for file in files}
    if len(masks) < len(files):
        raise InputError(f"{path} holds two masks of the same name. Remove one.")
    return _from_masks(masks, str(path))


def _from_masks(masks: Mapping[str, ImageSource], set_name: str) -> StructureSet:
    structures, notes = [], []
    for name, source in masks.items():
        image = read_volume(source)
        if not image.array.any():
            notes.append(f"Skipped the structure '{name}': its mask is empty.")
            continue
        image = image.crop(bounding_box(image.array != 0))
        structures += [Structure(*pair) for pair in _labelled(name, image, set_name).items()]
    return StructureSet(tuple(structures), name=set_name, notes=tuple(notes))


def _labelled(name: str, image: Volume, set_name: str) -> dict[str, Volume]:
    labels = np.unique(image.array[image.array != 0])
    if labels[0] < 0 or len(labels) > _MOST_LABELS or (labels % 1).any():
        raise InputError(
            f"'{name}' in {set_name} is not a mask: it has negative, fractional or very many "
            "values. Keep only masks there, with 1 inside and 0 outside."
        )
    masks = {}
    for label in labels:
        inside = image.with_array(image.array == label)
        tight = inside.crop(bounding_box(inside.array))
        masks[name if len(labels) == 1 else f"{name}_{label:g}"] = tight.with_array(
            tight.array.copy()
        )
    return masks
