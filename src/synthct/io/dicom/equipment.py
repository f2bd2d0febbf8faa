"""How a site wants its synthetic CTs labelled and encoded."""

from typing import Annotated

from pydantic import AfterValidator, Field

from synthct.core.settings import Settings


def _plain(text: str) -> str:
    """Allow only printable ASCII without the backslash, which every DICOM character set holds."""
    if not (text.isascii() and text.isprintable()) or "\\" in text:
        raise ValueError(f"{text!r} may hold only ASCII characters, and no backslash.")
    return text


_Name = Annotated[str, Field(min_length=1, max_length=64), AfterValidator(_plain)]


class Equipment(Settings):
    """The equipment attributes and the encoding of an sCT's DICOM files.

    A planning system may pick its HU-to-density table by these names, so they never come from
    the scanner and do not change between versions.

    Attributes:
        kvp: Overrides the tube voltage of the model's training CTs.
        synthetic_data_attribute: Whether to write (0008,001C), which old receivers do not know.
        implicit_vr: Write implicit rather than explicit VR little endian.
        slice_spacing_mm: The default is the scan's own spacing, but at least 1 mm if not axial.
        square_matrix: Pad slices with air to make them square. The default pads non-axial scans.
    """

    manufacturer: _Name = "synthct"
    model_name: _Name = "synthct"
    station_name: Annotated[str, Field(max_length=16), AfterValidator(_plain)] = "SYNTHCT"
    serial_number: _Name = "1"
    kvp: Annotated[float, Field(gt=0)] | None = None
    synthetic_data_attribute: bool = True
    implicit_vr: bool = False
    slice_spacing_mm: Annotated[float, Field(ge=0.1, le=10)] | None = None
    square_matrix: bool | None = None
