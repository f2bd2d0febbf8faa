"""Write any supported image as NIfTI, MHA or NRRD."""

import os
from dataclasses import dataclass
from pathlib import Path

from synthct.core.errors import InputError
from synthct.io.geometry_summary import Geometry
from synthct.io.images import ImageSource, read_scan, require_free_image_file, write_image
from synthct.io.provenance import UNKNOWN_PROVENANCE
from synthct.storage.paths import require_no_input_in


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote.

    Attributes:
        notes: What reading the image repaired or left out.
    """

    output: Path
    geometry: Geometry
    notes: tuple[str, ...]


def convert(
    image: ImageSource,
    output: str | os.PathLike[str],
    *,
    series: str | None = None,
    overwrite: bool = False,
) -> Conversion:
    """Write an image in the format that `output`'s suffix names, with every voxel in its place.

    No patient identity is written. A synthetic CT stays marked as one.

    Args:
        image: Anything that `synthct.read_scan` reads.
        output: A `.nii`, `.nii.gz`, `.mha` or `.nrrd` file.
        series: Which DICOM series or channel to take, as `inspect` lists them.
        overwrite: Whether `output` may be replaced.
    """
    output = Path(output)
    require_no_input_in(output, [image])
    require_free_image_file(output, overwrite=overwrite)
    scan = read_scan(image, series=series)
    if len(scan.channels) > 1:
        raise InputError(
            f"{scan.name} has the channels {', '.join(scan.channels)}, and a file holds one. "
            f"Choose one, such as with --series {next(iter(scan.channels))}."
        )
    provenance = scan.provenance or (UNKNOWN_PROVENANCE if scan.acquisition.is_synthetic else None)
    write_image(scan.volume, output, overwrite=overwrite, provenance=provenance)
    return Conversion(output, Geometry.of(scan.grid), scan.notes)
