"""One scan in memory to an sCT, its verdict and its provenance. Every interface takes this path."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from synthct.core.errors import InputError
from synthct.core.progress import Progress
from synthct.core.provenance import Provenance
from synthct.core.results import NOT_IN_JSON
from synthct.core.scan import Modality, Scan
from synthct.core.verdict import Check, Verdict, overall, reasons
from synthct.core.volume import Volume
from synthct.learning.hardware import Hardware
from synthct.learning.store import Model
from synthct.qa.prediction_checks import prediction_checks
from synthct.synthesis.ensemble import Ensemble
from synthct.synthesis.model_choice import models_for


@dataclass(frozen=True, eq=False)
class Prediction:
    """An sCT and whether to trust it.

    Attributes:
        reasons: Why the verdict is not `pass`, worst first.
        notes: What reading the scan repaired or left out.
        output: Where the sCT was written; None if it was not.
        sct: In HU, on the scan's grid. It is there even if the verdict is `fail`. A cohort's
            results leave it out.
    """

    verdict: Verdict
    reasons: Sequence[str]
    checks: Sequence[Check]
    provenance: Provenance
    notes: Sequence[str]
    output: Path | None = None
    sct: Volume | None = field(default=None, repr=False, metadata=NOT_IN_JSON)

    def without_images(self) -> Prediction:
        return replace(self, sct=None)


@dataclass(frozen=True)
class Predictor:
    """Loaded models and the options that hold for every scan. See `Ensemble`."""

    models: Sequence[Model]
    hardware: Hardware
    settings: Mapping[str, Any] = field(default_factory=dict)
    mirror: bool = False
    seed: int = 0

    @property
    def modality(self) -> Modality | None:
        """What the models take, if they all take the same."""
        modalities = {model.card.modality for model in self.models}
        return modalities.pop() if len(modalities) == 1 else None

    def ensemble(self, *, modality: Modality | None, region: str | None) -> Ensemble:
        """Return the models for such a scan, or refuse it."""
        models = models_for(self.models, modality=modality, region=region)
        ensemble = Ensemble(models, self.hardware, self.settings, self.mirror, self.seed)
        for model in models:
            ensemble.method_settings(model)
        return ensemble

    def predict(
        self, scan: Scan, *, mask: Volume | None, region: str | None, progress: Progress
    ) -> Prediction:
        """Return the sCT of a scan, whatever its verdict."""
        try:
            ensemble = self.ensemble(modality=scan.acquisition.modality, region=region)
        except InputError as error:
            raise InputError(f"{scan.name}: {error}") from error
        synthesis = ensemble.synthesise(scan, mask=mask, progress=progress)
        card = ensemble.models[0].card
        checks = prediction_checks(synthesis, card)
        provenance = Provenance(
            method="+".join(dict.fromkeys(model.card.recipe.method for model in ensemble.models)),
            verdict=overall(checks),
            model_checksums=tuple(model.checksum for model in ensemble.models),
            settings=ensemble.recorded_settings() | {"given_mask": mask is not None},
            kvp=card.scope.kvp,
        )
        return Prediction(
            provenance.verdict, reasons(checks), checks, provenance, scan.notes, sct=synthesis.sct
        )
