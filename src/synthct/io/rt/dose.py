"""Read and write dose, as RTDOSE or as an image file."""

import os
from pathlib import Path
from typing import TypeAlias

from synthct.core.dose import Dose
from synthct.io.formats.image_file import write_image_file
from synthct.io.images import ImageSource, has_image_suffix, read_scan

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


def write_dose(dose: Dose, path: Path, *, comment: str = "") -> None:
    """Write NIfTI, MHA or NRRD if the name says so, and RTDOSE otherwise.

    Args:
        comment: Up to 64 ASCII characters for the header.
    """
    if has_image_suffix(path):
        write_image_file(dose.volume, path, comment=comment)
    else:
        from synthct.io.rt.dose_dicom import write_rtdose

        write_rtdose(dose, path, comment=comment)
