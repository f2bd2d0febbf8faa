"""What reading and writing any RT object involves."""

import datetime
from collections.abc import Iterable
from pathlib import Path

from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from synthct.core.errors import InputError
from synthct.core.scan import Identity, Scan
from synthct.core.version import __version__
from synthct.io.dicom.files import open_dicom, text
from synthct.io.dicom.frames import Frame
from synthct.io.dicom.identity import copy_identity, new_uid, put, source_of
from synthct.io.dicom.survey import RT_CLASSES, survey
from synthct.io.file_lists import input_files
from synthct.storage.safe_write import output_file

_DICOM_NAMES = {"structures": "RTSTRUCT", "plan": "RTPLAN", "dose": "RTDOSE", "registration": "REG"}


def open_rt_object(path: Path, kind: str) -> Dataset:
    """Open a file of a kind in `RT_CLASSES`, or the only such file in a folder."""
    wanted = _DICOM_NAMES[kind]
    if path.is_dir():
        listed = survey(input_files(path)).rt_files
        found = [file for file, content in listed.items() if content.endswith(kind)]
        if len(found) != 1:
            names = "".join(f" {file.name}" for file in found[:5])
            raise InputError(f"{path} holds {len(found)} {wanted} files{names}. Pass one file.")
        path = found[0]
    dataset = open_dicom(path)
    sop_class = uid.UID(text(dataset, "SOPClassUID"))
    if RT_CLASSES.get(sop_class) != kind:
        remedy = "Export a rigid one" if kind == "registration" else f"Pass an {wanted} file"
        raise InputError(f"{path} is a file of the kind '{sop_class.name}'. {remedy}.")
    return dataset


def new_rt_object(sop_class: uid.UID, identity: Identity | None, frame_uid: str | None) -> Dataset:
    """Return the patient, study, series, frame and equipment of an object in a new series."""
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=new_uid(),
        Modality=_DICOM_NAMES[RT_CLASSES[sop_class]],
        SeriesInstanceUID=new_uid(),
        SeriesNumber=None,
        SeriesDescription="synthct, research use",
        InstanceNumber=1,
        InstanceCreationDate=f"{datetime.datetime.now():%Y%m%d}",
        InstanceCreationTime=f"{datetime.datetime.now():%H%M%S}",
        Manufacturer="synthct",
        ManufacturerModelName="synthct",
        SoftwareVersions=f"synthct {__version__}",
        FrameOfReferenceUID=frame_uid or new_uid(),
        PositionReferenceIndicator="",
    )
    copy_identity(identity or Identity(), dataset)
    return dataset


def save_rt_object(dataset: Dataset, path: Path, *, overwrite: bool) -> None:
    """Write implicit VR, in which a long contour or list of offsets has no 64 kB limit."""
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    with output_file(path, overwrite=overwrite) as partial:
        dataset.save_as(partial, enforce_file_format=True)


def item(**attributes: object) -> Dataset:
    """Return a data set with these attributes. UIDs are kept as their source has them."""
    dataset = Dataset()
    for keyword, content in attributes.items():
        if keyword.endswith("UID"):
            put(dataset, keyword, str(content))
        else:
            setattr(dataset, keyword, content)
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
