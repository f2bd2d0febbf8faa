"""Where a prediction goes, and in which format."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from synthct.core.errors import InputError
from synthct.core.grid import Grid
from synthct.core.provenance import Provenance
from synthct.core.scan import Scan
from synthct.core.structures import StructureSet
from synthct.core.volume import Volume
from synthct.io.cases import safe_name
from synthct.io.dicom.equipment import Equipment
from synthct.io.file_lists import input_files
from synthct.io.formats.image_file import WRITTEN_SUFFIXES, image_suffix
from synthct.io.images import has_image_suffix, read_scan, require_free_image_file, write_image
from synthct.storage.safe_write import output_folder, remove, require_free_folder

_DEFAULT_SUFFIX = ".mha"
_IN_ONE_FILE = {".mhd": ".mha", ".nhdr": ".nrrd"}
_MASKS = ("*.nii.gz",)
_MASKS_ENDING = "_structures"


@dataclass(frozen=True)
class Destination:
    """An image file, or the folder of a DICOM series."""

    path: Path
    is_dicom: bool
    overwrite: bool
    equipment: Equipment = field(default_factory=Equipment)

    @classmethod
    def named(cls, stem: Path, *, like: object, scan: Scan, overwrite: bool) -> Destination:
        """Return `stem` as a DICOM folder if the scan is DICOM, else with the suffix of `like`."""
        if scan.identity:
            return cls(stem, True, overwrite)
        files = input_files(Path(like)) if isinstance(like, str | os.PathLike) else []
        suffix = next(filter(None, map(image_suffix, files)), _DEFAULT_SUFFIX)
        return cls(stem.with_name(stem.name + _IN_ONE_FILE.get(suffix, suffix)), False, overwrite)

    @classmethod
    def chosen(cls, path: Path, *, like: object, scan: Scan, overwrite: bool) -> Destination:
        """Return what `-o` means: that image file, or a folder in the input's format."""
        if has_image_suffix(path) or scan.identity:
            return cls(path, not has_image_suffix(path), overwrite)
        return cls.named(path / "sct", like=like, scan=scan, overwrite=overwrite)

    @property
    def masks_folder(self) -> Path:
        """Where structures go beside an image file. In a DICOM folder they are an RTSTRUCT."""
        stem = self.path.name[: len(self.path.name) - len(image_suffix(self.path))]
        return self.path.with_name(stem + _MASKS_ENDING)

    def paths(self, *, structures: bool) -> list[Path]:
        """Return all that is written."""
        return [self.path, *([self.masks_folder] if structures and not self.is_dicom else [])]

    def require_writable(self, scan: Scan, *, structures: bool = False) -> None:
        """Refuse, before long work, what `write` would refuse after it."""
        if self.is_dicom:
            from synthct.io.dicom.ct_series import require_dicom_facts, require_free_series_folder

            require_dicom_facts(scan)
            require_free_series_folder(self.path, overwrite=self.overwrite)
            return
        require_free_image_file(self.path, overwrite=self.overwrite)
        if structures:
            require_free_folder(self.masks_folder, overwrite=self.overwrite, ours=_MASKS)
        elif self.masks_folder.is_dir():  # Not removed, as they may have been drawn by hand.
            raise InputError(
                f"{self.masks_folder} would pass for the structures of the new {self.path.name}. "
                "Move or delete it, or choose another name."
            )

    def write(
        self,
        ct: Volume,
        *,
        scan: Scan,
        provenance: Provenance,
        structures: StructureSet | None = None,
    ) -> None:
        """Write whole CT numbers, and any structures."""
        if self.is_dicom:
            self._write_dicom(ct, scan, provenance, structures)
            return
        whole = np.rint(ct.array, out=np.empty(ct.grid.shape, np.int16), casting="unsafe")
        write_image(
            ct.with_array(whole), self.path, overwrite=self.overwrite, provenance=provenance
        )
        if structures:
            self._write_masks(structures, ct.grid)

    def _write_dicom(
        self, ct: Volume, scan: Scan, provenance: Provenance, structures: StructureSet | None
    ) -> None:
        from synthct.io.dicom.ct_series import SLICE_NAMES, write_ct_series

        with output_folder(self.path, overwrite=self.overwrite, ours=SLICE_NAMES) as partial:
            write_ct_series(
                ct,
                partial,
                source=scan,
                provenance=provenance,
                equipment=self.equipment,
                overwrite=False,
            )
            if structures:
                from synthct.io.rt.structure_writer import write_structures

                path = partial / "sCT_structures.dcm"
                write_structures(structures, path, image=read_scan(partial), overwrite=False)

    def _write_masks(self, structures: StructureSet, grid: Grid) -> None:
        from synthct.sampling.rasterise import rasterise

        with output_folder(self.masks_folder, overwrite=self.overwrite, ours=_MASKS) as partial:
            seen: Counter[str] = Counter()
            for structure in structures.structures:
                name = safe_name(structure.name)
                seen[name.casefold()] += 1  # `PTV` and `ptv` are one file on Windows and macOS.
                count = seen[name.casefold()]
                path = partial / (f"{name}.nii.gz" if count == 1 else f"{name} ({count}).nii.gz")
                write_image(rasterise(structure, grid), path, overwrite=False)

    def withdraw(self, scan: Scan, *, structures: bool) -> None:
        """Remove what `write` would have replaced, so that it is not taken as new."""
        self.require_writable(scan, structures=structures)
        for path in self.paths(structures=structures) if self.overwrite else ():
            remove(path)


def names_of_scts(stem: str) -> list[str]:
    """Return every name that `Destination.named` may write for a stem."""
    return [stem + ending for ending in ("", _MASKS_ENDING, *WRITTEN_SUFFIXES)]


def files_in_sct_folders() -> tuple[str, ...]:
    """Return patterns for the files in the folders among those."""
    from synthct.io.dicom.ct_series import SLICE_NAMES

    return (*SLICE_NAMES, *_MASKS)
