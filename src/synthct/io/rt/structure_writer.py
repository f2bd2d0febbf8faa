"""Write an RTSTRUCT (DICOM PS3.3, C.8.8.5 to C.8.8.8)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pydicom.tag import Tag
from pydicom.valuerep import TEXT_VR_DELIMS

from synthct.core.errors import InputError
from synthct.core.grid import Floats, Grid
from synthct.core.scan import Identity, Scan
from synthct.core.structures import Contours, Structure, StructureSet
from synthct.io.dicom.frames import Frame
from synthct.io.dicom.geometry import TOLERANCE_MM, depths_mm, directions
from synthct.io.dicom.header import decimal, item, new_object, save
from synthct.io.rt.objects import dicom_source, image_references
from synthct.io.rt.structure_reader import DENSITY_QUANTITIES
from synthct.io.rt.tracing import trace
from synthct.sampling.rasterise import in_frame, rasterise

_STUDY_CLASS_UID = "1.2.840.10008.3.1.2.3.1"
_COLOURS = ((230, 25, 75), (60, 180, 75), (0, 130, 200), (245, 130, 48), (145, 30, 180))


def write_structures(structures: StructureSet, path: Path, *, image: Scan) -> None:
    """Write structures as contours on the slices of a DICOM series in their frame of reference.

    Contours that lie on its slices are kept as they are. Masks, and other contours, are traced
    round the voxels that they have on its grid.
    """
    identity, frame_uid, frames = dicom_source(image)
    if not structures.structures:
        raise InputError(f"{structures.name} is empty, so there is nothing to write.")
    dataset = new_object(uid.RTStructureSetStorage, "RTSTRUCT", identity, frame_uid=frame_uid)
    if not all(structure.name.isascii() for structure in structures.structures):
        _switch_to_utf8(dataset)
    dataset.OperatorsName = ""
    dataset.StructureSetLabel = "synthct"
    dataset.StructureSetDate = dataset.InstanceCreationDate
    dataset.StructureSetTime = dataset.InstanceCreationTime
    dataset.ApprovalStatus = "UNAPPROVED"
    dataset.ReferencedFrameOfReferenceSequence = [_frame_reference(identity, frame_uid, frames)]
    numbered = list(enumerate(structures.structures, start=1))
    dataset.StructureSetROISequence = [
        item(
            ROINumber=number,
            ROIName=structure.name.replace("\\", "/")[:64],
            ReferencedFrameOfReferenceUID=frame_uid,
            ROIGenerationAlgorithm="",
        )
        for number, structure in numbered
    ]
    dataset.ROIContourSequence = [_drawing(*pair, image.grid, frames) for pair in numbered]
    dataset.RTROIObservationsSequence = [_observation(*pair) for pair in numbered]
    save(dataset, path)


def _switch_to_utf8(dataset: Dataset) -> None:
    """Hold structure names that the image's character set may lack, keeping the patient's."""
    encodings = convert_encodings(dataset.get("SpecificCharacterSet"))
    for element in dataset.iterall():
        if element.VR == "PN" and element.value:
            element.value = str(element.value.decode(encodings))
        elif isinstance(element.value, bytes):
            element.value = decode_bytes(element.value, encodings, TEXT_VR_DELIMS)
    dataset.SpecificCharacterSet = "ISO_IR 192"


def _frame_reference(identity: Identity, frame_uid: str, frames: Sequence[Frame]) -> Dataset:
    series = item(
        SeriesInstanceUID=identity.series_uid, ContourImageSequence=image_references(frames)
    )
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS_UID,
        ReferencedSOPInstanceUID=identity.study_uid,
        RTReferencedSeriesSequence=[series],
    )
    return item(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study])


def _drawing(number: int, structure: Structure, grid: Grid, frames: Sequence[Frame]) -> Dataset:
    normal, slices_mm = directions(frames[0])[:, 0], depths_mm(frames)

    def off_slices_mm(loop: Floats) -> Floats:
        return np.asarray(np.abs((loop @ normal)[:, None] - slices_mm).max(axis=0))

    region = in_frame(structure, grid.frame_uid).region
    if not isinstance(region, Contours) or not (
        all(off_slices_mm(loop).min() <= TOLERANCE_MM for loop in region.loops_mm)
        and (region.slice_step_mm or 0) < 1.5 * grid.spacing_mm[0]
    ):
        region = trace(rasterise(structure, grid))
    colour = structure.colour or _COLOURS[(number - 1) % len(_COLOURS)]
    drawing = item(ReferencedROINumber=number, ROIDisplayColor=list(colour))
    if region.loops_mm:
        drawing.ContourSequence = [
            _contour(loop, frames[int(off_slices_mm(loop).argmin())]) for loop in region.loops_mm
        ]
    return drawing


def _contour(loop_mm: Floats, frame: Frame) -> Dataset:
    contour = item(
        ContourImageSequence=image_references([frame]),
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=len(loop_mm),
    )
    if frame.file.frame_count > 1:
        contour.ContourImageSequence[0].ReferencedFrameNumber = frame.index + 1
    # As bytes, since pydicom is slow to check each number, and implicit VR stores no type.
    data = "\\".join(map(str, loop_mm.round(4).ravel().tolist())).encode()
    contour.add(DataElement(Tag("ContourData"), "OB", data + b" " * (len(data) % 2)))
    return contour


def _observation(number: int, structure: Structure) -> Dataset:
    observation = item(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIInterpretedType=structure.kind,
        ROIInterpreter="",
    )
    if override := structure.density_override:
        keyword = next(k for k, name in DENSITY_QUANTITIES.items() if name == override.quantity)
        density = decimal(override.relative_density)
        observation.ROIPhysicalPropertiesSequence = [
            item(ROIPhysicalProperty=keyword, ROIPhysicalPropertyValue=density)
        ]
    return observation
