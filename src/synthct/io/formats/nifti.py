"""NIfTI-1 and NIfTI-2. Coordinates in the file are RAS."""

import gzip
from pathlib import Path
from typing import Any, BinaryIO, cast

import nibabel
import numpy as np
from isal import igzip

from synthct.core.grid import Floats, Grid
from synthct.core.provenance import Provenance
from synthct.core.volume import Volume
from synthct.io.formats import voxels
from synthct.io.provenance import PROVENANCE_KEY, provenance_after_key, provenance_text

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_METRES, _MICRONS = 1, 3
_MOST_HEADER_BYTES = 2**16
_SAME_FORM_MM = 0.1


def read_header(path: Path) -> voxels.Header:
    """Read the header, or raise ValueError with the cause."""
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    with gzip.open(path) if compressed else path.open("rb") as stream:
        block = stream.read(_MOST_HEADER_BYTES)
    kinds: tuple[Any, ...] = (nibabel.Nifti1Header, nibabel.Nifti2Header)
    kind = next((kind for kind in kinds if kind.may_contain_header(block)), None)
    if kind is None:
        raise ValueError("it has no complete NIfTI header")
    # nibabel's checks would repair a zero voxel size, or a bad code, by guessing.
    header = kind(block[: kind.sizeof_hdr], check=False)
    shape = voxels.volume_shape(header.get_data_shape())
    if header.get_data_dtype().kind not in "iuf":
        raise ValueError("its voxels are colours or complex numbers")
    affine, notes = _affine(header, shape)
    slope, intercept = header.get_slope_inter()
    skip = max(header.get_data_offset(), kind.single_vox_offset)
    return voxels.Header(
        shape,
        affine,
        header.get_data_dtype(),
        path,
        skip=skip,
        compressed=compressed,
        slope=slope or 1.0,
        intercept=intercept or 0.0,
        provenance=provenance_after_key(block[:skip].decode("latin-1")),
        notes=notes,
    )


def write(volume: Volume, path: Path, provenance: Provenance | None, comment: str) -> None:
    """Write NIfTI-1 with equal qform and sform, and the provenance as a comment extension."""
    header = nibabel.Nifti1Header(endianness="<")
    header.set_data_shape(volume.grid.shape[::-1])
    header.set_data_dtype(volume.array.dtype)
    header.set_xyzt_units("mm")
    affine = _RAS_TO_LPS @ voxels.swap_index_order(volume.grid.affine)
    header.set_qform(affine, code="scanner")
    header.set_sform(affine, code="scanner")
    header["descrip"] = comment.encode()
    if provenance:
        header["descrip"] = f"sCT, research use; verdict {provenance.verdict}".encode()
        record = f"{PROVENANCE_KEY} {provenance_text(provenance)}"
        header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", record.encode()))
    with path.open("wb") as file:
        # The gzip header gets no file name, which could be a patient's.
        zipped = path.suffix.lower() == ".gz"
        with igzip.IGzipFile("", "wb", 1, file, mtime=0) if zipped else file as stream:
            header.write_to(stream)
            voxels.write_voxels(cast(BinaryIO, stream), volume.array)


def _affine(header: Any, shape: tuple[int, ...]) -> tuple[Floats, tuple[str, ...]]:
    """Choose between the two geometries that a NIfTI header can hold."""
    if header["pixdim"][0] not in (-1, 1):  # The standard reads 0 as 1.
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    getters = {"sform_code": header.get_sform, "qform_code": header.get_qform}
    unit_mm = {_METRES: 1e3, _MICRONS: 1e-3}.get(int(header["xyzt_units"]) % 8, 1.0)
    to_lps_mm = np.diag([unit_mm, unit_mm, unit_mm, 1.0]) @ _RAS_TO_LPS
    forms = [
        voxels.swap_index_order(to_lps_mm @ get())
        for code, get in getters.items()
        if header[code] > 0
    ]
    if not forms:
        raise ValueError("its qform and sform codes are both 0, so left and right are unknown")
    if np.linalg.det(forms[0]) * np.linalg.det(forms[-1]) < 0:
        raise ValueError("its qform and sform differ in handedness, so left and right are unknown")
    notes = [] if unit_mm == 1 else [f"Converted its unit of length ({unit_mm:g} mm) to mm."]
    apart_mm = np.abs(Grid(shape, forms[0]).corners_mm() - Grid(shape, forms[-1]).corners_mm())
    if apart_mm.max() > _SAME_FORM_MM:
        notes.append(f"Used its sform; its qform differs by up to {apart_mm.max():.1f} mm.")
    return forms[0], tuple(notes)
