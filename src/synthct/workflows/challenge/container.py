"""`synthct challenge container`: the entry point of a container for SynthRAD2025's test phase."""

from __future__ import annotations

import glob
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from synthct.core.arguments import checked_arguments
from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.progress import Progress, silent
from synthct.core.scan import SOLE_CHANNEL, Modality
from synthct.core.settings import suggestion
from synthct.io.formats.image_file import require_written_format
from synthct.io.images import has_image_suffix
from synthct.learning.hardware import DeviceName, Precision
from synthct.learning.store import ModelSource
from synthct.storage.ownership import is_marked
from synthct.storage.paths import PathLike
from synthct.synthesis.ensemble import Ensemble
from synthct.workflows.batch import failure_reasons, require_some_result, run_batch
from synthct.workflows.challenge.case import Entry, predict_to_file, require_models
from synthct.workflows.outputs import Outputs, Place
from synthct.workflows.predict.results import Prediction

_SOURCE_FOLDERS: dict[Modality, str] = {"MR": "mri", "CBCT": "cbct"}
_REGIONS = {"Head and Neck": "HN", "Abdomen": "AB", "Thorax": "TH"}
_REGION_NAME = "region.json"


@checked_arguments
def container(
    inputs: PathLike = "/input",
    output: PathLike = "/output",
    *,
    model: ModelSource,
    settings: Mapping[str, Any] | None = None,
    mirror: bool = False,
    device: DeviceName = "auto",
    precision: Precision = "auto",
    overwrite: bool = False,
    progress: Progress = silent,
) -> Entry:
    """Write each input's sCT under the input's file name, whatever its verdict.

    Args:
        inputs: The folder with `images/mri` or `images/cbct`, `images/body` and `region.json`.
        output: The folder to which `images/synthetic-ct` and, last, `results.json` are written.
        model, settings, mirror, device, precision: As for `predict`.

    Example:
        >>> synthct.challenge.container("input", "output", model="model").output.name
        'results.json'
    """
    inputs, results_file = Path(inputs), Path(output) / "results.json"
    ensemble = Ensemble.load(
        model, device=device, precision=precision, settings=settings, mirror=mirror
    )
    cases = _cases(inputs, wanted=ensemble.modality)
    require_models(ensemble, cases)
    folder, outputs = Path(output) / "images" / "synthetic-ct", Outputs(overwrite=overwrite)
    outputs.claim(
        Place(results_file), Place(folder, [glob.escape(c.name) for c in cases], is_marked)
    )

    def job(case: Case) -> Prediction:
        require_written_format(folder / case.name)
        with outputs.staged(folder / case.name) as partial:
            return predict_to_file(ensemble, case, partial)

    with outputs:
        results, failures = run_batch(cases, job, stage="Predicting", progress=progress)
        require_some_result(results, failures, cohort=inputs)
        errors = failure_reasons(failures)
        outputs.set_aside((folder / name for name in errors), beside=folder)
        records = [_result(c, folder / c.name, errors.get(c.name), inputs) for c in cases]
        outputs.write_text(results_file, json.dumps(records, indent=2))
    return Entry(results_file, results, failures, outputs.superseded)


def _result(case: Case, sct: Path, error: str | None, inputs: Path) -> dict[str, object]:
    return {
        "outputs": [] if error else [_record(sct)],
        "inputs": [
            _record(case.source[SOLE_CHANNEL]),
            _record(case.mask),
            _record(inputs / _REGION_NAME, kind="String"),
        ],
        "error_messages": [error] if error else [],
    }


def _cases(inputs: Path, *, wanted: Modality | None) -> list[Case]:
    """Pair images and masks by their order, as the platform's file names mean nothing."""
    images = inputs / "images"
    found = {kind: _image_files(images / name) for kind, name in _SOURCE_FOLDERS.items()}
    tasks = [kind for kind, files in found.items() if files]
    modality = wanted if wanted in tasks else tasks[0] if len(tasks) == 1 else None
    if modality is None:
        raise InputError(
            f"{images} has {'images in both' if tasks else 'no image in either'} of its folders "
            "mri and cbct. Put the scan in one of them."
        )
    masks = _image_files(images / "body")
    if len(masks) != len(found[modality]):
        raise InputError(
            f"{images / 'body'} holds {len(masks)} mask(s) for {len(found[modality])} image(s). "
            "Give one mask for each."
        )
    region = _read_region(inputs / _REGION_NAME)
    return [
        Case(image.name, {SOLE_CHANNEL: image}, modality, mask=mask, region=region)
        for image, mask in zip(found[modality], masks, strict=True)
    ]


def _image_files(folder: Path) -> list[Path]:
    return sorted(filter(has_image_suffix, folder.glob("[!.]*")))


def _read_region(path: Path) -> str:
    try:
        name = str(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise InputError(
            f'{path} is missing or is not JSON. Write the region in it, in quotes: "Abdomen".'
        ) from error
    if name not in _REGIONS:
        raise InputError(f"{path} names the unknown region '{name}'. {suggestion(name, _REGIONS)}")
    return _REGIONS[name]


def _record(path: Path | None, *, kind: str = "metaio_image") -> dict[str, str]:
    return {"type": kind, "filename": str(path)}
