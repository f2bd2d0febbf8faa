"""List the pairs of doses in a cohort: a CSV, or a folder with one folder per patient."""

import difflib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from pathlib import Path

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.io.cases import is_cohort, is_image_column, require_distinct_names, safe_name
from synthct.io.channels import plain_word
from synthct.io.folders import list_folder
from synthct.io.tables import listed_path, read_records

_FILES = ("reference", "evaluated", "structures", "registration")
_GOALS = ("prescription", "target")
_COLUMNS = (*_FILES, "name", *_GOALS)
_SYNONYMS = {
    **dict.fromkeys(("case", "case_id", "id", "patient", "patient_id"), "name"),
    "ct": "reference",
    "sct": "evaluated",
    "rtstruct": "structures",
    "reg": "registration",
}
_LAYOUT = "a header such as `name,reference,evaluated,structures,prescription,target`"


@dataclass(frozen=True)
class DoseCase:
    """One patient's doses. `files` has `reference` and `evaluated`, or the case a problem."""

    case: Case
    files: Mapping[str, Path] = field(default_factory=dict)
    prescription_gy: float | None = None
    target: str | None = None


def find_dose_cases(path: Path) -> list[DoseCase]:
    """List the cases without reading a dose. One that is listed wrongly gets a `problem`."""
    if path.is_dir():
        cases = [_in_folder(Path(entry)) for entry in list_folder(path) if entry.is_dir()]
    else:
        rows = _rows(path, _COLUMNS, lambda c: _role(c) in _FILES[:2]) if is_cohort(path) else {}
        cases = [_in_row(row, path, line) for line, row in rows.items()]
    if not any(listed.files for listed in cases):
        raise InputError(
            f"{path} lists no pairs of doses. Pass two doses; or a CSV with {_LAYOUT}; or a "
            "folder of patients' folders that hold files named reference and evaluated."
        )
    require_distinct_names([listed.case for listed in cases], path)
    return cases


def with_goals(cases: Sequence[Case], path: Path) -> list[DoseCase]:
    """Give the cases that `find_cases` found in `path` the prescriptions and targets it lists."""
    rows = {} if path.is_dir() else _rows(path, _GOALS, is_image_column)
    listed = chain(rows.items(), repeat((0, {})))
    return [
        _with_goal(case, row, f"{path}, line {line}")
        for case, (line, row) in zip(cases, listed, strict=False)
    ]


def _role(text: str) -> str:
    word = re.sub(r"(_(dose|path|file|gy))+$", "", plain_word(text))
    return _SYNONYMS.get(word, word)


def _in_folder(folder: Path) -> DoseCase:
    entries = [(plain_word(e.name.partition(".")[0]), Path(e)) for e in list_folder(folder)]
    files = {role: path for role, path in entries if role in _FILES}
    problems = _lacking(files)
    if len(files) < sum(role in _FILES for role, _ in entries):
        problems.append("Two of its files have the same name but for the suffix. Remove one.")
    return DoseCase(Case(folder.name, problem=" ".join(problems) or None), files)


def _rows(
    path: Path, known: Sequence[str], is_column: Callable[[str], bool]
) -> dict[int, dict[str, str]]:
    def column_of(cell: str) -> str | None:
        close = next(iter(difflib.get_close_matches(_role(cell), known, 1, 0.75)), None)
        if close not in (None, _role(cell)):
            raise InputError(f"{path} has the column '{cell}'. Did you mean '{close}'?")
        return close

    return read_records(path, is_column=is_column, column_of=column_of)


def _in_row(row: Mapping[str, str], table: Path, line: int) -> DoseCase:
    files = {role: listed_path(row[role], table) for role in _FILES if role in row}
    where, lacking = f"{table}, line {line}", " ".join(_lacking(files))
    name = safe_name(row.get("name") or f"line_{line}")
    case = Case(name, problem=f"{where}: {lacking}" if lacking else None)
    return replace(_with_goal(case, row, where), files=files)


def _with_goal(case: Case, row: Mapping[str, str], where: str) -> DoseCase:
    prescription_gy = None
    if stated := row.get("prescription"):
        try:
            prescription_gy = float(stated.casefold().removesuffix("gy").replace(",", "."))
        except ValueError:
            prescription_gy = math.nan
        if not 0 < prescription_gy < math.inf:
            problem = f"{where}: The prescription '{stated}' is not a number of Gy, such as 60."
            case = replace(case, problem=case.problem or problem)
    return DoseCase(case, prescription_gy=prescription_gy, target=row.get("target"))


def _lacking(files: Mapping[str, Path]) -> list[str]:
    return [f"It has no dose named {role}." for role in _FILES[:2] if role not in files]
