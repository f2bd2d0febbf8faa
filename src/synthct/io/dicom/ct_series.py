"""Write a synthetic CT as a DICOM CT series."""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.charset import convert_encodings
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element, write_file_meta_info, write_sequence_item
from pydicom.tag import Tag

from synthct.core.errors import CheckError, InputError
from synthct.core.grid import Grid
from synthct.core.hounsfield import AIR_HU, MAX_EXTENDED_HU, MIN_HU
from synthct.core.limits import require_size_within_limits
from synthct.core.provenance import Provenance
from synthct.core.scan import Identity, Scan
from synthct.core.volume import Array, Volume
from synthct.io.dicom.ct_header import code, ct_header, decimal
from synthct.io.dicom.equipment import Equipment
from synthct.io.dicom.frames import Frame
from synthct.io.dicom.geometry import depths_mm, directions
from synthct.io.dicom.identity import new_uid, put, source_of
from synthct.sampling.resample import resample
from synthct.storage.safe_write import output_folder, require_free_folder

SLICE_NAMES = ("sCT_*.dcm",)
# The direction along a row, then down a column, of an axial image in each patient position.
COSINES = {
    "HFS": ((1, 0, 0), (0, 1, 0)),
    "FFS": ((-1, 0, 0), (0, 1, 0)),
    "HFP": ((-1, 0, 0), (0, -1, 0)),
    "FFP": ((1, 0, 0), (0, -1, 0)),
    "HFDL": ((0, -1, 0), (1, 0, 0)),
    "HFDR": ((0, 1, 0), (-1, 0, 0)),
    "FFDL": ((0, 1, 0), (1, 0, 0)),
    "FFDR": ((0, -1, 0), (-1, 0, 0)),
}
_DEFAULT_EQUIPMENT = Equipment()
_IMPLEMENTATION_UID = uid.UID("2.25.164312870155390384207615023418820957731")


def require_free_series_folder(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder that `write_ct_series` cannot write. Call it before long work."""
    require_free_folder(folder, overwrite=overwrite, ours=SLICE_NAMES)


def require_dicom_facts(source: Scan) -> tuple[Identity, str]:
    """Return the identity and patient position that a CT series needs, or refuse the source."""
    position = source.acquisition.patient_position
    if source.identity is None:
        raise InputError(
            f"{source.name} does not say who was scanned, which DICOM output needs. Give a "
            "reference series, or the patient's ID and position; or write NIfTI, MHA or NRRD."
        )
    if position not in COSINES:
        raise InputError(
            f"{source.name} has the patient position '{position or ''}', but DICOM output needs "
            f"one of {', '.join(COSINES)}. Give the position."
        )
    return source.identity, position


def write_ct_series(
    volume: Volume,
    folder: Path,
    *,
    source: Scan,
    provenance: Provenance,
    equipment: Equipment = _DEFAULT_EQUIPMENT,
    overwrite: bool,
) -> str:
    """Write one file per slice into a folder of its own; return the new series' UID.

    Args:
        volume: HU on any grid. It is resampled unless it is axial with square pixels. Its frame
            of reference is kept; without one, it gets the source's.
        source: What it was made from; this gives patient, study and patient position. For a
            NIfTI or MHA source, see `synthct.io.dicom.patient.with_patient`.
        provenance: Goes into the header. A verdict other than `pass` heads the description.
        equipment: The site's labels.
    """
    with output_folder(folder, overwrite=overwrite, ours=SLICE_NAMES) as partial:
        files = _ct_files(volume, source, provenance, equipment)
        for number, content in enumerate(files, 1):
            (partial / f"sCT_{number:04d}.dcm").write_bytes(content)
    return str(pydicom.dcmread(io.BytesIO(content)).SeriesInstanceUID)


def _ct_files(
    volume: Volume, source: Scan, provenance: Provenance, equipment: Equipment
) -> Iterator[bytes]:
    """Yield each file's content, from foot to head. What slices share is encoded only once."""
    identity, position = require_dicom_facts(source)
    if not all(np.isfinite(plane).all() for plane in volume.array):
        raise CheckError(
            "The synthetic CT has voxels that are NaN or infinite; it was not written."
        )
    axial, resampled = _axial(volume, position, name=f"The axial sCT of {source.name}")
    grid = replace(axial.grid, frame_uid=volume.grid.frame_uid or source.grid.frame_uid)
    header = ct_header(
        grid,
        identity=identity,
        patient_position=position,
        provenance=provenance,
        equipment=equipment,
        resampled=resampled,
    )
    encoder = _Encoder(equipment.implicit_vr, convert_encodings(header.get("SpecificCharacterSet")))
    shared = encoder.elements(header)
    references = _SourceImages(source_of(identity).frames, encoder)
    moved = grid.frame_uid != source.grid.frame_uid
    for k, plane in enumerate(axial.array):
        plane_grid = grid.crop((slice(k, k + 1), slice(None), slice(None)))
        own = _slice_attributes(plane, plane_grid, number=k + 1)
        cited = references.sequence(near=None if moved else plane_grid)
        elements = shared | encoder.elements([*own, *cited])
        start = encoder.file_start(own.SOPInstanceUID)
        yield b"".join([start, *(elements[tag] for tag in sorted(elements))])


def _axial(volume: Volume, position: str, *, name: str) -> tuple[Volume, bool]:
    """Return the volume on a true axial grid with square pixels, and whether it was resampled."""
    along_row, down_column = COSINES[position]
    axes = np.column_stack([(0, 0, 1), down_column, along_row])
    own = volume.grid.reordered(axes)
    spacing_mm = (own.spacing_mm[0], *[own.spacing_mm[1:].min()] * 2)
    grid = Grid.from_axes(
        own.shape, spacing_mm=spacing_mm, origin_mm=own.origin_mm, directions=axes
    )
    if grid.matches(own):
        reordered = resample(volume, own, fill=AIR_HU, interpolation="nearest")
        return Volume(reordered.array, grid), False
    grid = own.enclosing(spacing_mm, directions=axes)
    require_size_within_limits(grid.shape, name=name)
    return resample(volume, grid, fill=AIR_HU), True


def _slice_attributes(hu: Array, grid: Grid, *, number: int) -> Dataset:
    own = Dataset()
    own.SOPInstanceUID = new_uid()
    own.InstanceNumber = number
    own.ImagePositionPatient = [decimal(value) for value in grid.origin_mm]
    own.SliceLocation = decimal(grid.origin_mm[2])
    stored = np.clip(np.rint(hu, dtype=np.float32), MIN_HU, MAX_EXTENDED_HU) - MIN_HU
    own.add_new("PixelData", "OW", stored.astype("<u2").tobytes())
    return own


@dataclass(frozen=True)
class _Encoder:
    """pydicom's writers, for one transfer syntax and character set."""

    implicit: bool
    encodings: list[str]

    def elements(self, elements: Iterable[DataElement | RawDataElement]) -> dict[int, bytes]:
        return {int(element.tag): self.encode(write_data_element, element) for element in elements}

    def encode(self, write: Callable[..., None], content: object) -> bytes:
        buffer = DicomBytesIO()
        buffer.is_little_endian, buffer.is_implicit_VR = True, self.implicit
        write(buffer, content, self.encodings)
        return buffer.getvalue()

    def file_start(self, sop_uid: str) -> bytes:
        """Return the preamble and the file meta."""
        meta = FileMetaDataset()
        meta.MediaStorageSOPClassUID = uid.CTImageStorage
        meta.MediaStorageSOPInstanceUID = uid.UID(sop_uid)
        meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if self.implicit else uid.ExplicitVRLittleEndian
        )
        meta.ImplementationClassUID = _IMPLEMENTATION_UID
        meta.ImplementationVersionName = "SYNTHCT"
        buffer = DicomBytesIO()
        write_file_meta_info(buffer, meta)
        return bytes(128) + b"DICM" + buffer.getvalue()


class _SourceImages:
    """The items of SourceImageSequence, encoded once: a sagittal source is in every slice."""

    def __init__(self, frames: tuple[Frame, ...], encoder: _Encoder) -> None:
        self.frames = [frame for frame in frames if frame.file.sop_uid]
        self.implicit = encoder.implicit
        self.items = [encoder.encode(write_sequence_item, _reference(f)) for f in self.frames]
        if self.frames:
            self.normal, self.depths_mm = directions(self.frames[0])[:, 0], depths_mm(self.frames)

    def sequence(self, *, near: Grid | None) -> list[RawDataElement]:
        """Cite the frames that a slice passes through or next to; with None, all."""
        if not self.frames:
            return []
        away_mm = np.zeros(len(self.frames))
        if near:
            reach = near.corners_mm() @ self.normal
            away_mm = np.abs(self.depths_mm - np.clip(self.depths_mm, reach.min(), reach.max()))
        content = b"".join(self.items[k] for k in np.flatnonzero(away_mm == away_mm.min()))
        tag = Tag("SourceImageSequence")
        return [RawDataElement(tag, "SQ", len(content), content, 0, self.implicit, True)]


def _reference(frame: Frame) -> Dataset:
    item = Dataset()
    put(item, "ReferencedSOPClassUID", frame.file.sop_class_uid)
    put(item, "ReferencedSOPInstanceUID", frame.file.sop_uid)
    if frame.file.frame_count > 1:
        item.ReferencedFrameNumber = frame.index + 1
    item.PurposeOfReferenceCodeSequence = [
        code("121322", "Source image for image processing operation")
    ]
    return item
