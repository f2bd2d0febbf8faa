"""Find the cases of a cohort: patient folders, a SynthRAD tree or a CSV."""

import difflib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.scan import SOLE_CHANNEL, Modality
from synthct.io.channels import DIXON_CHANNELS, channel_name, plain_word
from synthct.io.folders import list_folder
from synthct.io.formats.image_file import image_suffix
from synthct.io.tables import listed_path, read_records

_SOURCES: dict[str, Modality] = {"mr": "MR", "cbct": "CBCT"}
_COMPANIONS = ("ct", "mask", "sct", "registration", "structures", "plan", "dose")
_SYNONYMS = {
    "mri": "mr",
    "reg": "registration",
    "rtstruct": "structures",
    "ct_rtstruct": "structures",
    "rtplan": "plan",
    "rtdose": "dose",
    "case": "name",
    "case_id": "name",
    "id": "name",
    "patient_id": "patient",
}
_LABELS = ("name", "patient", "region", "problem")
_CHANNEL = re.compile(r"mri?_(?!(?:mask|body|seg|label|rtstruct|structures|date|series))(.+)")
_SYNTHRAD_NAME = re.compile(r"[12](AB|HN|TH|B|P)[A-E]\d{3}")
_SYNTHRAD_2023_REGIONS = {"B": "brain", "P": "pelvis"}
_VISIT_NAME = re.compile(r"(day|week|visit|fx|fraction|ses|session|study)\W?_?\d+|\d{4}(-?\d\d){2}")
_DEEPEST = 4
_EXPECTED = "mr, cbct or ct (a DICOM folder, or a NIfTI, MHA or NRRD file)"
_IF_UNSORTED = "For unsorted DICOM, make a list with `synthct inspect FOLDER --cases cases.csv`."


def is_cohort(path: Path) -> bool:
    """Say whether `path` is a CSV or holds patients' folders, rather than one scan or patient."""
    if not path.is_dir():
        return path.suffix.lower() in (".csv", ".tsv")
    return any(files and folder != path for folder, files in _patient_folders(path, _DEEPEST))


def find_cases(path: Path, *, modality: Modality | None = None) -> list[Case]:
    """List the cases in a CSV, a folder of patients' folders or one patient's folder.

    No image is read. A case that is listed wrongly gets a `problem`, and the others are usable.

    Args:
        path: The CSV or folder.
        modality: Which source to take from a case that has both an MR and a CBCT.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        return _folder_cases(path, modality)
    if not is_cohort(path):
        raise InputError(
            f"{path} is not a list of cases. Pass a folder with one folder per patient, or a CSV. "
            "From a spreadsheet, save it as 'CSV UTF-8'."
        )
    return _table_cases(path, modality)


def case_in_folder(folder: Path, *, modality: Modality | None = None) -> Case:
    """Return what one patient's folder holds, going by the names in it."""
    return _case(folder.resolve().name, _named_entries(folder), modality)


def safe_name(text: str) -> str:
    """Return text that can be a file's name on every system."""
    name = re.sub(r'[\x00-\x1f\ud800-\udfff<>:"/\\|?*]', "_", text)[:100].strip(". ") or "case"
    return f"{name}_" if re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name, re.I) else name


def _role(text: str) -> str | None:
    """Return what a file or column of this name holds, such as `ct` or `mr_water`."""
    word = _SYNONYMS.get(plain_word(text), plain_word(text))
    if channel := _CHANNEL.fullmatch(word):
        return f"mr_{channel_name(channel[1])}"
    return word if word in (*_SOURCES, *_COMPANIONS) else None


def _case(name: str, files: Iterable[tuple[str, Path]], modality: Modality | None) -> Case:
    by_role: dict[str, list[Path]] = defaultdict(list)
    for role, path in files:
        by_role[role].append(path)
    problems = [
        f"Both {paths[0]} and {paths[1]} could be the {role}. Remove or rename one."
        for role, paths in by_role.items()
        if len(paths) > 1
    ]
    found = {role: paths[0] for role, paths in by_role.items()}
    channels = {role[3:]: path for role, path in found.items() if role.startswith("mr_")}
    sources: dict[Modality | None, dict[str, Path]] = {"MR": channels} if channels else {}
    sources |= {kind: {SOLE_CHANNEL: found[r]} for r, kind in _SOURCES.items() if r in found}
    if modality not in sources:
        modality = next(iter(sources), None)
        if len(sources) > 1:
            problems.append(f"{name} has both an MR and a CBCT. List it with one of them in a CSV.")
    companions: dict[str, Any] = {role: found.get(role) for role in _COMPANIONS}
    synthrad = _SYNTHRAD_NAME.fullmatch(name)
    return Case(
        safe_name(name),
        sources.get(modality, {}),
        modality,
        patient=name,
        region=_SYNTHRAD_2023_REGIONS.get(synthrad[1], synthrad[1]) if synthrad else None,
        problem=" ".join(problems) or None,
        **companions,
    )


def _named_entries(folder: Path) -> list[tuple[str, Path]]:
    files = []
    for entry in list_folder(folder):
        path = Path(entry)
        suffix = "" if entry.is_dir() else image_suffix(path) or path.suffix.lower()
        readable = suffix in ("", ".dcm") or image_suffix(path)
        role = _role(entry.name[: len(entry.name) - len(suffix)]) if readable else None
        if role and (not role.startswith("mr_") or _is_channel(path, role)):
            files.append((role, path))
    return files


def _is_channel(path: Path, role: str) -> bool:
    """Slices such as MR.1.2.840.dcm, and patients such as MR_001, are not channels."""
    if role[3].isdigit() or path.suffix.lower() == ".dcm":
        return False
    return not path.is_dir() or not any(role in _SOURCES for role, _ in _named_entries(path))


def _patient_folders(folder: Path, depth: int) -> Iterator[tuple[Path, list[tuple[str, Path]]]]:
    """Yield each patient's folder and its files, and those beside them that hold none."""
    files = _named_entries(folder)
    if any(role in ("ct", *_SOURCES) or role.startswith("mr_") for role, _ in files):
        yield folder, files
        return
    children = [Path(entry) for entry in list_folder(folder) if entry.is_dir()] if depth else []
    below = [
        found
        for child in children
        if child.name.lower() not in ("overview", "overviews") and not child.name.startswith(".")
        for found in _patient_folders(child, depth - 1)
    ]
    if any(files for _, files in below):
        yield from below
    else:
        yield folder, files if any(role == "sct" for role, _ in files) else []


def _folder_cases(root: Path, modality: Modality | None) -> list[Case]:
    folders = list(_patient_folders(root, _DEEPEST))
    if not any(files for _, files in folders):
        raise InputError(
            f"{root} holds no cases. Each patient needs a folder that holds {_EXPECTED}. "
            f"{_IF_UNSORTED}"
        )
    names = [folder.name.casefold() for folder, files in folders if files]
    are_visits = len(set(names)) < len(names) or all(map(_VISIT_NAME.fullmatch, names))
    cases = []
    for folder, files in folders:
        case = _case(folder.name if folder != root else root.resolve().name, files, modality)
        if root in folder.parent.parents and (are_visits or not files):
            name = safe_name("_".join(folder.relative_to(root).parts))
            case = replace(case, name=name, patient=folder.parent.name)
        if not files:
            case = replace(
                case, problem=f"{folder} holds nothing named {_EXPECTED}. {_IF_UNSORTED}"
            )
        cases.append(case)
    require_distinct_names(cases, root)
    return cases


def _table_cases(path: Path, modality: Modality | None) -> list[Case]:
    rows = read_records(path, is_column=is_image_column, column_of=lambda c: _column(c, path))
    if not rows:
        raise InputError(
            f"{path} lists no cases. It needs a header such as `name,mr,ct`, and a row per case."
        )
    cases = [_row_case(row, path, line, modality) for line, row in rows.items()]
    if not any("name" in row for row in rows.values()):  # One patient may have several rows.
        counts = Counter(case.name for case in cases)
        cases = [
            replace(case, name=f"{case.name}_{number}") if counts[case.name] > 1 else case
            for number, case in enumerate(cases, 1)
        ]
    require_distinct_names(cases, path)
    return cases


def is_image_column(cell: str) -> bool:
    """Say whether a cell names a column of images, and so marks the header of a case list."""
    role = _role(_column_word(cell)) or ""
    # A title above the table, such as "MR cohort", is no channel.
    channel = role.startswith("mr_") and (" " not in cell.strip() or role[3:] in DIXON_CHANNELS)
    return channel or role in (*_SOURCES, "ct", "sct")


def _column_word(cell: str) -> str:
    return re.sub(r"_(path|file|folder|dir)$", "", plain_word(cell))


def _column(cell: str, table: Path) -> str | None:
    """Return what a column holds, or None for one of the user's own."""
    word = _column_word(cell)
    if name := _role(word) or next((n for n in _LABELS if n == _SYNONYMS.get(word, word)), None):
        return name
    alike = [name for name in (*_SOURCES, *_COMPANIONS, "patient") if name[0] == word[:1]]
    if "_" not in word and (close := difflib.get_close_matches(word, alike, 1, 0.75)):
        raise InputError(
            f"{table} has the column '{cell}'. Did you mean '{close[0]}'? If not, give it a name "
            "less like that one."
        )
    return None


def _row_case(row: dict[str, str], table: Path, line: int, modality: Modality | None) -> Case:
    files = [(role, listed_path(cell, table)) for role, cell in row.items() if role not in _LABELS]
    case = _case(row.get("name") or row.get("patient") or f"line_{line}", files, modality)
    problems = [row.get("problem"), case.problem]
    # pathlib's exists() raises for a name that is too long.
    if gone := [path for _, path in files if not os.path.exists(path)]:  # noqa: PTH110
        problems += [f"{path} does not exist." for path in gone]
        problems.append("Paths start from the folder of the CSV; has it been moved?")
    problem = " ".join(filter(None, problems)) if files else "It names no image."
    return replace(
        case,
        patient=row.get("patient", case.patient),
        region=row.get("region", case.region),
        problem=f"{table}, line {line}: {problem}" if problem else None,
    )


def require_distinct_names(cases: list[Case], where: Path) -> None:
    """Refuse repeated names. Windows and macOS would put `a` and `A` in one output folder."""
    name, count = Counter(case.name.casefold() for case in cases).most_common(1)[0]
    if count > 1:
        raise InputError(f"{where} has {count} cases named '{name}'. Give each its own name.")
