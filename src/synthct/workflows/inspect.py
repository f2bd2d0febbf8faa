"""List what a folder or file holds, and propose a case list from it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from synthct.core.arguments import checked_arguments
from synthct.core.errors import InputError
from synthct.core.progress import Progress, silent
from synthct.core.scan import Modality
from synthct.io.dicom.acquisition import read_date
from synthct.io.dicom.case_list import case_list, file_lists_folder
from synthct.io.dicom.choice import selectors
from synthct.io.dicom.files import text
from synthct.io.dicom.pairing import pair
from synthct.io.dicom.rt_headers import RtHeader, read_rt_header
from synthct.io.dicom.series import stack_notes
from synthct.io.dicom.stacks import Stack
from synthct.io.dicom.survey import Skipped, survey
from synthct.io.file_lists import LIST_SUFFIX, input_files
from synthct.io.formats.image_file import read_image_header
from synthct.io.geometry_summary import Geometry
from synthct.io.images import read_scan
from synthct.workflows.outputs import Outputs, Place


@dataclass(frozen=True)
class ImageEntry:
    """One image that `inspect` found.

    Attributes:
        path: The image file, or the folder that holds the DICOM files.
        series: The value of the `series` option that selects this image, if it is DICOM.
        channel: The image's name among the channels of a scan, such as `water`.
        geometry: The size and position of the image, or None if it cannot be read.
        notes: Anything that is repaired or left out when the image is read.
    """

    path: Path
    series: str | None = None
    modality: Modality | None = None
    is_synthetic: bool = False
    description: str = ""
    channel: str = ""
    patient_id: str = ""
    date: str | None = None
    patient_position: str | None = None
    series_uid: str | None = None
    frame_uid: str | None = None
    geometry: Geometry | None = None
    notes: tuple[str, ...] = ()
    problem: str | None = None


@dataclass(frozen=True)
class Inventory:
    """The result of `inspect`. `cases` holds the rows of the case list, if one was asked for."""

    images: list[ImageEntry]
    structures: list[RtHeader]
    plans: list[RtHeader]
    doses: list[RtHeader]
    registrations: list[RtHeader]
    damaged: list[Skipped]
    skipped: list[Skipped]
    cases: list[dict[str, str]] | None = None


@checked_arguments
def inspect(
    path: str | os.PathLike[str],
    *,
    cases: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Inventory:
    """List the images, structures, plans, doses and registrations under `path`.

    In a folder only headers are read, so damage inside compressed voxels does not show.

    Args:
        path: A folder or a file.
        cases: A CSV to write, with a row for each DICOM MR or CBCT and what goes with it. Rows
            that need a person's decision have a `problem`, and are not used until it is cleared.
        overwrite: Whether that CSV may replace an earlier one.

    Example:
        >>> [image.modality for image in synthct.inspect("MR").images]
        ['MR']
    """
    path, outputs = Path(path), Outputs(overwrite=overwrite, inputs=[path])
    if table := Path(cases) if cases else None:
        if table.suffix.lower() != ".csv":
            raise InputError(f"{table} is not the name of a CSV file. End it with .csv.")
        lists = Place(file_lists_folder(table), [f"*{LIST_SUFFIX}"])
        outputs.claim(Place(table), lists)
    paths = input_files(path)
    found = survey(paths, progress=progress)
    if not (found.stacks or found.image_files or found.rt_files):
        raise InputError(found.why_no_image(path))
    images = list(map(_stack_entry, found.stacks, selectors(found.stacks)))
    images += [_file_entry(file, read_voxels=len(paths) == 1) for file in found.image_files]
    objects = [read_rt_header(file, kind) for file, kind in found.rt_files.items()]
    rows = None
    if table:
        if not found.stacks:
            raise InputError(f"{path} holds no DICOM images to make cases of. Check the path.")
        rows, file_lists = case_list(pair(found.stacks, objects), table, stacks=found.stacks)
        with outputs:
            outputs.write_csv(table, rows)
            for file, content in file_lists.items():
                outputs.write_text(file, content)
    objects = _with_frames_checked(objects, found.stacks)
    structures, plans, doses, registrations = [
        [item for item in objects if item.kind.endswith(kind)]
        for kind in ("structures", "plan", "dose", "registration")
    ]
    return Inventory(
        images, structures, plans, doses, registrations, found.damaged, found.skipped, rows
    )


def _stack_entry(stack: Stack, selector: str) -> ImageEntry:
    date = read_date(stack.header)
    entry = ImageEntry(
        Path(os.path.commonpath(stack.paths)),
        series=selector,
        modality=stack.acquisition.modality,
        is_synthetic=stack.acquisition.is_synthetic,
        description=stack.description,
        channel=stack.channel,
        patient_id=text(stack.header, "PatientID"),
        date=date.isoformat() if date else None,
        patient_position=stack.acquisition.patient_position,
        series_uid=stack.series_uid,
        frame_uid=stack.frame_uid,
    )
    try:
        placement = stack.placement()
    except InputError as error:
        return replace(entry, problem=str(error))
    notes = tuple(stack_notes(stack, placement))
    return replace(entry, geometry=Geometry.of(placement.grid), notes=notes)


def _file_entry(path: Path, *, read_voxels: bool) -> ImageEntry:
    try:
        header, grid, notes = read_image_header(path)
        if read_voxels:
            read_scan(path)
    except InputError as error:
        return ImageEntry(path, problem=str(error))
    return ImageEntry(
        path,
        modality="CT" if header.provenance else None,
        is_synthetic=header.provenance is not None,
        geometry=Geometry.of(grid),
        notes=notes,
    )


def _with_frames_checked(objects: list[RtHeader], stacks: Sequence[Stack]) -> list[RtHeader]:
    """Mark RT objects whose patient has images here, but none in their frame of reference."""
    frames = {stack.frame_uid for stack in stacks}
    patients = {text(stack.header, "PatientID") for stack in stacks}
    return [
        replace(item, problem=item.problem or "No image here is in its frame of reference.")
        if item.patient_id in patients and item.frame_uids and frames.isdisjoint(item.frame_uids)
        else item
        for item in objects
    ]
