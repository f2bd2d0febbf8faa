"""The code that `challenge zip` and `challenge container` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.io.images import read_mask, read_scan
from synthct.synthesis.ensemble import Ensemble
from synthct.workflows.batch import Failure
from synthct.workflows.predict.results import Prediction
from synthct.workflows.predict.scan import predict_scan
from synthct.workflows.sct_files import write_sct


@dataclass(frozen=True)
class Entry:
    """What was written for the challenge.

    Attributes:
        output: The zip, or the container's `results.json`.
        cases: The verdict on each sCT that was written.
        failures: The cases that gave no sCT.
        superseded: The folder that the failed cases' earlier sCTs were moved to, if any.
    """

    output: Path
    cases: Mapping[str, Prediction]
    failures: Sequence[Failure]
    superseded: Path | None = None


def require_models(ensemble: Ensemble, cases: Sequence[Case]) -> None:
    """Refuse, before predicting, a modality or region for which there is no model."""
    for case in cases:
        try:
            if case.source:
                ensemble.chosen_for(case.modality, case.region)
        except InputError as error:
            raise InputError(f"{case.name}: {error}") from error


def predict_to_file(ensemble: Ensemble, case: Case, path: Path) -> Prediction:
    """Write a case's sCT as an image file, on its source's grid and with air outside its mask."""
    scan = read_scan(case.source, modality=case.modality)
    mask = read_mask(case.mask, like=scan.grid) if case.mask else None
    result = predict_scan(scan, ensemble, mask=mask, region=case.region)
    assert result.sct is not None
    write_sct(result.sct, path, scan, result.provenance)
    return result.without_images()
