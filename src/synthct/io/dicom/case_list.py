"""The pairings of an export, as a case list that `find_cases` reads."""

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
    """Return a row for each pairing of a CSV at `path`, and the text of each file list it names.

    A series that shares its folder with others among `stacks` gets a list of its files, in a
    folder beside the CSV. The export itself is never changed.
    """
    places = _Places(stacks, path)
    cells = [_image_cells(pairing, places) for pairing in pairings]
    image_columns = sorted({column for row in cells for column in row} - {"ct"})
    rows = [
        {"name": f"case_{count:03d}", "patient": pairing.patient_id}
        | {"problem": " ".join(pairing.problems)}
        | {column: images.get(column, "") for column in (*image_columns, "ct")}
        | {
            kind: relative_text(pairing.rt[kind].path, path.parent) if kind in pairing.rt else ""
            for kind in _RT_COLUMNS
        }
        | _descriptions("source", next(iter(pairing.source), None))
        | _descriptions("ct", pairing.ct)
        for count, (pairing, images) in enumerate(zip(pairings, cells, strict=True), 1)
    ]
    return rows, {
        places.folder / name: file_list_text(stack.paths, folder=places.folder)
        for stack, name in places.lists.items()
    }


def file_lists_folder(table: Path) -> Path:
    return table.with_name(f"{table.stem}_series")


class _Places:
    """Gives each stack a path that leads to it alone."""

    def __init__(self, stacks: Sequence[Stack], table: Path) -> None:
        self.start, self.folder = table.parent, file_lists_folder(table)
        self.lists: dict[Stack, str] = {}
        self.stacks_under = Counter(
            folder
            for stack in stacks
            for folder in {
                up for own in {p.parent for p in stack.paths} for up in (own, *own.parents)
            }
        )

    def cell(self, stack: Stack) -> str:
        path = Path(os.path.commonpath(stack.paths))
        # A list can also hold a name that is not text in this system's encoding.
        if self.stacks_under[path] > 1 or not str(path).isprintable():
            # Named by content: an older CSV can then never lead to another patient's series.
            digest = hashlib.sha256(b"\0".join(map(os.fsencode, stack.paths))).hexdigest()
            path = self.folder / self.lists.setdefault(stack, digest[:16] + LIST_SUFFIX)
        return relative_text(path, self.start)


def _image_cells(pairing: Pairing, places: _Places) -> dict[str, str]:
    cells = {"ct": places.cell(pairing.ct)} if pairing.ct else {}
    for stack in pairing.source:
        column = "cbct" if stack.acquisition.modality == "CBCT" else "mr"
        cells[f"mr_{stack.channel}" if column == "mr" and pairing.source[1:] else column] = (
            places.cell(stack)
        )
    return cells


def _descriptions(role: str, stack: Stack | None) -> dict[str, str]:
    return {
        f"{role}_date": str((stack and read_date(stack.header)) or ""),
        f"{role}_description": stack.description if stack else "",
    }
