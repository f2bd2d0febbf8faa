"""Write registered CTs, and the case lists with which a model is commissioned on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from synthct.core.case import Case
from synthct.core.hounsfield import AIR_HU
from synthct.core.progress import Progress
from synthct.core.provenance import Provenance
from synthct.core.safe_write import output_folder
from synthct.core.scan import SOLE_CHANNEL
from synthct.core.verdict import overall
from synthct.core.volume import Volume
from synthct.imaging.morphology import on_axes_of
from synthct.io.file_lists import relative_text
from synthct.io.images import read_scan, write_image
from synthct.io.tables import write_csv
from synthct.synthesis.prepared import PreparedCase, PreparedData
from synthct.workflows.sct_output import Destination

EXPORT_FOLDER = "registered"
CASE_LISTS = ("training.csv", "validation.csv", "test.csv")


def export_references(
    prepared: PreparedData,
    cases: Sequence[PreparedCase],
    listed: Mapping[str, Case],
    progress: Progress,
) -> dict[str, Case]:
    """Write each CT on its source's grid and in its format; return the cases that point to them."""
    exported, final = {}, prepared.folder / EXPORT_FOLDER
    with output_folder(final, overwrite=True, ours=["*"]) as partial:
        for number, case in enumerate(cases):
            progress("Exporting", number / len(cases), case.name)
            ct_name = _export(prepared, case, listed[case.name], partial / case.name)
            paths = {"ct": final / case.name / ct_name, "mask": final / case.name / "mask.mha"}
            exported[case.name] = replace(listed[case.name], ct=paths["ct"], mask=paths["mask"])
    progress("Exporting", 1.0, "")
    return exported


def withdraw_case_lists(folder: Path) -> bool:
    """Remove the lists of an earlier split, and say whether there was an export."""
    for name in CASE_LISTS:
        (folder / name).unlink(missing_ok=True)
    return (folder / EXPORT_FOLDER).exists()


def write_case_lists(
    folder: Path, cases: Sequence[PreparedCase], listed: Mapping[str, Case]
) -> None:
    """Write a CSV for each split that has cases, which `predict` and `evaluate` both read."""
    for name in CASE_LISTS:
        path = folder / name
        rows = [_row(listed[case.name], folder) for case in cases if case.split == path.stem]
        if rows:
            write_csv(path, rows, overwrite=True)


def _export(prepared: PreparedData, case: PreparedCase, files: Case, folder: Path) -> str:
    scan, pair = read_scan(files.source, modality=files.modality), prepared.read_pair(case)

    def on_scan(array: np.ndarray) -> Volume:
        return on_axes_of(pair.source.body.with_array(array), scan.grid)

    like = next(iter(files.source.values()))
    destination = Destination.named(folder / "ct", like=like, scan=scan, overwrite=False)
    provenance = Provenance(
        "registration", overall(case.checks), kvp=case.kvp, label="Registered CT"
    )
    ct = on_scan(np.where(pair.measured, pair.ct_hu, AIR_HU))
    destination.write(ct, scan=scan, provenance=provenance)
    write_image(
        on_scan(pair.source.body.array & pair.measured), folder / "mask.mha", overwrite=False
    )
    return destination.path.name


def _row(case: Case, folder: Path) -> dict[str, str]:
    column = str(case.modality).lower()
    files = {column if name == SOLE_CHANNEL else f"mr_{name}": p for name, p in case.source.items()}
    paths = {**files, "ct": case.ct}
    row = {role: relative_text(path, folder) for role, path in paths.items() if path}
    return {"name": case.name, **row, "region": case.region or ""}
