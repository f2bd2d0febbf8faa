"""Write any supported image as NIfTI, MHA or NRRD."""

import os
from dataclasses import dataclass
from pathlib import Path

from synthct.core.arguments import checked_arguments
from synthct.core.errors import InputError
from synthct.core.progress import Progress, silent
from synthct.io.formats.image_file import require_written_format, write_image_file
from synthct.io.geometry_summary import Geometry
from synthct.io.images import ImageSource, read_scan
from synthct.io.provenance import UNKNOWN_PROVENANCE
from synthct.workflows.outputs import Outputs, Place


@dataclass(frozen=True)
class Conversion:
    """The result of `convert`. `notes` lists anything repaired or left out while reading."""

    output: Path
    geometry: Geometry
    notes: tuple[str, ...]


@checked_arguments
def convert(
    image: ImageSource,
    output: str | os.PathLike[str],
    *,
    series: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Conversion:
    """Write an image in the format that the suffix of `output` names, keeping its geometry.

    No patient identity is written. A synthetic CT stays marked as one.

    Args:
        image: Anything that `synthct.read_scan` reads.
        output: A `.nii`, `.nii.gz`, `.mha` or `.nrrd` file.
        series: Which DICOM series or channel to take, as `inspect` lists them.
        overwrite: Whether `output` may be replaced.

    Example:
        >>> synthct.convert("CT", "converted.nii.gz").output.name
        'converted.nii.gz'
    """
    output, outputs = Path(output), Outputs(overwrite=overwrite, inputs=[image])
    require_written_format(output)
    outputs.claim(Place(output))
    scan = read_scan(image, series=series)
    if len(scan.channels) > 1:
        raise InputError(
            f"{scan.name} has the channels {', '.join(scan.channels)}, and a file holds one. "
            f"Choose one, such as with --series {next(iter(scan.channels))}."
        )
    provenance = scan.provenance or (UNKNOWN_PROVENANCE if scan.acquisition.is_synthetic else None)
    with outputs, outputs.staged(output) as partial:
        write_image_file(scan.volume, partial, provenance=provenance)
    return Conversion(output, Geometry.of(scan.grid), scan.notes)
