"""`synthct challenge zip`: the entry for SynthRAD's validation phase."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, is_zipfile

from synthct.core.arguments import checked_arguments
from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.progress import Progress, silent
from synthct.io.cases import find_cases
from synthct.learning.hardware import DeviceName, Precision
from synthct.learning.store import ModelSource
from synthct.storage.paths import PathLike, matches
from synthct.synthesis.ensemble import Ensemble
from synthct.workflows.batch import require_some_result, run_batch
from synthct.workflows.challenge.case import Entry, predict_to_file, require_models
from synthct.workflows.outputs import Outputs, Place
from synthct.workflows.predict.results import Prediction


@checked_arguments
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

    If a case gives no sCT, the others go to `NAME.incomplete.zip`, as submissions are limited.

    Args:
        cases: The validation folder of one task, as downloaded.
        output: The zip file to write.
        model, settings, mirror, device, precision: As for `predict`.

    Example:
        >>> list(synthct.challenge.zip("validation", "entry.zip", model="model").cases)
        ['1ABA900']
    """
    output = Path(output)
    if output.suffix.lower() != ".zip":
        raise InputError(f"{output} is to be a zip file. End its name with .zip.")
    outputs, incomplete = Outputs(overwrite=overwrite), output.with_suffix(".incomplete.zip")
    outputs.claim(
        Place(output, None, _is_entry, recorded=False),
        Place(incomplete, None, _is_entry, always_replace=True, recorded=False),
    )
    listed = find_cases(Path(cases))
    if len({case.modality for case in listed if case.source}) > 1:
        raise InputError(
            f"{cases} holds both MR and CBCT cases, but each task has its own entry. "
            "Pass the folder of one task, such as Task1."
        )
    ensemble = Ensemble.load(
        model, device=device, precision=precision, settings=settings, mirror=mirror
    )
    require_models(ensemble, listed)

    with outputs, outputs.staged(output) as partial:
        with ZipFile(partial, "w", ZIP_DEFLATED, compresslevel=1) as archive:

            def add(case: Case) -> Prediction:
                with outputs.staged(output):  # A full disk must stop the whole batch.
                    result = predict_to_file(ensemble, case, partial.with_suffix(".mha"))
                    archive.write(partial.with_suffix(".mha"), f"sct_{case.name}.mha")
                return result

            results, failures = run_batch(listed, add, stage="Predicting", progress=progress)
        require_some_result(results, failures, cohort=cases)
        outputs.remove(incomplete)
        if failures:
            with outputs.staged(incomplete) as other:
                partial.replace(other)
            outputs.set_aside([output], beside=output)  # An earlier zip would pass for the new one.
    return Entry(incomplete if failures else output, results, failures, outputs.superseded)


def _is_entry(path: Path) -> bool:
    """Recognise a challenge entry by the names of the files in the zip."""
    if not is_zipfile(path):
        return False
    with ZipFile(path) as archive:
        return all(matches(name, ["sct_*.mha"]) for name in archive.namelist())
