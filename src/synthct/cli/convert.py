"""`synthct convert`."""

from pathlib import Path

from synthct.cli.output import Json, Output, Overwrite, show, show_lines


def convert(
    image: Path,
    /,
    *,
    output: Output,
    series: str | None = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write a DICOM series or an image file as NIfTI, MHA or NRRD.

    Args:
        image: A DICOM folder, or a NIfTI, MHA or NRRD file.
        output: The file to write: .nii, .nii.gz, .mha or .nrrd.
        series: Which series or channel to take, as `synthct inspect` lists them.
    """
    from synthct.workflows.convert import convert

    result = convert(image, output, series=series, overwrite=overwrite)
    show(
        result,
        lambda done: show_lines(*done.notes, f"Wrote {done.output}: {done.geometry}"),
        json=json,
    )
