"""Find the cases of a cohort: patient folders, a SynthRAD tree or a CSV."""

import math
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.scan import SOLE_CHANNEL, Modality
from synthct.io.case_roles import SCANS, Roles
from synthct.io.folders import list_folder
from synthct.io.formats.image_file import image_suffix
from synthct.io.tables import listed_path, read_records

_SOURCES: dict[str, Modality] = {"mr": "MR", "cbct": "CBCT"}
_SYNTHRAD_NAME = re.compile(r"[12](AB|HN|TH|B|P)[A-E]\d{3}")
_SYNTHRAD_2023_REGIONS = {"B": "brain", "P": "pelvis"}
_VISIT_NAME = re.compile(r"(day|week|visit|fx|fraction|ses|session|study)\W?_?\d+|\d{4}(-?\d\d){2}")
_MAX_FOLDER_DEPTH = 4
_MOST_NAME_BYTES = 200  # Most systems allow 255, and prefixes and suffixes are added.
_UNSAFE = r'[\x00-\x1f\ud800-\udfff<>:"/\\|?*]'


def is_cohort(path: Path) -> bool:
    """Say whether `path` is a CSV or holds patients' folders, rather than one scan or patient."""
    if not path.is_dir():
        return path.suffix.lower() in (".csv", ".tsv")
    return any(files and folder != path for folder, files in _patient_folders(path, SCANS))


def find_cases(path: Path, *, modality: Modality | None = None, roles: Roles = SCANS) -> list[Case]:
    """List the cases in a CSV, a folder of patients' folders or one patient's folder.

    No image is read. A case that is listed wrongly gets a `problem`, and the others are usable.
    If a case has both an MR and a CBCT, `modality` selects its source.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        return _folder_cases(path, modality, roles)
    if not is_cohort(path):
        raise InputError(
            f"{path} is not a list of cases. Pass a folder with one folder per patient, or a CSV. "
            "From a spreadsheet, save it as 'CSV UTF-8'."
        )
    return _table_cases(path, modality, roles)


def case_in_folder(folder: Path, *, modality: Modality | None = None) -> Case:
    """Return what one patient's folder holds, going by the names in it."""
    return _case(folder.resolve().name, _named_entries(folder, SCANS), modality)


def safe_name(text: str) -> str:
    """Return text that can be a file's name on every system, and in this one's encoding."""
    name, encoding = re.sub(_UNSAFE, "_", text), sys.getfilesystemencoding()
    stored = name[:100].encode(encoding, "xmlcharrefreplace")[:_MOST_NAME_BYTES]
    name = stored.decode(encoding, "ignore").strip(". ") or "case"
    return f"{name}_" if re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name, re.I) else name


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
    companions: dict[str, Any] = {r: p for r, p in found.items() if r.split("_")[0] not in _SOURCES}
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


def _named_entries(folder: Path, roles: Roles) -> list[tuple[str, Path]]:
    files = []
    for entry in list_folder(folder):
        path = Path(entry)
        suffix = "" if entry.is_dir() else image_suffix(path) or path.suffix.lower()
        readable = suffix in ("", ".dcm") or image_suffix(path)
        role = roles.of_file(entry.name[: len(entry.name) - len(suffix)]) if readable else None
        if role and (not role.startswith("mr_") or _is_channel(path, role)):
            files.append((role, path))
    return files


def _is_channel(path: Path, role: str) -> bool:
    """Slices such as MR.1.2.840.dcm, and patients such as MR_001, are not channels."""
    if role[3].isdigit() or path.suffix.lower() == ".dcm":
        return False
    return not path.is_dir() or not any(role in _SOURCES for role, _ in _named_entries(path, SCANS))


def _patient_folders(
    folder: Path, roles: Roles, depth: int = _MAX_FOLDER_DEPTH
) -> Iterator[tuple[Path, list[tuple[str, Path]]]]:
    """Yield each patient's folder with its files, and any sibling folders that hold no case."""
    files = _named_entries(folder, roles)
    if any(roles.is_main(role) for role, _ in files):
        yield folder, files
        return
    children = [Path(entry) for entry in list_folder(folder) if entry.is_dir()] if depth else []
    below = [
        found
        for child in children
        if child.name.lower() not in ("overview", "overviews") and not child.name.startswith(".")
        for found in _patient_folders(child, roles, depth - 1)
    ]
    if any(files for _, files in below):
        yield from below
    else:
        yield folder, files if any(role == "sct" for role, _ in files) else []


def _folder_cases(root: Path, modality: Modality | None, roles: Roles) -> list[Case]:
    folders = list(_patient_folders(root, roles))
    if not any(files for _, files in folders):
        raise InputError(
            f"{root} holds no cases. Each patient needs a folder that holds {roles.expected}."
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
            case = replace(case, problem=f"{folder} holds nothing named {roles.expected}.")
        cases.append(case)
    _require_distinct_names(cases, root)
    return cases


def _table_cases(path: Path, modality: Modality | None, roles: Roles) -> list[Case]:
    rows = read_records(
        path, is_column=roles.marks_header, column_of=lambda c: roles.of_column(c, path)
    )
    if not rows:
        raise InputError(
            f"{path} lists no cases. It needs a header such as `{roles.header}`, and rows."
        )
    cases = [_row_case(row, path, line, modality, roles) for line, row in rows.items()]
    if not any("name" in row for row in rows.values()):  # One patient may have several rows.
        counts = Counter(case.name for case in cases)
        cases = [
            replace(case, name=f"{case.name}_{number}") if counts[case.name] > 1 else case
            for number, case in enumerate(cases, 1)
        ]
    _require_distinct_names(cases, path)
    return cases


def _row_case(
    row: dict[str, str], table: Path, line: int, modality: Modality | None, roles: Roles
) -> Case:
    files = [
        (role, listed_path(cell, table)) for role, cell in row.items() if role not in roles.labels
    ]
    case = _case(row.get("name") or row.get("patient") or f"line_{line}", files, modality)
    problems = [row.get("problem"), case.problem]
    # pathlib's exists() raises for a name that is too long.
    if gone := [path for _, path in files if not os.path.exists(path)]:  # noqa: PTH110
        problems += [f"{path} does not exist." for path in gone]
        problems.append("Paths start from the folder of the CSV; has it been moved?")
    prescription_gy = _prescription_gy(stated := row.get("prescription"))
    if stated and not prescription_gy:
        problems.append(f"The prescription '{stated}' is not a number of Gy, such as 60.")
    problem = " ".join(filter(None, problems)) if files else "It names no image."
    return replace(
        case,
        prescription_gy=prescription_gy,
        target=row.get("target"),
        patient=row.get("patient", case.patient),
        region=row.get("region", case.region),
        problem=f"{table}, line {line}: {problem}" if problem else None,
    )


def _prescription_gy(cell: str | None) -> float | None:
    try:
        dose_gy = float((cell or "").casefold().removesuffix("gy").replace(",", "."))
    except ValueError:
        return None
    return dose_gy if 0 < dose_gy < math.inf else None


def _require_distinct_names(cases: list[Case], where: Path) -> None:
    """Refuse repeated names. Windows and macOS would put `a` and `A` in one output folder."""
    name, count = Counter(case.name.casefold() for case in cases).most_common(1)[0]
    if count > 1:
        raise InputError(f"{where} has {count} cases named '{name}'. Give each its own name.")
