"""MetaImage: `.mha`, and `.mhd` with its voxels in a second file. Coordinates are LPS."""

import math
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from synthct.core.grid import Floats, Grid
from synthct.core.provenance import Provenance
from synthct.core.volume import Array, Volume
from synthct.io.formats import voxels
from synthct.io.provenance import PROVENANCE_KEY, parse_provenance, provenance_text

_TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}
_SYNONYMS = {
    "Position": "Offset",
    "Origin": "Offset",
    "Rotation": "TransformMatrix",
    "Orientation": "TransformMatrix",
    "ElementByteOrderMSB": "BinaryDataByteOrderMSB",
}
_DEFAULT_ORIENTATIONS = (None, "RAI", "???")
_MOST_HEADER_BYTES = 2**20


def read_header(path: Path) -> voxels.Header:
    """Read the header, or raise ValueError with the cause."""
    with path.open("rb") as file:
        fields = _read_fields(file)
        end = file.tell()

    def is_set(key: str, default: str = "False") -> bool:
        return fields.get(key, default).startswith(("T", "t", "1"))

    sizes = [int(word) for word in fields.get("DimSize", "").split()]
    shape = voxels.volume_shape(sizes)
    if fields.get("ElementNumberOfChannels", "1") != "1":
        raise ValueError("it holds several values in each voxel")
    if fields.get("ElementType") not in _TYPES or not is_set("BinaryData", "True"):
        raise ValueError(f"its voxels are text or of the type {fields.get('ElementType')}")
    order = ">" if is_set("BinaryDataByteOrderMSB") else "<"
    dtype = np.dtype(order + _TYPES[fields["ElementType"]])
    local = fields["ElementDataFile"].upper() == "LOCAL"
    data_file = path if local else path.parent / fields["ElementDataFile"]
    start = int(fields.get("HeaderSize", 0)) or (end if local else 0)
    if start == -1:  # The voxels are the last bytes of the file.
        start = max(data_file.stat().st_size - math.prod(shape) * dtype.itemsize, 0)
    return voxels.Header(
        shape,
        _affine(fields, axes=len(sizes)),
        dtype,
        data_file,
        start=start,
        compressed=is_set("CompressedData"),
        provenance=parse_provenance(fields[PROVENANCE_KEY]) if PROVENANCE_KEY in fields else None,
    )


def write(volume: Volume, path: Path, provenance: Provenance | None, comment: str) -> None:
    """Write an uncompressed `.mha`."""
    fields = {PROVENANCE_KEY: provenance_text(provenance)} if provenance else {}
    _write(volume.array, volume.grid, path, fields | ({"Comment": comment} if comment else {}))


def write_vectors(vectors: Array, grid: Grid, path: Path) -> None:
    """Write an `.mha` with an (x, y, z) vector per voxel, like an ITK displacement field."""
    _write(vectors, grid, path, {"ElementNumberOfChannels": "3"})


def _write(array: Array, grid: Grid, path: Path, other_fields: dict[str, str]) -> None:
    spacing = grid.spacing_mm[::-1]
    fields = {
        "ObjectType": "Image",
        "NDims": "3",
        "BinaryData": "True",
        "BinaryDataByteOrderMSB": "False",
        "CompressedData": "False",
        "TransformMatrix": _words(voxels.file_order_steps(grid) / spacing[:, None]),
        "Offset": _words(grid.origin_mm),
        "ElementSpacing": _words(spacing),
        "DimSize": _words(grid.shape[::-1]),
        **other_fields,
        "ElementType": next(n for n, code in _TYPES.items() if code == array.dtype.str[1:]),
        "ElementDataFile": "LOCAL",
    }
    with path.open("wb") as file:
        file.write("".join(f"{key} = {value}\n" for key, value in fields.items()).encode())
        voxels.write_voxels(file, array)


def _read_fields(file: BinaryIO) -> dict[str, str]:
    fields: dict[str, str] = {}
    while "ElementDataFile" not in fields:
        line = file.readline(_MOST_HEADER_BYTES)
        if not line or file.tell() > _MOST_HEADER_BYTES:
            raise ValueError("it has no complete MetaImage header")
        key, _, value = map(str.strip, line.decode("utf-8-sig", "replace").partition("="))
        fields[_SYNONYMS.get(key, key)] = value
    return fields


def _affine(fields: dict[str, str], *, axes: int) -> Floats:
    def numbers(key: str, default: ArrayLike) -> Floats:
        words = fields[key].split() if key in fields else np.ravel(default)
        if len(words) != np.size(default):
            raise ValueError(f"its {key} has {len(words)} numbers, not {np.size(default)}")
        return np.array(words, dtype=float).reshape(np.shape(default))

    if not fields.keys() & {"ElementSpacing", "ElementSize"}:
        raise ValueError("it states no voxel size (ElementSpacing)")
    if (
        "TransformMatrix" not in fields
        and fields.get("AnatomicalOrientation") not in _DEFAULT_ORIENTATIONS
    ):
        raise ValueError("it has an AnatomicalOrientation, which programs ignore, but no matrix")
    spacing = numbers("ElementSpacing", numbers("ElementSize", np.ones(axes)))
    directions = numbers("TransformMatrix", np.eye(axes))
    origin = numbers("Offset", np.zeros(axes))
    return voxels.affine_from_steps(directions[:3, :3] * spacing[:3, None], origin[:3])


def _words(values: ArrayLike) -> str:
    return " ".join(map(str, np.ravel(values).tolist()))
