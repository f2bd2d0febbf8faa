"""Export the registered CTs, and the case lists for commissioning a model on them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.hounsfield import AIR_HU
from synthct.core.progress import Progress
from synthct.core.provenance import REGISTERED, Provenance
from synthct.core.scan import SOLE_CHANNEL
from synthct.core.verdict import overall
from synthct.core.volume import Volume
from synthct.imaging.morphology import on_axes_of
from synthct.io.cases import find_cases
from synthct.io.file_lists import input_files, relative_text
from synthct.io.formats.image_file import WRITTEN_SUFFIXES, write_image_file
from synthct.io.images import has_image_suffix, read_scan
from synthct.storage.paths import matches, unused_path
from synthct.synthesis.prepared import PreparedCase, PreparedData
from synthct.workflows.outputs import Outputs, Place
from synthct.workflows.sct_files import SERIES_FILES, sct_path, write_sct

EXPORT_FOLDER = "registered"
_MASK_NAME = "mask.mha"
_RT_COLUMNS = ("registration", "structures", "plan")
_OUR_COLUMNS = ("name", "mr*", "cbct", "ct", "mask", *_RT_COLUMNS, "patient", "region")


def export_place(prepared: PreparedData) -> Place:
    """Return the folder of registered CTs, which every run brings up to date."""
    names = (*(f"ct{suffix}" for suffix in WRITTEN_SUFFIXES), f"ct/{SERIES_FILES[0]}", _MASK_NAME)
    return Place(
        prepared.folder / EXPORT_FOLDER, [f"*/{name}" for name in names], always_replace=True
    )


def export_references(
    prepared: PreparedData,
    cases: Sequence[PreparedCase],
    listed: Sequence[Case],
    outputs: Outputs,
    progress: Progress,
) -> list[str]:
    """Write each CT on its source's grid and in its format, and a CSV for each split with cases.

    Returns:
        Notes on lists that the user has written or edited, and that no longer fit their split.
    """
    rows, by_name = defaultdict(list), {case.name: case for case in listed}
    outputs.remove(prepared.folder / EXPORT_FOLDER)
    for number, case in enumerate(cases, 1):
        exported = _export(prepared, case, by_name[case.name], outputs)
        rows[case.split].append(_row(exported, prepared.folder))
        progress("Exporting", number / len(cases), case.name)
    notes = []
    for split in ("training", "validation", "test"):
        path = prepared.folder / f"{split}.csv"
        if _list_place(path).obstacle():
            kept_names = _case_names(path)
            if not rows[split] and kept_names & {case.name for case in cases}:
                notes.append(f"{path} is your own and was kept, but there are no {split} cases.")
            if not rows[split] or kept_names == {row["name"] for row in rows[split]}:
                continue
            own, path = path, unused_path(prepared.folder, f"{split}.new", ".csv")
            notes.append(
                f"{own} is your own and was kept, but the {split} cases are now in {path}."
            )
        outputs.claim(_list_place(path))
        outputs.remove(path)
        if rows[split]:
            outputs.write_csv(path, rows[split])
    return notes


def _list_place(path: Path) -> Place:
    def recognise(file: Path) -> bool:
        header, _, rows = file.read_text(encoding="utf-8", errors="replace").partition("\n")
        has_our_columns = all(matches(cell, _OUR_COLUMNS) for cell in header[1:].split(","))
        return header.startswith("\ufeff") and has_our_columns and f"{EXPORT_FOLDER}/" in rows

    return Place(path, None, recognise, always_replace=True)


def _case_names(table: Path) -> set[str]:
    try:
        return {case.name for case in find_cases(table)}
    except InputError:
        return set()


def _export(prepared: PreparedData, case: PreparedCase, files: Case, outputs: Outputs) -> Case:
    """Write a case's registered CT and mask, and return the case with those in place of its own."""
    scan, pair = read_scan(files.source, modality=files.modality), prepared.read_pair(case)

    def on_scan(array: np.ndarray) -> Volume:
        return on_axes_of(pair.source.body.with_array(array), scan.grid)

    folder = prepared.folder / EXPORT_FOLDER / case.name
    path = sct_path(folder / "ct", scan, like=files.source)
    provenance = Provenance(REGISTERED, overall(case.checks), kvp=case.kvp, label="Registered CT")
    # If the case has its own mask, `pair.measured` is already limited to it.
    inside = pair.measured if files.mask else pair.source.body.array & pair.measured
    with outputs.staged(folder) as partial:
        ct = on_scan(np.where(pair.measured, pair.ct_hu, AIR_HU))
        write_sct(ct, partial / path.name, scan, provenance)
        write_image_file(on_scan(inside), partial / _MASK_NAME)
    # A DICOM series may be resampled as it is written, and the mask would then not fit.
    return replace(
        files, ct=path, mask=folder / _MASK_NAME if files.mask and not scan.identity else None
    )


def _row(case: Case, folder: Path) -> dict[str, str]:
    column = str(case.modality).lower()
    files = {column if name == SOLE_CHANNEL else f"mr_{name}": p for name, p in case.source.items()}
    paths = {**files, "ct": case.ct, "mask": case.mask}
    # RT objects are in the original CT's coordinates. Only a frame UID prevents misplacing them.
    is_dicom = case.ct and not has_image_suffix(case.ct)
    for role in _RT_COLUMNS if is_dicom else ():
        if (path := getattr(case, role)) and not any(map(has_image_suffix, input_files(path))):
            paths[role] = path
    row = {role: relative_text(path, folder) for role, path in paths.items() if path}
    return {"name": case.name, **row, "patient": case.patient or "", "region": case.region or ""}
