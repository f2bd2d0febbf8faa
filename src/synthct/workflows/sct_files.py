"""Write an sCT, its structures and its registration, as image files or as DICOM."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from synthct.core.grid import Grid
from synthct.core.provenance import Provenance
from synthct.core.scan import Scan
from synthct.core.structures import StructureSet
from synthct.core.volume import Volume
from synthct.io.cases import safe_name
from synthct.io.dicom.equipment import Equipment
from synthct.io.file_lists import input_files
from synthct.io.formats.image_file import image_suffix, write_image_file
from synthct.io.formats.metaimage import write_vectors
from synthct.io.images import read_scan
from synthct.sampling.rasterise import rasterise
from synthct.sampling.resample import Warp

SERIES_FILES = ("sCT_[0-9][0-9][0-9][0-9].dcm", "sCT_structures.dcm")
MASK_FILES = ("*.nii.gz",)
REGISTRATION_FILES = ("deformation.mha", "rigid.dcm")
_SINGLE_FILE_SUFFIXES = {".mhd": ".mha", ".nhdr": ".nrrd"}


def suffix_like(source: object) -> str:
    """Return the suffix of the source's image format, or `.mha` if it has none."""
    first = next(iter(source.values()), None) if isinstance(source, Mapping) else source
    is_path = isinstance(first, str | os.PathLike) and os.access(first, os.F_OK)
    files = input_files(Path(first)) if is_path else []  # type: ignore[arg-type]
    suffix = next(filter(None, map(image_suffix, files)), ".mha")
    return _SINGLE_FILE_SUFFIXES.get(suffix, suffix)


def sct_path(stem: Path, scan: Scan, *, like: object) -> Path:
    """Return `stem` as a DICOM folder if the scan is DICOM, else with the suffix of `like`."""
    return stem if scan.identity else stem.with_name(stem.name + suffix_like(like))


def masks_folder(sct: Path) -> Path:
    """Return the folder for the structure masks of an sCT that is an image file."""
    return sct.with_name(f"{sct.name[: len(sct.name) - len(image_suffix(sct))]}_structures")


def mask_names(structures: StructureSet) -> list[str]:
    """Return a file name for each structure. `PTV` and `ptv` are one name on Windows and macOS."""
    names, seen = [], Counter[str]()
    for name in (safe_name(structure.name) for structure in structures.structures):
        seen[name.casefold()] += 1
        count = seen[name.casefold()]
        names.append(f"{name}.nii.gz" if count == 1 else f"{name} ({count}).nii.gz")
    return names


def write_sct(
    ct: Volume,
    path: Path,
    scan: Scan,
    provenance: Provenance,
    equipment: Equipment | None = None,
    structures: StructureSet | None = None,
) -> None:
    """Write the sCT, rounded to whole HU, as an image file or a DICOM series with structures."""
    if image_suffix(path):
        rounded = np.rint(ct.array, out=np.empty(ct.grid.shape, np.int16), casting="unsafe")
        write_image_file(ct.with_array(rounded), path, provenance=provenance)
        return
    from synthct.io.dicom.ct_series import write_ct_series
    from synthct.io.rt.structure_writer import write_structures

    write_ct_series(ct, path, source=scan, provenance=provenance, equipment=equipment)
    if structures:
        write_structures(structures, path / SERIES_FILES[1], image=read_scan(path))


def write_masks(structures: StructureSet, grid: Grid, folder: Path) -> None:
    for name, structure in zip(mask_names(structures), structures.structures, strict=True):
        write_image_file(rasterise(structure, grid), folder / name)


def write_registration_files(warp: Warp, folder: Path, *, scan: Scan, ct: Scan) -> None:
    """Write the full transform as an ITK displacement field, and its rigid part as a DICOM REG.

    The REG is written only if both images are DICOM series, in different frames of reference.
    """
    grid = warp.displacement_grid or scan.grid
    points = grid.points_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
    vectors = (warp.source_points_mm(points) - points).astype(np.float32)
    write_vectors(vectors, grid, folder / REGISTRATION_FILES[0])
    frames = {image.grid.frame_uid for image in (scan, ct)}
    if len(frames) == 2 and all(s.identity and s.identity.series_uid for s in (scan, ct)):
        from synthct.io.rt.registration import write_registration

        write_registration(warp.matrix, folder / REGISTRATION_FILES[1], fixed=ct, moving=scan)
