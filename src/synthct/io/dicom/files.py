"""Open any DICOM file, and read its values even if some are malformed."""

import contextlib
import functools
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from synthct.core.errors import InputError

UNDEFINED_LENGTH = 0xFFFFFFFF
_DEFERRED_BYTES = 4096
_SNIFFED_BYTES = 1024
_LARGEST_NUMBER = 1e10  # No scanner writes a larger one, and arithmetic on it could overflow.
# Without a preamble, a file starts with its file meta or with group 0008, in either byte order,
# and a UID soon follows.
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")
_SYNTAXES: dict[Any, uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_tag = functools.cache(Tag)


class NotDicomError(InputError):
    """The file is not DICOM at all, as opposed to damaged DICOM."""


class _BoundedFile(io.BufferedReader):
    """Limits each read to the file's size, since a damaged length could allocate 4 GB."""

    def __init__(self, path: Path) -> None:
        self.size = path.stat().st_size
        super().__init__(io.FileIO(str(path)))

    def read(self, size: int | None = -1, /) -> bytes:
        return io.BufferedReader.read(self, self.size if size and size > self.size else size)


def open_dicom(path: Path, *, pixels: bool = True) -> Dataset:
    """Read a DICOM file, with or without preamble and file meta, in any character set.

    Without `pixels`, long values such as the pixel data are read only when they are used. A file
    that is missing, not DICOM, damaged or truncated raises InputError.
    """
    with refusing_damage(path), _BoundedFile(path) as file:
        start = file.read(_SNIFFED_BYTES)
        declared = start[128:132] == b"DICM"
        if not start and path.suffix.lower() == ".dcm":
            raise ValueError("it is empty")
        if not declared and not (start[:2] in _FIRST_GROUPS and b"1.2." in start):
            raise _not_dicom(path)
        file.seek(0)
        dataset = pydicom.dcmread(file, force=True, defer_size=None if pixels else _DEFERRED_BYTES)
        if not text(dataset, "SOPClassUID") and "DirectoryRecordSequence" not in dataset:
            if not declared and not dataset.file_meta:
                raise _not_dicom(path)
            raise ValueError("it has no SOP Class UID, as when it is cut short")
        syntax = text(dataset.file_meta, "TransferSyntaxUID")
        # Some files declare explicit VR but are implicit.
        if syntax in ("", uid.ExplicitVRLittleEndian):
            actual = _SYNTAXES[dataset.original_encoding]
            if actual != syntax:
                dataset.file_meta.TransferSyntaxUID = actual
        if syntax != uid.DeflatedExplicitVRLittleEndian:
            _require_whole(dataset, file.size)
    return dataset


def series_uid_despite_damage(path: Path) -> str:
    """Return the series UID of a damaged file, or "" if the header is not readable that far."""
    with contextlib.suppress(InputError), refusing_damage(path), _BoundedFile(path) as file:
        header = pydicom.dcmread(file, force=True, stop_before_pixels=True)
        if "Rows" in header:  # Rows follows the UID, so the UID is complete.
            return text(header, "SeriesInstanceUID")
    return ""


@contextlib.contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Turn whatever pydicom raises on a malformed file into an error that names the file."""
    try:
        with _quietly():
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check it.") from error
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(f"{path} is damaged: {cause}. Export it again.") from error


def value(dataset: Dataset, keyword: str) -> Any:
    """Return an attribute's value, or None if it is absent or malformed."""
    try:
        with _quietly():
            return dataset[_tag(keyword)].value
    except Exception:  # pydicom parses on first use, and raises errors of many kinds.
        return None


def text(dataset: Dataset, keyword: str) -> str:
    """Return an attribute as text, with backslashes between values; empty if it is absent."""
    raw = raw_bytes(dataset, keyword)
    if raw is not None and raw.isascii() and b"\x1b" not in raw:
        return raw.decode().strip("\0 ")  # Ten times as fast as pydicom's conversion.
    found = value(dataset, keyword)
    if isinstance(found, MultiValue | list):
        return "\\".join(map(str, found))
    return "" if found is None else str(found).strip()


def numbers(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    """Return a DS or IS attribute's numbers; empty if it is absent or one is NaN or absurd."""
    try:
        found = tuple(map(float, text(dataset, keyword).split("\\")))
    except ValueError:
        return ()
    return found if all(abs(each) < _LARGEST_NUMBER for each in found) else ()


def required_numbers(dataset: Dataset, keyword: str, count: int) -> tuple[float, ...]:
    """Return exactly `count` numbers, or raise ValueError for `refusing_damage` to report."""
    found = numbers(dataset, keyword)
    if len(found) != count:
        raise ValueError(f"its {keyword} has {len(found)} usable numbers, not {count}")
    return found


def number(dataset: Dataset, keyword: str) -> float | None:
    """Return a DS or IS attribute's first number, or None."""
    return next(iter(numbers(dataset, keyword)), None)


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """Return a sequence's items; none if it is absent or malformed."""
    found = value(dataset, keyword) if _tag(keyword) in dataset else None
    return list(found) if isinstance(found, pydicom.Sequence) else []


def raw_element(dataset: Dataset, keyword: str) -> RawDataElement | None:
    """Return an attribute as it is in the file, unless it is absent or has been converted."""
    element = dataset.get_item(_tag(keyword), keep_deferred=True)
    return element if isinstance(element, RawDataElement) else None


def raw_bytes(dataset: Dataset, keyword: str) -> bytes | None:
    """Return an attribute's bytes: empty if it is absent, None if it is deferred or converted."""
    element = dataset.get_item(_tag(keyword), keep_deferred=True)
    if element is None:
        return b""
    return element.value if isinstance(element, RawDataElement) else None


def _quietly() -> contextlib.AbstractContextManager[None]:
    """Hide pydicom's warnings of long or misspelt values, which are common in real exports."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def _not_dicom(path: Path) -> NotDicomError:
    return NotDicomError(f"{path} is not a DICOM file. Check the path.")


def _require_whole(dataset: Dataset, size: int) -> None:
    """Refuse a truncated file, of which pydicom would silently return the first part."""
    last = next(reversed(dataset.values()))  # type: ignore[call-overload]
    known_length = isinstance(last, RawDataElement) and last.length != UNDEFINED_LENGTH
    # Bytes after the pixels are junk that some archives append.
    if known_length and last.value_tell + last.length > size:
        whole_pixels = "PixelData" in dataset and last.tag != _tag("PixelData")
        if not whole_pixels:
            raise ValueError("it is cut short")
