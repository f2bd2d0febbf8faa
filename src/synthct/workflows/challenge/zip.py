"""`synthct challenge zip`: the entry for SynthRAD's validation phase."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.progress import Progress, silent
from synthct.io.cases import find_cases
from synthct.learning.hardware import DeviceName, Precision
from synthct.learning.store import ModelSource
from synthct.storage.paths import PathLike
from synthct.storage.safe_write import (
    output_file,
    remove,
    require_free_file,
    scratch_folder,
    together,
    writing,
)
from synthct.workflows.batch import require_some_result, run_batch
from synthct.workflows.challenge.case import Entry, require_models, write_sct
from synthct.workflows.predict.scan import Prediction, Predictor


def zip(
    cases: PathLike,
    output: PathLike,
    *,
    model: ModelSource,
    settings: Mapping[str, Any] | None = None,
    mirror: bool = False,
    device: DeviceName = "auto",
    precision: Precision = "auto",
    overwrite: bool = False,
    progress: Progress = silent,
) -> Entry:
    """Write a zip that holds `sct_<case>.mha` for every case, whatever its verdict.

    If a case gives no sCT, the others go to `NAME.incomplete.zip`, as entries are rationed.

    Args:
        cases: One task's validation tree, as downloaded.
        output: The zip.
        model, settings, mirror, device, precision: As for `predict`.
    """
    output = Path(output)
    if output.suffix.lower() != ".zip":
        raise InputError(f"{output} is to be a zip file. End its name with .zip.")
    require_free_file(output, overwrite=overwrite)
    listed = find_cases(Path(cases))
    if len({case.modality for case in listed if case.source}) > 1:
        raise InputError(
            f"{cases} holds both MR and CBCT cases, but each task has its own entry. "
            "Pass the folder of one task, such as Task1."
        )
    predictor = Predictor.load(
        model, device=device, precision=precision, settings=settings, mirror=mirror
    )
    require_models(predictor, listed)

    incomplete = output.with_suffix(".incomplete.zip")
    with scratch_folder(output) as scratch:
        with ZipFile(scratch / output.name, "w", ZIP_DEFLATED, compresslevel=1) as archive:

            def add(case: Case) -> Prediction:
                path = scratch / f"sct_{case.name}.mha"
                result = write_sct(predictor, case, path, overwrite=False)
                with writing(output):
                    archive.write(path, path.name)
                path.unlink()
                return result

            results, failures = run_batch(listed, add, stage="Predicting", progress=progress)
        require_some_result(results, failures, cohort=cases)
        written = incomplete if failures else output
        with together():
            with output_file(written, overwrite=overwrite or bool(failures)) as partial:
                (scratch / output.name).replace(partial)
            remove(incomplete)
    return Entry(written, results, failures)
