"""Where a prediction goes, and in which format."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from synthct.core.provenance import Provenance
from synthct.core.scan import Scan
from synthct.core.volume import Volume
from synthct.io.dicom.equipment import Equipment
from synthct.io.file_lists import input_files
from synthct.io.formats.image_file import image_suffix
from synthct.io.images import has_image_suffix, require_free_image_file, write_image

_DEFAULT_SUFFIX = ".mha"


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

    def require_writable(self, scan: Scan) -> None:
        """Refuse, before long work, what `write` would refuse after it."""
        if self.is_dicom:
            from synthct.io.dicom.ct_series import require_dicom_facts, require_free_series_folder

            require_dicom_facts(scan)
            require_free_series_folder(self.path, overwrite=self.overwrite)
        else:
            require_free_image_file(self.path, overwrite=self.overwrite)

    def write(self, ct: Volume, *, scan: Scan, provenance: Provenance) -> None:
        """Write whole CT numbers."""
        if self.is_dicom:
            from synthct.io.dicom.ct_series import write_ct_series

            write_ct_series(
                ct,
                self.path,
                source=scan,
                provenance=provenance,
                equipment=self.equipment,
                overwrite=self.overwrite,
            )
        else:
            whole = np.rint(ct.array, out=np.empty(ct.grid.shape, np.int16), casting="unsafe")
            write_image(
                ct.with_array(whole), self.path, overwrite=self.overwrite, provenance=provenance
            )

    def withdraw(self) -> None:
        """Remove the result that was to be replaced, so that it is not taken for the new one."""
        if self.overwrite and self.path.is_dir():
            shutil.rmtree(self.path)
        elif self.overwrite:
            self.path.unlink(missing_ok=True)
