"""What reading and writing any RT object involves."""

from collections.abc import Iterable
from pathlib import Path

from pydicom import uid
from pydicom.dataset import Dataset

from synthct.core.errors import InputError
from synthct.core.scan import Identity, Scan
from synthct.io.dicom.files import open_dicom, text
from synthct.io.dicom.frames import Frame
from synthct.io.dicom.header import item
from synthct.io.dicom.identity import source_of
from synthct.io.dicom.survey import RT_CLASSES, survey
from synthct.io.file_lists import input_files

_DICOM_NAMES = {"structures": "RTSTRUCT", "plan": "RTPLAN", "dose": "RTDOSE", "registration": "REG"}


def rt_files_in(folder: Path, kind: str) -> list[Path]:
    listed = survey(input_files(folder)).rt_files
    return [file for file, content in listed.items() if content.endswith(kind)]


def open_rt_object(path: Path, kind: str) -> Dataset:
    """Open a file of a kind in `RT_CLASSES`, or the only such file in a folder."""
    wanted = _DICOM_NAMES[kind]
    if path.is_dir():
        found = rt_files_in(path, kind)
        if len(found) != 1:
            names = "".join(f" {file.name}" for file in found[:5])
            raise InputError(f"{path} holds {len(found)} {wanted} files{names}. Pass one file.")
        path = found[0]
    dataset = open_dicom(path)
    sop_class = uid.UID(text(dataset, "SOPClassUID"))
    if kind == "registration" and sop_class == uid.RawDataStorage:
        raise InputError(
            f"{path} is Raw Data, as the RPS export of Elekta XVI is, whose matrices are private. "
            "Export a DICOM Spatial Registration (REG) instead, such as MOSAIQ or Monaco write, "
            "or export the CBCT from XVI in the planning CT's frame of reference."
        )
    if RT_CLASSES.get(sop_class) != kind:
        remedy = "Export a rigid one" if kind == "registration" else f"Pass an {wanted} file"
        raise InputError(f"{path} is a file of the kind '{sop_class.name}'. {remedy}.")
    return dataset


def dicom_source(scan: Scan) -> tuple[Identity, str, tuple[Frame, ...]]:
    """Return the identity, frame of reference and slices of a scan that an object will refer to."""
    frames = source_of(scan.identity).frames if scan.identity else ()
    if not (scan.identity and scan.grid.frame_uid and frames):
        raise InputError(
            f"{scan.name} is not a DICOM series, so no DICOM object can refer to it. "
            "Pass the series itself."
        )
    return scan.identity, scan.grid.frame_uid, frames


def image_references(frames: Iterable[Frame]) -> list[Dataset]:
    """Return an item for each file that holds one of the frames."""
    return [
        item(ReferencedSOPClassUID=file.sop_class_uid, ReferencedSOPInstanceUID=file.sop_uid)
        for file in dict.fromkeys(frame.file for frame in frames)
    ]
