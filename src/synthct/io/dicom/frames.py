"""The attributes of one image plane, from a classic file or a frame of an enhanced one."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydicom import uid
from pydicom.dataset import Dataset

from synthct.io.dicom.files import (
    items,
    number,
    raw_bytes,
    raw_element,
    required_numbers,
    text,
    value,
)

# The functional groups of an enhanced file that hold what a classic file has at its top level.
_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "MREchoSequence",
    "MRDiffusionSequence",
    "CardiacSynchronizationSequence",
    "MRTimingAndRelatedParametersSequence",
    "MRImageFrameTypeSequence",
    "CTImageFrameTypeSequence",
    "CTXRayDetailsSequence",
)
_PLAIN_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)


class Contrast(NamedTuple):
    """The attributes that distinguish frames at one position, in the order they are tried."""

    image_type: str
    echo: float | None
    component: str
    time: float | None
    acquisition: float | None
    stack: str


@dataclass(frozen=True, slots=True)
class ImageFile:
    """How a file stores its pixels.

    Attributes:
        plain_span: The offset and length of uncompressed little-endian pixels; else None.
        padding: The lowest and highest stored value that means "outside the field of view".
    """

    path: Path
    sop_class_uid: str
    sop_uid: str
    frame_count: int
    shape: tuple[int, int]
    bits_allocated: int
    bits_stored: int
    signed: bool
    plain_span: tuple[int, int] | None
    padding: tuple[int, int] | None
    lossy: bool


@dataclass(frozen=True, slots=True)
class Frame:
    """One plane.

    Attributes:
        index: The frame's index in its file.
        cosines: The direction cosines along a row, then down a column.
        pixel_spacing_mm: The distance between rows, then between columns.
        rescale: The slope and intercept, if the header has both.
        order: The b-value, repetition time, trigger time and instance number; 0 where absent.
    """

    file: ImageFile
    index: int
    position_mm: tuple[float, ...]
    cosines: tuple[float, ...]
    pixel_spacing_mm: tuple[float, ...]
    thickness_mm: float | None
    rescale: tuple[float, float] | None
    contrast: Contrast
    order: tuple[float, ...] = ()


def read_frames(dataset: Dataset, path: Path) -> list[Frame]:
    """Return the frames of an image file, or raise ValueError if its header is malformed."""
    file = _image_file(dataset, path)
    views = frame_views(dataset)
    if len(views) != file.frame_count:
        raise ValueError(f"it has {file.frame_count} frames, but positions for {len(views)}")
    return [_frame(view, file, index) for index, view in enumerate(views)]


def first_frame(dataset: Dataset, path: Path) -> Frame:
    """Return the plane that the top level of a header describes, as in an RTDOSE."""
    return _frame(dataset, _image_file(dataset, path), 0)


def frame_views(dataset: Dataset) -> list[Dataset]:
    """Return a flat dataset per frame. Per-frame values override shared and top-level ones."""
    per_frame = items(dataset, "PerFrameFunctionalGroupsSequence")
    if not per_frame:
        return [dataset]
    common = dict(dataset.items())
    for shared in items(dataset, "SharedFunctionalGroupsSequence"):
        common |= _group_attributes(shared)
    return [Dataset(common | _group_attributes(groups)) for groups in per_frame]


def echo_time_ms(view: Dataset) -> float | None:
    """Return the echo time of a classic or an enhanced frame."""
    return _binary_number(view, "EffectiveEchoTime") or number(view, "EchoTime")


def _group_attributes(groups: Dataset) -> dict:  # type: ignore[type-arg]
    found = [item for name in _GROUPS for item in items(groups, name)]
    return {tag: element for item in found for tag, element in item.items()}


def _binary_number(view: Dataset, keyword: str) -> float | None:
    found = value(view, keyword) if raw_bytes(view, keyword) != b"" else None
    return found if isinstance(found, int | float) else None


def _frame(view: Dataset, file: ImageFile, index: int) -> Frame:
    slope, intercept = number(view, "RescaleSlope"), number(view, "RescaleIntercept")
    if slope == 0 or (slope is None and text(view, "RescaleSlope")):
        raise ValueError(f"its RescaleSlope is '{text(view, 'RescaleSlope')}'")
    contrast = Contrast(
        image_type=text(view, "FrameType") or text(view, "ImageType"),
        echo=echo_time_ms(view) or number(view, "EchoNumbers"),
        component=text(view, "ComplexImageComponent"),
        time=_binary_number(view, "TemporalPositionIndex")
        or number(view, "TemporalPositionIdentifier"),
        acquisition=number(view, "AcquisitionNumber"),
        stack=text(view, "StackID"),
    )
    trigger_ms = _binary_number(view, "NominalCardiacTriggerDelayTime")
    return Frame(
        file,
        index,
        position_mm=required_numbers(view, "ImagePositionPatient", 3),
        cosines=required_numbers(view, "ImageOrientationPatient", 6),
        pixel_spacing_mm=required_numbers(view, "PixelSpacing", 2),
        thickness_mm=number(view, "SliceThickness"),
        rescale=None if slope is None or intercept is None else (slope, intercept),
        contrast=contrast,
        order=(
            _binary_number(view, "DiffusionBValue") or 0,
            number(view, "RepetitionTime") or 0,
            trigger_ms or number(view, "TriggerTime") or 0,
            number(view, "InstanceNumber") or 0,
        ),
    )


def _short(dataset: Dataset, keyword: str) -> int:
    """Return a required 16-bit attribute, as unsigned."""
    element = raw_element(dataset, keyword)
    if element and element.value and element.length == 2:
        return int.from_bytes(element.value, "little" if element.is_little_endian else "big")
    found = value(dataset, keyword)
    if not isinstance(found, int):
        raise ValueError(f"it has no {keyword}")
    return found % 2**16


def _padding(dataset: Dataset, *, signed: bool) -> tuple[int, int] | None:
    """Return the padding range. Writers often get its sign wrong, so only its bits are used."""
    keywords = ("PixelPaddingValue", "PixelPaddingRangeLimit")
    ends = [_short(dataset, keyword) for keyword in keywords if raw_bytes(dataset, keyword)]
    ends = [bits - 2**16 if signed and bits >= 2**15 else bits for bits in ends]
    return (min(ends), max(ends)) if ends else None


def _image_file(dataset: Dataset, path: Path) -> ImageFile:
    if "PixelData" not in dataset:
        raise ValueError("it has no pixels, as when it is cut short")
    count = int(number(dataset, "NumberOfFrames") or 1)
    rows, columns = _short(dataset, "Rows"), _short(dataset, "Columns")
    if min(count, rows, columns) < 1:
        raise ValueError(f"it states {count} x {rows} x {columns} pixels")
    allocated, stored = _short(dataset, "BitsAllocated"), _short(dataset, "BitsStored")
    has_high_bit = raw_bytes(dataset, "HighBit")
    if stored < allocated and has_high_bit and _short(dataset, "HighBit") >= stored:
        raise ValueError(f"its HighBit lies above its {stored} stored bits")
    pixels = raw_element(dataset, "PixelData")
    plain = text(dataset.file_meta, "TransferSyntaxUID") in _PLAIN_SYNTAXES
    signed = _short(dataset, "PixelRepresentation") == 1
    return ImageFile(
        path,
        sop_class_uid=text(dataset, "SOPClassUID"),
        sop_uid=text(dataset, "SOPInstanceUID"),
        frame_count=count,
        shape=(rows, columns),
        bits_allocated=allocated,
        bits_stored=stored,
        signed=signed,
        plain_span=(pixels.value_tell, pixels.length) if pixels and plain else None,
        padding=_padding(dataset, signed=signed),
        lossy=text(dataset, "LossyImageCompression") == "01",
    )
