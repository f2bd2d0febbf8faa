"""List the pairs of doses in a cohort: a CSV, or a folder with one folder per patient."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.io.cases import safe_name
from synthct.io.channels import plain_word
from synthct.io.folders import list_folder
from synthct.io.tables import read_csv

_FILES = ("reference", "evaluated", "structures", "registration")
_COLUMNS = (*_FILES, "name", "prescription", "target")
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
        cases = _in_table(path) if path.suffix.lower() in (".csv", ".tsv") else []
    if not any(listed.files for listed in cases):
        raise InputError(
            f"{path} lists no pairs of doses. Pass two doses; or a CSV with {_LAYOUT}; or a "
            "folder of patients' folders that hold files named reference and evaluated."
        )
    name, count = Counter(listed.case.name for listed in cases).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} has {count} cases named '{name}'. Give each its own name.")
    return cases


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


def _in_table(path: Path) -> list[DoseCase]:
    rows = read_csv(path, is_column=lambda cell: _role(cell) == "evaluated")
    if not rows:
        return []
    (_, header), *body = rows.items()
    columns = [_role(cell) for cell in header]
    for cell, column in zip(header, columns, strict=True):
        close = difflib.get_close_matches(column, _COLUMNS, 1, 0.75)
        if close and close[0] != column:
            raise InputError(f"{path} has the column '{cell}'. Did you mean '{close[0]}'?")
        if close and columns.count(column) > 1:
            raise InputError(f"{path} has two columns for '{column}'. Remove one.")
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line} has more cells than the header. Put quotes round a cell "
                "that holds a comma."
            )
    return [_in_row(dict(zip(columns, cells, strict=False)), path, line) for line, cells in body]


def _in_row(row: Mapping[str, str], table: Path, line: int) -> DoseCase:
    files = {
        role: table.parent / Path(row[role].strip('"').replace("\\", "/")).expanduser()
        for role in _FILES
        if row.get(role)
    }
    problems, prescription_gy = _lacking(files), None
    if stated := row.get("prescription"):
        try:
            prescription_gy = float(stated.casefold().removesuffix("gy").replace(",", "."))
        except ValueError:
            problems.append(f"The prescription '{stated}' is not a number of Gy, such as 60.")
    problem = f"{table}, line {line}: {' '.join(problems)}" if problems else None
    case = Case(safe_name(row.get("name") or f"line_{line}"), problem=problem)
    return DoseCase(case, files, prescription_gy, row.get("target") or None)


def _lacking(files: Mapping[str, Path]) -> list[str]:
    return [f"It has no dose named {role}." for role in _FILES[:2] if role not in files]
