"""The attributes that all slices of a synthetic CT share, built up from nothing."""

import datetime

from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.valuerep import format_number_as_ds

from synthct.core.grid import Grid
from synthct.core.hounsfield import MIN_HU
from synthct.core.provenance import Provenance
from synthct.core.scan import Identity
from synthct.io.dicom.acquisition import SYNTHESIZING_EQUIPMENT
from synthct.io.dicom.equipment import Equipment
from synthct.io.dicom.files import number, text
from synthct.io.dicom.identity import copy_identity, copy_text, new_uid, put, source_of, valid_text
from synthct.io.provenance import PROVENANCE_KEY, provenance_text

_VERDICT_PREFIXES = {"pass": "", "review": "REVIEW: ", "fail": "FAILED CHECKS, DO NOT USE: "}
_MOST_DERIVATION_CHARACTERS = 1024
MOST_COMMENT_CHARACTERS = 10_240  # The limit of the type LT.
# Body parts that have no side. For any other, the standard wants Laterality, if only empty.
_UNPAIRED = ("ABDOMEN", "BRAIN", "CHEST", "HEAD", "HEADNECK", "NECK", "PELVIS", "PROSTATE")


def decimal(value: float) -> str:
    """Return a decimal string of at most 16 characters."""
    return format_number_as_ds(round(float(value), 9) + 0.0)


def code(value: str, meaning: str) -> Dataset:
    """Return an item for one of DICOM's own codes."""
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, "DCM", meaning
    return item


def ct_header(
    grid: Grid,
    *,
    identity: Identity,
    patient_position: str,
    provenance: Provenance,
    equipment: Equipment,
    resampled: bool,
) -> Dataset:
    """Return the shared attributes of a new series on an axial grid."""
    header = Dataset()
    source = source_of(identity).header
    copy_identity(identity, header)
    header.PatientPosition = patient_position
    _add_series(header, source, provenance)
    _add_equipment(header, source, provenance, equipment)
    _add_derivation(header, identity, provenance, resampled)
    _add_pixel_description(header, grid)
    return header


def _add_series(header: Dataset, source: Dataset, provenance: Provenance) -> None:
    header.SOPClassUID = uid.CTImageStorage
    header.Modality = "CT"
    header.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    header.SeriesInstanceUID = new_uid()
    now = datetime.datetime.now()
    for event in ("Series", "Content", "InstanceCreation"):
        setattr(header, f"{event}Date", f"{now:%Y%m%d}")
        setattr(header, f"{event}Time", f"{now:%H%M%S}")
    # The time of day keeps the number apart from the source's and from earlier predictions'.
    header.SeriesNumber = int(f"9{now:%H%M%S}")
    if header.SeriesNumber == number(source, "SeriesNumber"):
        header.SeriesNumber += 1
    header.SeriesDescription = (
        f"{_VERDICT_PREFIXES[provenance.verdict]}{provenance.label}, research use"
    )
    record = f"{PROVENANCE_KEY} {provenance_text(provenance)}"
    comment = f"{header.SeriesDescription}. Not a measured CT. {record}"
    header.ImageComments = comment[:MOST_COMMENT_CHARACTERS]
    header.AcquisitionNumber = None
    for keyword in ("AcquisitionDate", "AcquisitionTime", "AcquisitionDateTime"):
        if found := valid_text(source, keyword):
            setattr(header, keyword, found)
    if body_part := valid_text(source, "BodyPartExamined"):
        header.BodyPartExamined = body_part
    if body_part not in _UNPAIRED:
        side = text(source, "Laterality")
        header.Laterality = side if side in ("L", "R") else ""


def _add_equipment(
    header: Dataset, source: Dataset, provenance: Provenance, equipment: Equipment
) -> None:
    header.Manufacturer = equipment.manufacturer
    header.ManufacturerModelName = equipment.model_name
    header.StationName = equipment.station_name
    header.DeviceSerialNumber = equipment.serial_number
    header.SoftwareVersions = f"synthct {provenance.version}"
    kvp = equipment.kvp or provenance.kvp
    header.KVP = decimal(kvp) if kvp else None
    if equipment.synthetic_data_attribute:
        header.SyntheticData = "YES"
    ours = Dataset()
    ours.Manufacturer = "synthct"
    ours.ManufacturerModelName = provenance.method
    ours.SoftwareVersions = [provenance.version, *provenance.model_checksums]
    ours.PurposeOfReferenceCodeSequence = [code(SYNTHESIZING_EQUIPMENT, "Synthesizing Equipment")]
    header.ContributingEquipmentSequence = [ours]
    if "Manufacturer" in source:
        scanner = Dataset()
        for keyword in ("Manufacturer", "ManufacturerModelName"):
            copy_text(source, scanner, keyword)
        if not scanner.Manufacturer:
            scanner.Manufacturer = "Unknown"
        scanner.PurposeOfReferenceCodeSequence = [code("109101", "Acquisition Equipment")]
        header.ContributingEquipmentSequence.insert(0, scanner)


def _add_derivation(
    header: Dataset, identity: Identity, provenance: Provenance, resampled: bool
) -> None:
    parts = [
        f"Synthetic CT by synthct {provenance.version}, {provenance.method}",
        f"verdict {provenance.verdict}",
        "resampled linearly onto an axial grid" if resampled else "not resampled for writing",
        *(f"model SHA-256 {checksum}" for checksum in provenance.model_checksums),
    ]
    header.DerivationDescription = "; ".join(parts)[:_MOST_DERIVATION_CHARACTERS]
    if identity.series_uid:
        related = Dataset()
        put(related, "StudyInstanceUID", header.StudyInstanceUID)
        put(related, "SeriesInstanceUID", identity.series_uid)
        related.PurposeOfReferenceCodeSequence = []
        header.RelatedSeriesSequence = [related]


def _add_pixel_description(header: Dataset, grid: Grid) -> None:
    put(header, "FrameOfReferenceUID", grid.frame_uid or new_uid())
    header.PositionReferenceIndicator = ""
    header.ImageOrientationPatient = [round(v) for v in grid.directions[:, :0:-1].T.ravel()]
    header.PixelSpacing = [decimal(step) for step in grid.spacing_mm[1:]]
    header.SliceThickness = decimal(grid.spacing_mm[0])
    header.GantryDetectorTilt = 0
    header.Rows, header.Columns = grid.shape[1:]
    header.SamplesPerPixel = 1
    header.PhotometricInterpretation = "MONOCHROME2"
    header.BitsAllocated, header.BitsStored, header.HighBit = 16, 16, 15
    header.PixelRepresentation = 0
    header.RescaleSlope, header.RescaleIntercept, header.RescaleType = "1", f"{MIN_HU:g}", "HU"
    header.WindowCenter, header.WindowWidth = "40", "400"
