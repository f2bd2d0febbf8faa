"""The attributes that all slices of a synthetic CT share, built from an empty dataset."""

from pydicom import uid
from pydicom.dataset import Dataset

from synthct.core.grid import Grid
from synthct.core.hounsfield import MIN_HU
from synthct.core.provenance import Provenance
from synthct.core.scan import Identity
from synthct.io.dicom.acquisition import SYNTHESIZING_EQUIPMENT
from synthct.io.dicom.equipment import Equipment
from synthct.io.dicom.files import number, text
from synthct.io.dicom.header import MOST_COMMENT_CHARACTERS, code, decimal, item, new_object
from synthct.io.dicom.identity import copy_of, source_of, valid_text
from synthct.io.provenance import PROVENANCE_KEY, provenance_text

_VERDICT_PREFIXES = {"pass": "", "review": "REVIEW: ", "fail": "FAILED CHECKS, DO NOT USE: "}
_MOST_DERIVATION_CHARACTERS = 1024
# Unpaired body parts. For any other, the standard requires Laterality, even if it is empty.
_UNPAIRED = ("ABDOMEN", "BRAIN", "CHEST", "HEAD", "HEADNECK", "NECK", "PELVIS", "PROSTATE")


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
    header = new_object(
        uid.CTImageStorage,
        "CT",
        identity,
        description=f"{_VERDICT_PREFIXES[provenance.verdict]}{provenance.label}, research use",
        equipment=equipment,
        frame_uid=grid.frame_uid,
    )
    source = source_of(identity).header
    header.PatientPosition = patient_position
    _add_series(header, source, provenance)
    _add_equipment(header, source, provenance, equipment)
    _add_derivation(header, identity, provenance, resampled)
    _add_pixel_description(header, grid)
    return header


def _add_series(header: Dataset, source: Dataset, provenance: Provenance) -> None:
    header.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    if header.SeriesNumber == number(source, "SeriesNumber"):
        header.SeriesNumber += 1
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
    kvp = equipment.kvp or provenance.kvp
    header.KVP = decimal(kvp) if kvp else None
    if equipment.synthetic_data_attribute:
        header.SyntheticData = "YES"
    ours = item(Manufacturer="synthct", ManufacturerModelName=provenance.method)
    ours.SoftwareVersions = [provenance.version, *provenance.model_checksums]
    ours.PurposeOfReferenceCodeSequence = [code(SYNTHESIZING_EQUIPMENT, "Synthesizing Equipment")]
    header.ContributingEquipmentSequence = [ours]
    if "Manufacturer" in source:
        scanner = copy_of(source, "Manufacturer", "ManufacturerModelName")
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
        related = item(
            StudyInstanceUID=header.StudyInstanceUID, SeriesInstanceUID=identity.series_uid
        )
        related.PurposeOfReferenceCodeSequence = []
        header.RelatedSeriesSequence = [related]


def _add_pixel_description(header: Dataset, grid: Grid) -> None:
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
