"""Read and write dose, as RTDOSE or as an image file."""

import os
from pathlib import Path
from typing import TypeAlias

from synthct.core.dose import Dose
from synthct.io.images import (
    ImageSource,
    has_image_suffix,
    read_scan,
    require_free_image_file,
    write_image,
)
from synthct.storage.safe_write import require_free_file

DoseSource: TypeAlias = Dose | ImageSource


def read_dose(source: DoseSource) -> Dose:
    """Read an RTDOSE file, a folder that holds one, or any image whose values are Gy."""
    if isinstance(source, Dose):
        return source
    if not isinstance(source, str | os.PathLike):
        return Dose(read_scan(source).volume)
    if has_image_suffix(source):
        scan = read_scan(source)
        return Dose(scan.volume, name=scan.name, notes=scan.notes)

    from synthct.io.rt.dose_dicom import read_rtdose

    return read_rtdose(Path(source))


def require_free_dose_file(path: Path, *, overwrite: bool) -> None:
    """Refuse a name that `write_dose` cannot write. Call it before long work."""
    check = require_free_image_file if has_image_suffix(path) else require_free_file
    check(path, overwrite=overwrite)


def write_dose(dose: Dose, path: Path, *, overwrite: bool, comment: str = "") -> None:
    """Write NIfTI, MHA or NRRD if the name says so, and RTDOSE otherwise.

    Args:
        comment: Up to 64 ASCII characters for the header.
    """
    if has_image_suffix(path):
        write_image(dose.volume, path, overwrite=overwrite, comment=comment)
    else:
        from synthct.io.rt.dose_dicom import write_rtdose

        write_rtdose(dose, path, overwrite=overwrite, comment=comment)
