"""`synthct convert`."""

from pathlib import Path

import synthct
from synthct.cli.options import WRITING, Output, Writing
from synthct.cli.output import show, show_lines


def convert(
    image: Path, /, *, output: Output, series: str | None = None, common: Writing = WRITING
) -> None:
    """Write a DICOM series or an image file as NIfTI, MHA or NRRD.

    Args:
        image: A DICOM folder, or a NIfTI, MHA or NRRD file.
        output: The file to write: .nii, .nii.gz, .mha or .nrrd.
        series: The series or channel to read, as `synthct inspect` lists them.
    """
    result = common.run(synthct.convert, locals())
    lines = (*result.notes, f"Wrote {result.output}: {result.geometry}")
    show(result, lambda _: show_lines(*lines), json=common.json)
