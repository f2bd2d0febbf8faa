"""RTDOSE (DICOM PS3.3, C.8.8.3)."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.tag import Tag

from synthct.core.dose import Dose
from synthct.core.errors import CheckError, InputError
from synthct.core.grid import Floats, Grid
from synthct.core.limits import require_size_within_limits
from synthct.core.volume import Array, Volume
from synthct.io.dicom.files import (
    items,
    number,
    open_dicom,
    refusing_damage,
    required_numbers,
    text,
)
from synthct.io.dicom.frames import Frame, first_frame
from synthct.io.dicom.geometry import TOLERANCE_MM, directions, require_possible_plane
from synthct.io.dicom.header import decimal, item, new_object, save
from synthct.io.dicom.identity import new_uid, read_identity
from synthct.io.dicom.pixels import read_values
from synthct.io.folders import some_names
from synthct.io.rt.objects import open_rt_object, rt_files_in
from synthct.sampling.resample import resample

_AXIAL_COSINES = (1, 0, 0, 0, 1, 0)
_LARGEST_STORED = 2**16 - 1
_SUMMATION_NOTES = {"FRACTION": "one fraction group", "BEAM": "single beams"}


def read_rtdose(path: Path) -> Dose:
    """Read a file. From a folder with one plan's doses, take the plan's, or else sum its beams."""
    files = rt_files_in(path, "dose") if path.is_dir() else [path]
    if len(files) < 2:
        return _read_file(path)
    headers = [open_dicom(file, pixels=False) for file in files]
    plans = [items(header, "ReferencedRTPlanSequence") or [Dataset()] for header in headers]
    whole = [
        f for f, h in zip(files, headers, strict=True) if text(h, "DoseSummationType") != "BEAM"
    ]
    beams = [
        (number(group, "ReferencedFractionGroupNumber"), number(beam, "ReferencedBeamNumber"))
        for plan, *_ in plans
        for group in items(plan, "ReferencedFractionGroupSequence")
        for beam in items(group, "ReferencedBeamSequence")
    ]
    of_one_plan = len({text(plan, "ReferencedSOPInstanceUID") for plan, *_ in plans}) == 1
    instances = {text(header, "SOPInstanceUID") for header in headers}
    if of_one_plan and len(whole) == 1:
        dose = _read_file(whole[0])
        return replace(dose, notes=(*dose.notes, f"The beam doses beside {whole[0]} are not used."))
    if whole or not of_one_plan or len(set(beams)) < len(beams) or len(instances) < len(files):
        raise InputError(
            f"{path} holds {len(files)} RTDOSE files ({some_names(files)}) that are not one plan's "
            "dose and its beams'. Pass one file."
        )
    return _summed(files, path)


def _summed(files: Sequence[Path], folder: Path) -> Dose:
    first = _read_file(files[0])
    total, grid = first.volume.array.copy(), first.volume.grid
    for dose in map(_read_file, files[1:]):
        own = dose.volume.grid
        if not own.matches(grid) or (own.frame_uid, dose.units) != (grid.frame_uid, first.units):
            raise InputError(
                f"{dose.name} and {first.name} differ in grid or units, so they cannot be added. "
                "Export the plan's dose."
            )
        total += dose.volume.array
    note = f"{folder} holds the doses of {len(files)} beams, which are added up."
    return replace(first, volume=Volume(total, grid), name=str(folder), notes=(note,))


def _read_file(path: Path) -> Dose:
    dataset = open_rt_object(path, "dose")
    path = Path(str(dataset.filename))
    units, kind = text(dataset, "DoseUnits"), text(dataset, "DoseType")
    summation = text(dataset, "DoseSummationType")
    if "PixelData" not in dataset:
        raise InputError(f"{path} has no dose grid, only DVHs or points. Export it with the grid.")
    if units not in ("GY", "RELATIVE") or kind == "ERROR":
        raise InputError(
            f"{path} has the dose units '{units}' and type '{kind}'. Export physical dose in GY."
        )
    with refusing_damage(path):
        volume, notes = _volume(dataset, path)
    if units == "RELATIVE":
        notes.append(f"{path} holds relative dose, so figures labelled Gy are in its own units.")
    if summation in _SUMMATION_NOTES:
        notes.append(f"{path} says that it holds the dose of {_SUMMATION_NOTES[summation]}.")
    if text(dataset, "Manufacturer") == "synthct" and (comment := text(dataset, "DoseComment")):
        notes.append(f"{path} was calculated by synthct. {comment.rstrip('.')}.")
    plans = [
        text(p, "ReferencedSOPInstanceUID") for p in items(dataset, "ReferencedRTPlanSequence")
    ]
    del dataset.PixelData
    return Dose(
        volume,
        units=units,
        kind=kind or None,
        summation=summation or None,
        plan_uid=next(iter(plans), None),
        identity=read_identity(dataset),
        name=str(path),
        notes=tuple(notes),
    )


def _volume(dataset: Dataset, path: Path) -> tuple[Volume, list[str]]:
    first = first_frame(dataset, path)
    count = first.file.frame_count
    require_size_within_limits((count, *first.file.shape), name=path)
    require_possible_plane(first, name=path)
    (scaling,) = required_numbers(dataset, "DoseGridScaling", 1)
    if scaling <= 0:
        raise ValueError(f"its DoseGridScaling is {scaling:g}")
    planes = [replace(first, index=k, rescale=(scaling, 0.0)) for k in range(count)]
    dose = read_values(planes, is_ct=False)[0].astype(np.float32, copy=False)
    notes = []
    first_mm, step_mm = 0.0, max(first.thickness_mm or min(first.pixel_spacing_mm), TOLERANCE_MM)
    if count > 1:
        offsets = _frame_offsets_mm(dataset, first)
        if offsets[-1] < 0:
            dose, offsets = dose[::-1], offsets[::-1]
        if np.abs(offsets - np.linspace(offsets[0], offsets[-1], count)).max() > TOLERANCE_MM:
            dose = _evenly_spaced(dose, offsets, path)
            notes.append(f"The planes of {path} are unevenly spaced, and were interpolated.")
        first_mm, step_mm = offsets[0], np.ptp(offsets) / (len(dose) - 1)
    axes = directions(first)
    grid = Grid.from_axes(
        dose.shape,
        spacing_mm=(step_mm, *first.pixel_spacing_mm),
        origin_mm=first.position_mm + first_mm * axes[:, 0],
        directions=axes,
        frame_uid=text(dataset, "FrameOfReferenceUID") or None,
    )
    return Volume(dose, grid), notes


def _frame_offsets_mm(dataset: Dataset, first: Frame) -> Floats:
    """Return each plane's distance from the first along the normal (C.8.8.3.2)."""
    stated = np.array(required_numbers(dataset, "GridFrameOffsetVector", first.file.frame_count))
    z_mm = first.position_mm[2]
    is_axial = np.allclose(first.cosines, _AXIAL_COSINES, atol=1e-4)
    starts_well = any(abs(stated[0] - start) <= TOLERANCE_MM for start in (0, z_mm * is_axial))
    steps = np.diff(stated)
    if not starts_well or (steps * np.sign(steps[0]) <= TOLERANCE_MM).any():
        raise ValueError(
            f"its GridFrameOffsetVector ({stated[0]:g}, {stated[1]:g}, ...) must run one way, "
            f"from 0 or from the first axial plane's z ({z_mm:g})"
        )
    return np.asarray(stated - stated[0])


def _evenly_spaced(dose: Array, offsets_mm: Floats, path: Path) -> Array:
    count = round(np.ptp(offsets_mm) / np.diff(offsets_mm).min()) + 1
    require_size_within_limits((count, *dose.shape[1:]), name=path)
    even = np.linspace(offsets_mm[0], offsets_mm[-1], count)
    at = np.interp(even, offsets_mm, np.arange(len(dose)))
    below = np.minimum(at.astype(int), len(dose) - 2)
    share = (at - below).astype(np.float32)[:, None, None]
    return np.asarray(dose[below] * (1 - share) + dose[below + 1] * share)


def write_rtdose(dose: Dose, path: Path, *, comment: str) -> None:
    """Write 16-bit pixels, in the axis order nearest to that of a head-first axial image."""
    volume = resample(dose.volume, dose.volume.grid.reordered(), fill=None)
    grid = volume.grid
    if not np.isfinite(volume.array).all():
        raise CheckError("The dose has voxels that are NaN or infinite; it was not written.")
    # Denoising can leave a trace below 0, which only the dose type ERROR may hold.
    values = np.maximum(volume.array, 0, dtype=np.float64)
    scaling = f"{(values.max() or 1) / _LARGEST_STORED:.9e}"
    dataset = new_object(uid.RTDoseStorage, "RTDOSE", dose.identity, frame_uid=grid.frame_uid)
    # The standard requires a plan, so a dose that has none refers to one that was never stored.
    plan = item(
        ReferencedSOPClassUID=uid.RTPlanStorage, ReferencedSOPInstanceUID=dose.plan_uid or new_uid()
    )
    dataset.update(
        item(
            OperatorsName="",
            DoseUnits=dose.units,
            DoseType=dose.kind or "PHYSICAL",
            DoseSummationType="PLAN",
            DoseComment=comment[:64],
            ReferencedRTPlanSequence=[plan],
            DoseGridScaling=scaling,
            ImagePositionPatient=[decimal(value) for value in grid.origin_mm],
            ImageOrientationPatient=[decimal(v) for v in grid.directions[:, :0:-1].T.ravel()],
            PixelSpacing=[decimal(step) for step in grid.spacing_mm[1:]],
            SliceThickness=decimal(grid.spacing_mm[0]),
            Rows=grid.shape[1],
            Columns=grid.shape[2],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=0,
            PixelData=np.rint(values / float(scaling)).astype("<u2").tobytes(),
        )
    )
    if grid.shape[0] > 1:
        step_mm = float(grid.affine[:3, 0] @ np.cross(grid.directions[:, 2], grid.directions[:, 1]))
        dataset.NumberOfFrames = grid.shape[0]
        dataset.FrameIncrementPointer = Tag("GridFrameOffsetVector")
        dataset.GridFrameOffsetVector = [decimal(k * step_mm) for k in range(grid.shape[0])]
    save(dataset, path)
