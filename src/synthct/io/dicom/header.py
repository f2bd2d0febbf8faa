"""The attributes of every DICOM object that synthct writes, and the writing itself."""

import datetime
from pathlib import Path

from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.valuerep import format_number_as_ds

from synthct.core.scan import Identity
from synthct.core.version import __version__
from synthct.io.dicom.equipment import Equipment
from synthct.io.dicom.identity import copy_identity, new_uid, put

MOST_COMMENT_CHARACTERS = 10_240  # The limit of the value representation LT.
_IMPLEMENTATION_UID = uid.UID("2.25.164312870155390384207615023418820957731")


def new_object(
    sop_class: uid.UID,
    modality: str,
    identity: Identity | None,
    *,
    description: str = "synthct, research use",
    equipment: Equipment | None = None,
    frame_uid: str | None = None,
) -> Dataset:
    """Return the patient, study, series, frame and equipment of an object in a new series."""
    now, equipment = datetime.datetime.now(), equipment or Equipment()
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=new_uid(),
        Modality=modality,
        SeriesInstanceUID=new_uid(),
        # The time of day makes the number differ from those of the source and earlier results.
        SeriesNumber=int(f"{9 if modality == 'CT' else 8}{now:%H%M%S}"),
        SeriesDescription=description,
        InstanceNumber=1,
        Manufacturer=equipment.manufacturer,
        ManufacturerModelName=equipment.model_name,
        StationName=equipment.station_name,
        DeviceSerialNumber=equipment.serial_number,
        SoftwareVersions=f"synthct {__version__}",
    )
    events = ["Series", "InstanceCreation"]
    if modality != "RTSTRUCT":
        events.append("Content")
    for event in events:
        setattr(dataset, f"{event}Date", f"{now:%Y%m%d}")
        setattr(dataset, f"{event}Time", f"{now:%H%M%S}")
    if modality != "OT":  # A picture lies in no frame of reference.
        put(dataset, "FrameOfReferenceUID", frame_uid or new_uid())
        dataset.PositionReferenceIndicator = ""
    copy_identity(identity or Identity(), dataset)
    return dataset


def save(dataset: Dataset, path: Path, *, implicit_vr: bool = True) -> None:
    """Write a file. In implicit VR, a long contour or list of offsets has no 64 kB limit."""
    meta = dataset.file_meta = FileMetaDataset()
    meta.TransferSyntaxUID = (
        uid.ImplicitVRLittleEndian if implicit_vr else uid.ExplicitVRLittleEndian
    )
    meta.ImplementationClassUID, meta.ImplementationVersionName = _IMPLEMENTATION_UID, "SYNTHCT"
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def item(**attributes: object) -> Dataset:
    """Return a dataset with these attributes. UIDs are not validated, as a source's may be bad."""
    dataset = Dataset()
    for keyword, content in attributes.items():
        if keyword.endswith("UID"):
            put(dataset, keyword, str(content))
        else:
            setattr(dataset, keyword, content)
    return dataset


def code(value: str, meaning: str) -> Dataset:
    """Return an item for one of DICOM's own codes."""
    return item(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)


def decimal(value: float) -> str:
    """Return a decimal string of at most 16 characters."""
    return format_number_as_ds(round(float(value), 9) + 0.0)
