"""What the formats share: a header that says where the voxels are, and then the voxels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from synthct.core.grid import Floats, Grid
from synthct.core.provenance import Provenance
from synthct.core.volume import Array

_CHUNK_BYTES = 2**20
_MOST_TRAILING_BYTES = 64
_ZLIB_OR_GZIP = 32 + 15
_BEST_DEFLATE_RATIO = 1032


@dataclass(frozen=True, eq=False)
class Header:
    """An image file's header, in common terms.

    Attributes:
        shape: The shape in array order, which is the reverse of the file's order.
        affine: The matrix from (slice, row, column, 1) to LPS millimetres.
        start: The offset of the raw or compressed stream in `data_file`.
        skip: The number of bytes in that stream before the first voxel.
    """

    shape: tuple[int, ...]
    affine: Floats
    dtype: np.dtype[Any]
    data_file: Path
    start: int = 0
    skip: int = 0
    compressed: bool = False
    slope: float = 1.0
    intercept: float = 0.0
    provenance: Provenance | None = None
    notes: tuple[str, ...] = ()


def volume_shape(sizes: Sequence[int]) -> tuple[int, ...]:
    """Return the array shape for a file's axis lengths, which must be those of one volume."""
    if len(sizes) < 3 or math.prod(sizes[3:]) != 1:
        raise ValueError(f"it is {len(sizes)}D ({' x '.join(map(str, sizes))}), not one 3D volume")
    return tuple(int(size) for size in sizes[2::-1])


def swap_index_order(affine: Floats) -> Floats:
    """Turn an affine for (column, row, slice), the files' order, into ours, or back."""
    return affine[:, [2, 1, 0, 3]]


def affine_from_steps(steps_mm: Floats, origin_mm: Floats) -> Floats:
    """Return our affine for a file's origin and its step vectors, one row for each axis."""
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = steps_mm.T, origin_mm
    return swap_index_order(affine)


def file_order_steps(grid: Grid) -> Floats:
    """Return the step vectors of a grid in the files' order, one row for each axis."""
    return swap_index_order(grid.affine)[:3, :3].T


def read_voxels(header: Header) -> Array:
    """Read all voxels without a second copy. Raise ValueError if there are too few or too many."""
    size = math.prod(header.shape) * header.dtype.itemsize
    with header.data_file.open("rb") as file:
        stored = file.seek(0, 2) - header.start
        if header.compressed:
            if stored * _BEST_DEFLATE_RATIO < size:
                raise ValueError(f"it is too short to hold {size:,} bytes of voxels")
            file.seek(header.start)
            content = _inflate(file, skip=header.skip, size=size)
        else:
            _require_size(stored - header.skip, size)
            file.seek(header.start + header.skip)
            content = np.fromfile(file, np.uint8, size)
    array = content.view(header.dtype).reshape(header.shape)
    if not header.dtype.isnative:
        array = array.byteswap(inplace=True).view(header.dtype.newbyteorder())
    if (header.slope, header.intercept) != (1, 0):
        array = array.astype(np.float32, copy=False)
        array *= header.slope
        array += header.intercept
    return array


def write_voxels(file: BinaryIO, array: Array) -> None:
    """Write little-endian voxels a slice at a time, so that a flipped view is never copied."""
    for plane in array:
        file.write(np.ascontiguousarray(plane, array.dtype.newbyteorder("<")).data.cast("B"))


def _require_size(found: int, size: int) -> None:
    if found < size:
        raise ValueError(f"it is cut short, with {max(found, 0):,} of {size:,} bytes of voxels")
    if found > size + _MOST_TRAILING_BYTES:
        raise ValueError(f"it holds more than the {size:,} bytes of voxels that its header states")


def _inflate(file: BinaryIO, *, skip: int, size: int) -> Array:
    content = np.empty(size, np.uint8)
    filled = -skip
    for chunk in _inflated_chunks(file):
        low, high = max(filled, 0), min(filled + len(chunk), size)
        if low < high:
            content[low:high] = np.frombuffer(chunk, np.uint8, high - low, low - filled)
        filled += len(chunk)
        if filled > size + _MOST_TRAILING_BYTES:
            break
    _require_size(filled, size)
    return content


def _inflated_chunks(file: BinaryIO) -> Iterator[bytes]:
    """Yield the content of consecutive zlib or gzip streams, checking each one's checksum."""
    from isal import isal_zlib

    pending = file.read(_CHUNK_BYTES)
    while pending.strip(b"\0\r\n"):
        stream = isal_zlib.decompressobj(_ZLIB_OR_GZIP)
        while not stream.eof:
            try:
                chunk = stream.decompress(pending, 8 * _CHUNK_BYTES)
            except isal_zlib.error as error:  # type: ignore[misc]
                raise ValueError("its compressed voxels are damaged") from error
            if not (chunk or pending or stream.eof):
                raise ValueError("it is cut short")
            yield chunk
            pending = b"" if stream.eof else stream.unconsumed_tail or file.read(_CHUNK_BYTES)
        pending = stream.unused_data + file.read(_CHUNK_BYTES)
