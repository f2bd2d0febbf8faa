"""`synthct convert`."""

from pathlib import Path

import synthct
from synthct.cli.options import WRITING, Output, Writing
from synthct.cli.output import show, show_lines


def convert(
    image: Path,
    /,
    *,
    output: Output,
    series: str | None = None,
    common: Writing = WRITING,
) -> None:
    """Write a DICOM series or an image file as NIfTI, MHA or NRRD.

    Args:
        image: A DICOM folder, or a NIfTI, MHA or NRRD file.
        output: The file to write: .nii, .nii.gz, .mha or .nrrd.
        series: Which series or channel to take, as `synthct inspect` lists them.
    """
    result = common.run(synthct.convert, locals())
    show(
        result,
        lambda done: show_lines(*done.notes, f"Wrote {done.output}: {done.geometry}"),
        json=common.json,
    )
