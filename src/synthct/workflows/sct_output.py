"""Where a prediction goes, and in which format."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from synthct.core.grid import Grid
from synthct.core.provenance import Provenance
from synthct.core.safe_write import output_folder, require_free_folder
from synthct.core.scan import Scan
from synthct.core.structures import StructureSet
from synthct.core.volume import Volume
from synthct.io.cases import safe_name
from synthct.io.dicom.equipment import Equipment
from synthct.io.file_lists import input_files
from synthct.io.formats.image_file import image_suffix
from synthct.io.images import has_image_suffix, read_scan, require_free_image_file, write_image

_DEFAULT_SUFFIX = ".mha"
_MASKS = ("*.nii.gz",)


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
        return cls(stem.with_name(stem.name + suffix), False, overwrite)

    @classmethod
    def chosen(cls, path: Path, *, like: object, scan: Scan, overwrite: bool) -> Destination:
        """Return what `-o` means: that image file, or a folder in the input's format."""
        if has_image_suffix(path) or scan.identity:
            return cls(path, not has_image_suffix(path), overwrite)
        return cls.named(path / "sct", like=like, scan=scan, overwrite=overwrite)

    @property
    def masks_folder(self) -> Path:
        """Where structures go beside an image file. In a DICOM folder they are an RTSTRUCT."""
        suffix = image_suffix(self.path) or ""
        return self.path.with_name(
            f"{self.path.name[: len(self.path.name) - len(suffix)]}_structures"
        )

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
        if structures:
            self._write_masks(structures, ct.grid)
        whole = np.rint(ct.array, out=np.empty(ct.grid.shape, np.int16), casting="unsafe")
        write_image(
            ct.with_array(whole), self.path, overwrite=self.overwrite, provenance=provenance
        )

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
        from synthct.rasterise import rasterise

        with output_folder(self.masks_folder, overwrite=self.overwrite, ours=_MASKS) as partial:
            for structure in structures.structures:
                path = partial / f"{safe_name(structure.name)}.nii.gz"
                write_image(rasterise(structure, grid), path, overwrite=False)

    def withdraw(self, *, structures: bool) -> None:
        """Remove what `require_writable` allowed to be replaced, so it is not taken as new."""
        if not self.overwrite:
            return
        folder = self.path if self.is_dicom else self.masks_folder
        if (self.is_dicom or structures) and folder.is_dir():
            shutil.rmtree(folder)
        self.path.unlink(missing_ok=True)
