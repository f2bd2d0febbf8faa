"""Write a synthetic CT as a DICOM CT series."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.filereader import read_dataset
from pydicom.tag import Tag

from synthct.core.errors import CheckError, InputError
from synthct.core.grid import Grid
from synthct.core.hounsfield import AIR_HU, MAX_EXTENDED_HU, MIN_HU
from synthct.core.limits import require_size_within_limits
from synthct.core.provenance import Provenance
from synthct.core.scan import Identity, Scan
from synthct.core.volume import Array, Volume
from synthct.io.dicom.ct_header import ct_header
from synthct.io.dicom.equipment import Equipment
from synthct.io.dicom.frames import Frame
from synthct.io.dicom.geometry import depths_mm, directions
from synthct.io.dicom.header import code, decimal, item, save
from synthct.io.dicom.identity import new_uid, source_of
from synthct.sampling.resample import resample
from synthct.storage.paths import require_work_folder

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
_THINNEST_REFORMATTED_MM = 1.0
_SOURCE_IMAGES = Tag("SourceImageSequence")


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
    equipment: Equipment | None = None,
) -> str:
    """Write one file per slice into a folder of its own; return the new series' UID.

    Args:
        volume: The sCT in HU, on any grid. It is resampled unless it is axial with square pixels.
            It keeps its frame of reference or, if it has none, takes the source's.
        source: The scan that it was made from, which gives the patient, study and patient position.
            For a NIfTI or MHA source, see `synthct.io.dicom.patient.with_patient`.
        provenance: It is stored in the header. A verdict other than `pass` starts the description.
        equipment: The site's equipment attributes.
    """
    (identity, position), equipment = require_dicom_facts(source), equipment or Equipment()
    require_work_folder(folder, names=())
    if not all(np.isfinite(plane).all() for plane in volume.array):
        raise CheckError(
            "The synthetic CT has voxels that are NaN or infinite; it was not written."
        )
    axial, resampled = _axial(volume, position, equipment, name=f"The axial sCT of {source.name}")
    grid = replace(axial.grid, frame_uid=volume.grid.frame_uid or source.grid.frame_uid)
    header = ct_header(
        grid,
        identity=identity,
        patient_position=position,
        provenance=provenance,
        equipment=equipment,
        resampled=resampled,
    )
    references = _SourceImages(source_of(identity).frames, implicit=equipment.implicit_vr)
    moved = grid.frame_uid != source.grid.frame_uid
    shared = _encoded(header, implicit=equipment.implicit_vr)
    for k, hu in enumerate(axial.array):
        plane = grid.crop(np.s_[k : k + 1, :, :])
        shared.update(_slice_attributes(hu, plane, number=k + 1))
        if references.frames:
            shared[_SOURCE_IMAGES] = references.sequence(near=None if moved else plane)
        save(shared, folder / f"sCT_{k + 1:04d}.dcm", implicit_vr=equipment.implicit_vr)
    return str(header.SeriesInstanceUID)


def _encoded(dataset: Dataset, *, implicit: bool) -> Dataset:
    """Return a pre-encoded copy, which pydicom can write repeatedly without encoding it again."""
    buffer = io.BytesIO()
    pydicom.dcmwrite(buffer, dataset, implicit_vr=implicit, little_endian=True)
    buffer.seek(0)
    return read_dataset(buffer, implicit, True)


def _axial(
    volume: Volume, position: str, equipment: Equipment, *, name: str
) -> tuple[Volume, bool]:
    """Return the volume on a true axial grid with square pixels, and whether it was resampled.

    A scan that was not made in axial slices gets the shape that planning systems expect of a CT.
    """
    along_row, down_column = COSINES[position]
    axes = np.column_stack([(0, 0, 1), down_column, along_row])
    own = volume.grid.reordered(axes)
    step_mm, pixel_mm = own.spacing_mm[0], own.spacing_mm[1:].min()
    is_reformatted = np.abs(volume.grid.directions[:, 0]).argmax() != 2
    usual_mm = max(step_mm, _THINNEST_REFORMATTED_MM) if is_reformatted else step_mm
    spacing_mm = (equipment.slice_spacing_mm or usual_mm, pixel_mm, pixel_mm)
    grid = Grid.from_axes(
        own.shape, spacing_mm=spacing_mm, origin_mm=own.origin_mm, directions=axes
    )
    if resampled := not grid.matches(own):
        grid = own.enclosing(spacing_mm, directions=axes)
        require_size_within_limits(grid.shape, name=name)
        hu = resample(volume, grid, fill=AIR_HU, average=spacing_mm[0] > 1.01 * step_mm).array
    else:
        hu = resample(volume, own, fill=AIR_HU, interpolation="nearest").array
    square_matrix = is_reformatted if equipment.square_matrix is None else equipment.square_matrix
    if square_matrix:
        extra = np.array([0, *(max(grid.shape[1:]) - np.array(grid.shape[1:]))])
        hu = np.pad(hu, np.stack([extra // 2, extra - extra // 2], 1), constant_values=AIR_HU)
        origin_mm = grid.points_mm(-(extra // 2))
        grid = Grid.from_axes(hu.shape, spacing_mm=spacing_mm, origin_mm=origin_mm, directions=axes)
    return Volume(hu, grid), resampled


def _slice_attributes(hu: Array, grid: Grid, *, number: int) -> Dataset:
    own = item(SOPInstanceUID=new_uid(), InstanceNumber=number)
    own.ImagePositionPatient = [decimal(value) for value in grid.origin_mm]
    own.SliceLocation = decimal(grid.origin_mm[2])
    stored = np.clip(np.rint(hu, dtype=np.float32), MIN_HU, MAX_EXTENDED_HU) - MIN_HU
    own.add_new("PixelData", "OW", stored.astype("<u2").tobytes())
    return own


class _SourceImages:
    """SourceImageSequence items, encoded once because each slice may cite every source frame."""

    def __init__(self, frames: tuple[Frame, ...], *, implicit: bool) -> None:
        self.frames = [frame for frame in frames if frame.file.sop_uid]
        self.implicit = implicit
        cited = (item(SourceImageSequence=[_reference(frame)]) for frame in self.frames)
        self.items = [
            _encoded(own, implicit=implicit).get_item(_SOURCE_IMAGES).value for own in cited
        ]
        if self.frames:
            self.normal, self.depths_mm = directions(self.frames[0])[:, 0], depths_mm(self.frames)

    def sequence(self, *, near: Grid | None) -> RawDataElement:
        """Cite the frames that the slice `near` crosses or adjoins. With None, cite them all."""
        away_mm = np.zeros(len(self.frames))
        if near:
            reach = near.corners_mm() @ self.normal
            away_mm = np.abs(self.depths_mm - np.clip(self.depths_mm, reach.min(), reach.max()))
        content = b"".join(self.items[k] for k in np.flatnonzero(away_mm == away_mm.min()))
        return RawDataElement(_SOURCE_IMAGES, "SQ", len(content), content, 0, self.implicit, True)


def _reference(frame: Frame) -> Dataset:
    file, purpose = frame.file, code("121322", "Source image for image processing operation")
    cited = item(ReferencedSOPClassUID=file.sop_class_uid, ReferencedSOPInstanceUID=file.sop_uid)
    if file.frame_count > 1:
        cited.ReferencedFrameNumber = frame.index + 1
    cited.PurposeOfReferenceCodeSequence = [purpose]
    return cited
