"""Read and write any of the formats, chosen by the file's suffix."""

import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import numpy as np

from synthct.core.errors import InputError
from synthct.core.grid import Floats, Grid
from synthct.core.limits import require_size_within_limits
from synthct.core.provenance import Provenance
from synthct.core.scan import SOLE_CHANNEL, Acquisition, Scan
from synthct.core.volume import Volume
from synthct.io.formats.voxels import Header, read_voxels

_MODULES = {
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".mha": "metaimage",
    ".mhd": "metaimage",
    ".nrrd": "nrrd",
    ".nhdr": "nrrd",
}
WRITTEN_SUFFIXES = (".nii.gz", ".nii", ".mha", ".nrrd")
# Limits on the cosine of the angle between axes: float32 rounding, and the most that is repaired.
_ROUNDING_SKEW, _REPAIRABLE_SKEW = 1e-6, 1e-3


def image_suffix(path: Path) -> str:
    """Return the suffix that names an image format, in lower case; empty if there is none."""
    return next((suffix for suffix in _MODULES if path.name.lower().endswith(suffix)), "")


def read_image_header(path: Path) -> tuple[Header, Grid, tuple[str, ...]]:
    """Return a file's header, its checked grid and notes on what was repaired."""
    with _refusing(path):
        header = _format(path).read_header(path)
        grid, notes = squared_grid(header.shape, header.affine)
    require_size_within_limits(header.shape, name=path)
    return header, grid, header.notes + notes


def read_image_file(path: Path) -> Scan:
    """Read a file, with its voxels in the order and type in which they are stored."""
    header, grid, notes = read_image_header(path)
    with _refusing(path):
        volume = Volume(read_voxels(header), grid)
    acquisition = Acquisition("CT", is_synthetic=True) if header.provenance else Acquisition()
    channels, provenance = {SOLE_CHANNEL: volume}, header.provenance
    return Scan(channels, acquisition, name=str(path), notes=notes, provenance=provenance)


def require_written_format(path: Path) -> None:
    """Refuse a name whose suffix is not that of a format that can be written."""
    if image_suffix(path) not in WRITTEN_SUFFIXES:
        raise InputError(
            f"{path} does not name a format that synthct writes. "
            f"End the name with one of {', '.join(WRITTEN_SUFFIXES)}."
        )


def write_image_file(
    volume: Volume, path: Path, *, provenance: Provenance | None = None, comment: str = ""
) -> None:
    """Write NIfTI, MHA or NRRD, keeping the voxels' type. A mask is written as 0 and 1.

    A `provenance` marks the file as a synthetic CT. Any other file may have a `comment` in its
    header, which is one line of up to 80 ASCII characters.
    """
    if volume.array.dtype == np.bool_:
        volume = volume.with_array(volume.array.view(np.uint8))
    elif volume.array.dtype == np.float16:
        volume = volume.with_array(volume.array.astype(np.float32))
    path.parent.mkdir(parents=True, exist_ok=True)
    _format(path).write(volume, path, provenance, comment)


def squared_grid(shape: tuple[int, ...], affine: Floats) -> tuple[Grid, tuple[str, ...]]:
    """Return the grid with its axes at right angles, and a note if that took a repair."""
    grid = Grid(shape, affine)
    skew = np.abs(grid.directions.T @ grid.directions - np.eye(3)).max()
    if skew <= _ROUNDING_SKEW:
        return grid, ()
    if skew > _REPAIRABLE_SKEW:
        angle = np.degrees(np.arcsin(min(skew, 1)))
        raise InputError(
            f"Its axes are sheared by {angle:.2g} degrees, as by a tilted gantry. "
            "Pass the DICOM series, or resample it onto axes at right angles."
        )
    left, _, right = np.linalg.svd(grid.directions)
    squared = Grid.from_axes(
        shape, spacing_mm=grid.spacing_mm, origin_mm=grid.origin_mm, directions=left @ right
    )
    return squared, (f"Set its axes at right angles; they were skewed by {skew:.1g}.",)


def _format(path: Path) -> ModuleType:
    return importlib.import_module(f"{__package__}.{_MODULES[image_suffix(path)]}")


@contextlib.contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # Any resulting NaN or infinity is refused later.
            yield
    except (MemoryError, ImportError):
        raise
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:  # Header parsers raise errors of every kind on damaged files.
        cause = f"its header lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{path} cannot be read: {cause.rstrip('.')}. Export it again as one 3D volume."
        ) from error
