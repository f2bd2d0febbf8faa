"""Pictures for the planning system, as Secondary Capture images."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import uid

from synthct.core.scan import Identity
from synthct.core.volume import Array
from synthct.io.dicom.equipment import Equipment
from synthct.io.dicom.header import MOST_COMMENT_CHARACTERS, new_object, save

_SIDE, _MARGIN, _LINE_HEIGHT = 768, 24, 28
_LINE_CHARACTERS = 66


def notice_picture(title: str, paragraphs: Sequence[str]) -> Array:
    lines = [line for text in paragraphs for line in (*textwrap.wrap(text, _LINE_CHARACTERS), "")]
    picture = Image.new("RGB", (_SIDE, _SIDE))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(20)
    draw.text((_MARGIN, _MARGIN), title, fill="orange", font=ImageFont.load_default(30))
    for row, line in enumerate(lines, 3):
        draw.text((_MARGIN, row * _LINE_HEIGHT), line, fill="white", font=font)
    return np.asarray(picture)


def write_capture(
    picture: Array,
    folder: Path,
    *,
    identity: Identity,
    equipment: Equipment,
    description: str,
    comment: str,
) -> None:
    """Write an RGB picture into a new folder, as a series of its own in the source's study."""
    sop_class = uid.SecondaryCaptureImageStorage
    image = new_object(sop_class, "OT", identity, description=description, equipment=equipment)
    image.ConversionType, image.ImageType = "WSD", ["DERIVED", "SECONDARY"]
    plain = " ".join(comment.split()).encode("ascii", "replace").decode()
    image.ImageComments = plain[:MOST_COMMENT_CHARACTERS]
    image.Laterality = image.PatientOrientation = ""
    image.set_pixel_data(np.ascontiguousarray(picture), "RGB", 8, generate_instance_uid=False)
    save(image, folder / "picture.dcm", implicit_vr=False)
