"""What the challenge's two kinds of entry share: every case is written, whatever its verdict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.progress import silent
from synthct.io.images import read_mask, read_scan
from synthct.workflows.batch import Failure
from synthct.workflows.predict.scan import Prediction, Predictor
from synthct.workflows.sct_files import Destination


@dataclass(frozen=True)
class Entry:
    """What was written for the challenge.

    Attributes:
        output: The zip, or the container's `results.json`.
        cases: The verdict on each sCT that was written.
        failures: The cases that gave no sCT.
    """

    output: Path
    cases: Mapping[str, Prediction]
    failures: Sequence[Failure]


def require_models(predictor: Predictor, cases: Sequence[Case]) -> None:
    """Refuse, before long work, a task or region that no model is for."""
    for case in cases:
        try:
            if case.source:
                predictor.ensemble(modality=case.modality, region=case.region)
        except InputError as error:
            raise InputError(f"{case.name}: {error}") from error


def write_sct(predictor: Predictor, case: Case, path: Path, *, overwrite: bool) -> Prediction:
    """Write a case's sCT as an image file, on its source's grid and with air outside its mask."""
    scan = read_scan(case.source, modality=case.modality)
    mask = read_mask(case.mask, like=scan.grid) if case.mask else None
    result = predictor.predict(scan, mask=mask, region=case.region, progress=silent)
    assert result.sct is not None
    destination = Destination(path, is_dicom=False, overwrite=overwrite)
    destination.write(result.sct, scan=scan, provenance=result.provenance)
    return result.without_images()
