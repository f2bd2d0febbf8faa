"""Write registered CTs, and the case lists with which a model is commissioned on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from synthct.core.case import Case
from synthct.core.hounsfield import AIR_HU
from synthct.core.progress import Progress
from synthct.core.provenance import REGISTERED, Provenance
from synthct.core.scan import SOLE_CHANNEL
from synthct.core.verdict import overall
from synthct.core.volume import Volume
from synthct.imaging.morphology import on_axes_of
from synthct.io.file_lists import input_files, relative_text
from synthct.io.images import has_image_suffix, read_scan, write_image
from synthct.io.tables import write_csv
from synthct.storage.safe_write import output_folder, require_free_folder
from synthct.synthesis.prepared import PreparedCase, PreparedData
from synthct.workflows.sct_files import Destination, names_of_scts

EXPORT_FOLDER = "registered"
CASE_LISTS = ("training.csv", "validation.csv", "test.csv")
_MASK_NAME = "mask.mha"


def export_references(
    prepared: PreparedData,
    cases: Sequence[PreparedCase],
    listed: Mapping[str, Case],
    progress: Progress,
) -> None:
    """Write each CT on its source's grid and in its format, and a CSV for each split with cases."""
    rows, final = defaultdict(list), prepared.folder / EXPORT_FOLDER
    with output_folder(final, overwrite=True, ours=["*"], nested=_exported_files()) as partial:
        for number, case in enumerate(cases):
            progress("Exporting", number / len(cases), case.name)
            written = _export(prepared, case, listed[case.name], partial / case.name)
            files, place = listed[case.name], final / case.name
            # A DICOM series may be resampled as it is written, and the mask would then not fit.
            mask = place / _MASK_NAME if files.mask and not written.is_dicom else None
            files = replace(files, ct=place / written.path.name, mask=mask)
            rows[f"{case.split}.csv"].append(_row(files, prepared.folder, rt=written.is_dicom))
    progress("Exporting", 1.0, "")
    for name in CASE_LISTS:
        if rows[name]:
            write_csv(prepared.folder / name, rows[name], overwrite=True)


def require_free_export(prepared: PreparedData) -> None:
    """Refuse, before long work, to replace an export into which other files were put."""
    folder = prepared.folder / EXPORT_FOLDER
    if folder.exists():
        require_free_folder(folder, overwrite=True, ours=["*"], nested=_exported_files())


def _exported_files() -> tuple[str, ...]:
    from synthct.io.dicom.ct_series import SLICE_NAMES

    return (*names_of_scts("ct"), _MASK_NAME, *SLICE_NAMES)


def _export(prepared: PreparedData, case: PreparedCase, files: Case, folder: Path) -> Destination:
    scan, pair = read_scan(files.source, modality=files.modality), prepared.read_pair(case)

    def on_scan(array: np.ndarray) -> Volume:
        return on_axes_of(pair.source.body.with_array(array), scan.grid)

    like = next(iter(files.source.values()))
    destination = Destination.named(folder / "ct", like=like, scan=scan, overwrite=False)
    provenance = Provenance(REGISTERED, overall(case.checks), kvp=case.kvp, label="Registered CT")
    ct = on_scan(np.where(pair.measured, pair.ct_hu, AIR_HU))
    destination.write(ct, scan=scan, provenance=provenance)
    # What was measured lies within the case's own mask, if it has one.
    inside = pair.measured if files.mask else pair.source.body.array & pair.measured
    write_image(on_scan(inside), folder / _MASK_NAME, overwrite=False)
    return destination


def _row(case: Case, folder: Path, *, rt: bool) -> dict[str, str]:
    column = str(case.modality).lower()
    files = {column if name == SOLE_CHANNEL else f"mr_{name}": p for name, p in case.source.items()}
    paths = {**files, "ct": case.ct, "mask": case.mask}
    # These lie where the CT lay before. Only a frame's UID keeps them from being misplaced.
    for role in ("registration", "structures", "plan") if rt else ():
        if (path := getattr(case, role)) and not any(map(has_image_suffix, input_files(path))):
            paths[role] = path
    row = {role: relative_text(path, folder) for role, path in paths.items() if path}
    return {"name": case.name, **row, "patient": case.patient or "", "region": case.region or ""}
