"""Write a synthetic CT as a DICOM CT series."""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import read_dataset
from pydicom.filewriter import write_dataset, write_sequence_item
from pydicom.tag import Tag

from synthct.core.errors import CheckError, InputError
from synthct.core.grid import Grid
from synthct.core.hounsfield import AIR_HU, MAX_HU, MIN_HU
from synthct.core.provenance import Provenance
from synthct.core.safe_write import output_folder, require_free_folder
from synthct.core.scan import Identity, Scan
from synthct.core.volume import Array, Volume
from synthct.io.dicom.ct_header import code, ct_header, decimal
from synthct.io.dicom.equipment import Equipment
from synthct.io.dicom.frames import Frame
from synthct.io.dicom.geometry import depths_mm, directions
from synthct.io.dicom.identity import new_uid, put, source_of
from synthct.resample import resample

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

    See `ct_datasets`.
    """
    with output_folder(folder, overwrite=overwrite, ours=SLICE_NAMES) as partial:
        for dataset in ct_datasets(
            volume, source=source, provenance=provenance, equipment=equipment
        ):
            path = partial / f"sCT_{dataset.InstanceNumber:04d}.dcm"
            dataset.save_as(path, enforce_file_format=True)
    return str(dataset.SeriesInstanceUID)


def ct_datasets(
    volume: Volume,
    *,
    source: Scan,
    provenance: Provenance,
    equipment: Equipment = _DEFAULT_EQUIPMENT,
) -> Iterator[Dataset]:
    """Yield the slices of a new CT series, from foot to head, ready to save or send.

    Args:
        volume: HU on any grid. It is resampled unless it is axial with square pixels. Its frame
            of reference is kept; without one, it gets the source's.
        source: What it was made from; this gives patient, study and patient position. For a
            NIfTI or MHA source, see `synthct.io.dicom.patient.with_patient`.
        provenance: Goes into the header. A verdict other than `pass` heads the description.
        equipment: The site's labels.
    """
    identity, position = require_dicom_facts(source)
    if not all(np.isfinite(plane).all() for plane in volume.array):
        raise CheckError(
            "The synthetic CT has voxels that are NaN or infinite; it was not written."
        )
    axial, resampled = _axial(volume, position)
    grid = replace(axial.grid, frame_uid=volume.grid.frame_uid or source.grid.frame_uid)
    header = ct_header(
        grid,
        identity=identity,
        patient_position=position,
        provenance=provenance,
        equipment=equipment,
        resampled=resampled,
    )
    implicit = equipment.implicit_vr
    # Encoded once, the shared attributes are copied into each file as bytes.
    shared = read_dataset(io.BytesIO(_encoded(write_dataset, header, implicit)), implicit, True)
    references = _SourceImages(source_of(identity).frames, implicit)
    moved = grid.frame_uid != source.grid.frame_uid
    for k, plane in enumerate(axial.array):
        dataset = Dataset(dict(shared.items()))
        dataset.set_original_encoding(implicit, True, shared.original_character_set)
        plane_grid = grid.crop((slice(k, k + 1), slice(None), slice(None)))
        _add_slice(dataset, plane, plane_grid, number=k + 1)
        references.add_to(dataset, near=None if moved else plane_grid)
        dataset.file_meta = _file_meta(dataset, implicit)
        yield dataset


def _axial(volume: Volume, position: str) -> tuple[Volume, bool]:
    """Return the volume on a true axial grid with square pixels, and whether it was resampled."""
    along_row, down_column = COSINES[position]
    axes = np.column_stack([(0, 0, 1), down_column, along_row])
    own = volume.grid.reordered(axes)
    spacing_mm = (own.spacing_mm[0], *[own.spacing_mm[1:].min()] * 2)
    grid = Grid.from_axes(
        own.shape, spacing_mm=spacing_mm, origin_mm=own.origin_mm, directions=axes
    )
    if grid.matches(own):
        return Volume(
            resample(volume, own, fill=AIR_HU, interpolation="nearest").array, grid
        ), False
    return resample(volume, own.enclosing(spacing_mm, directions=axes), fill=AIR_HU), True


def _add_slice(dataset: Dataset, hu: Array, grid: Grid, *, number: int) -> None:
    dataset.SOPInstanceUID = new_uid()
    dataset.InstanceNumber = number
    dataset.ImagePositionPatient = [decimal(value) for value in grid.origin_mm]
    dataset.SliceLocation = decimal(grid.origin_mm[2])
    stored = np.clip(np.rint(hu, dtype=np.float32), MIN_HU, MAX_HU) - MIN_HU
    dataset.add_new("PixelData", "OW", stored.astype("<u2").tobytes())


def _file_meta(dataset: Dataset, implicit: bool) -> FileMetaDataset:
    meta = FileMetaDataset()
    meta.MediaStorageSOPClassUID = uid.CTImageStorage
    meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    meta.ImplementationClassUID = _IMPLEMENTATION_UID
    meta.ImplementationVersionName = "SYNTHCT"
    return meta


def _encoded(
    write: Callable[..., object], dataset: Dataset, implicit: bool, *more: object
) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_little_endian, buffer.is_implicit_VR = True, implicit
    write(buffer, dataset, *more)
    return buffer.getvalue()


class _SourceImages:
    """The items of SourceImageSequence, encoded once: a sagittal source is in every slice."""

    def __init__(self, frames: tuple[Frame, ...], implicit: bool) -> None:
        self.frames = [frame for frame in frames if frame.file.sop_uid]
        self.implicit = implicit
        self.items = [
            _encoded(write_sequence_item, _reference(frame), implicit, []) for frame in self.frames
        ]
        if self.frames:
            self.normal, self.depths_mm = directions(self.frames[0])[:, 0], depths_mm(self.frames)

    def add_to(self, dataset: Dataset, *, near: Grid | None) -> None:
        """Refer to the frames that a slice passes through or next to; with None, to all."""
        if not self.frames:
            return
        away_mm = np.zeros(len(self.frames))
        if near:
            reach = near.corners_mm() @ self.normal
            away_mm = np.abs(self.depths_mm - np.clip(self.depths_mm, reach.min(), reach.max()))
        content = b"".join(self.items[k] for k in np.flatnonzero(away_mm == away_mm.min()))
        tag = Tag("SourceImageSequence")
        dataset[tag] = RawDataElement(tag, "SQ", len(content), content, 0, self.implicit, True)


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
