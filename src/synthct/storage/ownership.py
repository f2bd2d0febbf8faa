"""Proof that synthct wrote an output, and that nobody has changed it since.

Each output has a record in the hidden folder `.synthct` beside it, with a checksum of each of its
files. The record holds no names. An output without a record, such as one from release 0.1.0, can
only be recognised by its content.
"""

import contextlib
import gzip
import json
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from synthct.storage.paths import RECORDS_FOLDER, is_disposable
from synthct.storage.staging import replacing
from synthct.storage.versions import read_versioned_json

OUTPUT_RECORD_FORMAT = 1
_HEADER_BYTES = 4096
_CHUNK_BYTES = 2**20


def files_of(output: Path) -> Iterator[tuple[str, Path]]:
    """Yield the relative name and the path of each file. A single-file output has the name ""."""
    if output.is_file():
        yield "", output
    for parent, folders, names in os.walk(output):
        folders[:] = sorted(name for name in folders if not is_disposable(name))
        links = [name for name in folders if Path(parent, name).is_symlink()]
        paths = [Path(parent, name) for name in sorted(names + links) if not is_disposable(name)]
        if not (paths or folders or Path(parent) == output):
            paths = [Path(parent)]  # An empty folder counts as a file.
        yield from ((path.relative_to(output).as_posix(), path) for path in paths)


def checksum(name: str, file: Path) -> str:
    """Return a checksum of a file's name and content. It detects edits, not forgery."""
    from isal.isal_zlib import crc32

    if not file.is_file():
        return ""
    value = crc32(os.fsencode(name))
    with file.open("rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            value = crc32(chunk, value)
        return f"{stream.tell():x}-{value:08x}"


def read_record(output: Path) -> set[str] | None:
    """Return the checksums of what synthct wrote at this place, or None if there is no record."""
    if not (path := _record_path(output)).is_file():
        return None
    return set(read_versioned_json(path, newest=OUTPUT_RECORD_FORMAT).get("checksums", ()))


def write_record(output: Path, *, staged: Path) -> None:
    """Record both the present and the staged files, as a killed process may leave either."""
    checksums = sorted({checksum(*file) for root in (output, staged) for file in files_of(root)})
    with replacing(_record_path(output)) as partial:
        record = {"format_version": OUTPUT_RECORD_FORMAT, "checksums": checksums}
        partial.write_text(json.dumps(record), encoding="ascii")


def is_marked(file: Path, marks: Sequence[str] = ("synthct",)) -> bool:
    """Say whether a file's header holds all of `marks`. Our sCTs and DICOM files name synthct."""
    opened = gzip.open if file.suffix.lower() == ".gz" else open
    with contextlib.suppress(OSError, EOFError, zlib.error), opened(file, "rb") as stream:
        header = stream.read(_HEADER_BYTES).lower()
        return all(mark.lower().encode() in header for mark in marks)
    return False


def _record_path(output: Path) -> Path:
    return output.parent / RECORDS_FOLDER / f"{zlib.crc32(os.fsencode(output.name)):08x}.json"
