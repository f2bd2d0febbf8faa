"""Where the results of `predict` go, and which earlier files they may replace."""

import functools
import glob
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.scan import Scan
from synthct.core.structures import StructureSet
from synthct.io.formats.image_file import WRITTEN_SUFFIXES, require_written_format
from synthct.io.images import has_image_suffix
from synthct.report.files import REPORT_NAME, report_beside
from synthct.storage.ownership import is_marked
from synthct.workflows import sct_files
from synthct.workflows.outputs import Outputs, Place
from synthct.workflows.sct_files import MASK_FILES, SERIES_FILES, mask_names, masks_folder


def stem_of(case_name: str) -> str:
    return f"sct_{case_name}"


def single_path(output: Path, scan: Scan, *, like: object) -> Path:
    """Return the path of one scan's sCT. In an output folder, it gets the input's format."""
    if has_image_suffix(output) or scan.identity:
        path, others = output, []
    else:
        path = sct_files.sct_path(output / "sct", scan, like=like)
        others = [output / f"sct{suffix}" for suffix in WRITTEN_SUFFIXES]
    if has_image_suffix(path):
        others += path.parent.glob(SERIES_FILES[0])
    # A command that is given the folder would read the stale one.
    if stale := next((other for other in others if other != path and other.exists()), None):
        raise InputError(
            f"{path.parent} holds an sCT in another format, such as {stale.name}. Move or delete "
            "it, or choose another folder."
        )
    return path


def claim_single(
    outputs: Outputs, path: Path | None, structures: StructureSet | None, extras: Mapping[str, Path]
) -> None:
    """Claim the places of one scan's sCT, its structures and any extra files."""
    places = []
    if path:
        places.append(Place(path, None if has_image_suffix(path) else SERIES_FILES, is_marked))
    if path and has_image_suffix(path) and structures:
        names = _mask_names(structures)
        places.append(Place(masks_folder(path), MASK_FILES, lambda file: file.name in names))
    for name, extra in extras.items():
        places.append(Place(extra, sct_files.REGISTRATION_FILES if name == "warp" else None))
    for place in places:
        outputs.require_no_input_in(place.path)
        if place.holds is None:
            require_written_format(place.path)
    outputs.claim(*places)
    if path and has_image_suffix(path) and not structures and masks_folder(path).is_dir():
        raise InputError(
            f"{masks_folder(path)} would pass for the structures of the new {path.name}. "
            "Move or delete it, or choose another name."
        )


def cohort_place(
    folder: Path, cases: Sequence[Case], structures_of: Callable[[Case], StructureSet | None]
) -> Place:
    """Return the cohort's output folder, in which only these cases' results may be replaced."""
    owners = {path.name: case for case in cases for path in files_of_case(folder, case.name)}
    inside = ("", *(f"/{pattern}" for pattern in (*SERIES_FILES, *MASK_FILES)))
    holds = [
        glob.escape(name) + own for name in owners if (folder / name).exists() for own in inside
    ]

    @functools.cache
    def masks_of(entry: str) -> list[str]:
        return _mask_names(structures_of(owners[entry]))

    def recognise(file: Path) -> bool:
        if not has_image_suffix(file):
            return is_marked(file)
        if file.parent != folder:
            return file.name in masks_of(file.parent.name)
        # An sCT in a different format from its source is a copy that the user made.
        suffix = sct_files.suffix_like(owners[file.name].source)
        return file.name.endswith(suffix) and is_marked(file)

    return Place(folder, [*holds, REPORT_NAME], recognise)


def files_of_case(folder: Path, case_name: str) -> list[Path]:
    """Return every file and folder that a case of a cohort may have, in any format."""
    scts = [folder / (stem_of(case_name) + suffix) for suffix in ("", *WRITTEN_SUFFIXES)]
    return [*scts, *map(report_beside, scts), masks_folder(scts[0])]


def _mask_names(structures: StructureSet | None) -> list[str]:
    """`predict` adds the body outline, External, to the structures that it propagates."""
    return [*mask_names(structures), "External.nii.gz"] if structures else []
