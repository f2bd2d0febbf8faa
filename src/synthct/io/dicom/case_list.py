"""Turn the pairings of a DICOM export into a case list that `find_cases` reads."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from synthct.io.dicom.acquisition import read_date
from synthct.io.dicom.pairing import Pairing
from synthct.io.dicom.stacks import Stack
from synthct.io.file_lists import LIST_SUFFIX, file_list_text, relative_text

_RT_COLUMNS = ("registration", "structures", "plan", "dose")


def case_list(
    pairings: Sequence[Pairing], path: Path, *, stacks: Sequence[Stack]
) -> tuple[list[dict[str, str]], dict[Path, str]]:
    """Return the rows of a CSV at `path`, one per pairing, and the text of its file lists.

    A series that shares its folder with others among `stacks` gets a list of its files, in a
    folder beside the CSV. The export itself is never changed.
    """
    series_paths = _SeriesPaths(stacks, path)
    cells = [_image_cells(pairing, series_paths) for pairing in pairings]
    image_columns = sorted({column for row in cells for column in row} - {"ct"})
    rows = []
    for count, (pairing, images) in enumerate(zip(pairings, cells, strict=True), 1):
        row = {"name": f"case_{count:03d}", "patient": pairing.patient_id}
        row["problem"] = " ".join(pairing.problems)
        row |= {column: images.get(column, "") for column in (*image_columns, "ct")}
        for kind in _RT_COLUMNS:
            found = pairing.rt.get(kind)
            row[kind] = relative_text(found.path, path.parent) if found else ""
        for role, stack in (("source", next(iter(pairing.source), None)), ("ct", pairing.ct)):
            row[f"{role}_date"] = str((stack and read_date(stack.header)) or "")
            row[f"{role}_description"] = stack.description if stack else ""
        rows.append(row)
    return rows, series_paths.file_lists


def file_lists_folder(table: Path) -> Path:
    return table.with_name(f"{table.stem}_series")


class _SeriesPaths:
    """Gives each stack a path that selects it alone: its folder, or else a list of its files."""

    def __init__(self, stacks: Sequence[Stack], table: Path) -> None:
        self.start, self.folder = table.parent, file_lists_folder(table)
        self.file_lists: dict[Path, str] = {}
        self.stacks_under = Counter[Path]()
        for stack in stacks:
            folders = {path.parent for path in stack.paths}
            self.stacks_under.update({up for own in folders for up in (own, *own.parents)})

    def cell(self, stack: Stack) -> str:
        path = Path(os.path.commonpath(stack.paths))
        # Unlike the CSV, a file list can hold a name that is invalid in this system's encoding.
        if self.stacks_under[path] > 1 or not str(path).isprintable():
            # The list is named by its content, so an older CSV never leads to another patient.
            digest = hashlib.sha256(b"\0".join(map(os.fsencode, stack.paths))).hexdigest()
            path = self.folder / (digest[:16] + LIST_SUFFIX)
            if path not in self.file_lists:
                self.file_lists[path] = file_list_text(stack.paths, folder=self.folder)
        return relative_text(path, self.start)


def _image_cells(pairing: Pairing, series_paths: _SeriesPaths) -> dict[str, str]:
    cells = {"ct": series_paths.cell(pairing.ct)} if pairing.ct else {}
    for stack in pairing.source:
        mr_column = f"mr_{stack.channel}" if len(pairing.source) > 1 else "mr"
        column = "cbct" if stack.acquisition.modality == "CBCT" else mr_column
        cells[column] = series_paths.cell(stack)
    return cells
