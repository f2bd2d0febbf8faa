"""One scan in memory to an sCT, its verdict and its provenance. Every interface takes this path."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks
from synthct.core.progress import Progress
from synthct.core.provenance import Provenance
from synthct.core.results import NOT_IN_JSON
from synthct.core.scan import Modality, Scan
from synthct.core.verdict import Check, Verdict, overall, reasons, worst
from synthct.core.volume import Volume

if TYPE_CHECKING:  # With a planning CT alone, torch is never loaded.
    from synthct.core.structures import StructureSet
    from synthct.learning.hardware import DeviceName, Hardware, Precision
    from synthct.learning.store import Model, ModelSource
    from synthct.sampling.resample import Warp
    from synthct.synthesis.ensemble import Ensemble
    from synthct.synthesis.planning_ct import Planning


@dataclass(frozen=True, eq=False)
class Prediction:
    """An sCT and whether to trust it.

    Attributes:
        reasons: Why the verdict is not `pass`, worst first.
        notes: What reading the scan repaired or left out.
        output: Where the sCT was written; None if it was not.
        sct: In HU, on the scan's grid. It is there even if the verdict is `fail`. A cohort's
            results leave it out. With a planning CT it covers the whole body.
        origins: With a planning CT: 1 where a voxel of the sCT came from that, 2 from the scan, 3
            from a guess, and 0 outside the patient.
        warp: With a planning CT: from points of the scan to points of that CT.
        structures: The planning structures on the sCT, if any were given.
        links: Join the scan's frame to the sCT's, where that is the planning CT's.
        make_uncertainty: Computes `uncertainty`, at every nth row and column.
    """

    verdict: Verdict
    reasons: Sequence[str]
    checks: Sequence[Check]
    provenance: Provenance
    notes: Sequence[str]
    output: Path | None = None
    report: Path | None = None
    sct: Volume | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    origins: Volume | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    warp: Warp | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    structures: StructureSet | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    links: FrameLinks | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    make_uncertainty: Callable[[int], Volume] | None = field(
        default=None, repr=False, metadata=NOT_IN_JSON
    )

    @functools.cached_property
    def uncertainty(self) -> Volume | None:
        """Half the width of each voxel's 90% interval, in HU, on the sCT's grid.

        None with a planning CT, or if the model had no validation cases.
        """
        return self.make_uncertainty(1) if self.make_uncertainty else None

    def without_images(self) -> Prediction:
        return replace(
            self, sct=None, origins=None, warp=None, structures=None, make_uncertainty=None
        )


@dataclass(frozen=True)
class Predictor:
    """Loaded models and the options that hold for every scan. See `Ensemble`.

    With no models, every prediction needs a planning CT.
    """

    models: Sequence[Model] = ()
    hardware: Hardware | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    mirror: bool = False
    seed: int = 0

    @classmethod
    def load(
        cls,
        model: ModelSource,
        *,
        device: DeviceName,
        precision: Precision,
        settings: Mapping[str, Any] | None,
        mirror: bool,
        seed: int = 0,
    ) -> Predictor:
        """Open models, to run with the options of `synthct.predict`."""
        from synthct.learning.hardware import Hardware
        from synthct.learning.store import load_models

        if seed < 0:
            raise InputError(f"--seed is a whole number from 0 up, not {seed}.")
        hardware = Hardware.pick(device, precision)
        return cls(load_models(model), hardware, settings or {}, mirror, seed)

    @property
    def modality(self) -> Modality | None:
        """What the models take, if they all take the same."""
        modalities = {model.card.modality for model in self.models}
        return modalities.pop() if len(modalities) == 1 else None

    def ensemble(self, *, modality: Modality | None, region: str | None) -> Ensemble:
        """Return the models for such a scan, or refuse it."""
        from synthct.learning.hardware import Hardware
        from synthct.synthesis.ensemble import Ensemble
        from synthct.synthesis.model_choice import models_for

        models = models_for(self.models, modality=modality, region=region)
        ensemble = Ensemble(
            models, self.hardware or Hardware.pick(), self.settings, self.mirror, self.seed
        )
        for model in models:
            ensemble.method_settings(model)
        return ensemble

    def predict(
        self,
        scan: Scan,
        *,
        mask: Volume | None,
        region: str | None,
        progress: Progress,
        planning: Planning | None = None,
    ) -> Prediction:
        """Return the sCT of a scan, whatever its verdict."""
        if planning is None:
            return self._by_models(scan, mask, region, progress, filled_in=False)
        if not self.models:
            return _with_planning_ct(scan, planning, None, progress)
        first = self._by_models(scan, mask, region, progress, filled_in=True)
        known = replace(scan.acquisition, modality=self.modality or scan.acquisition.modality)
        return _with_planning_ct(replace(scan, acquisition=known), planning, first, progress)

    def _by_models(
        self,
        scan: Scan,
        mask: Volume | None,
        region: str | None,
        progress: Progress,
        *,
        filled_in: bool,
    ) -> Prediction:
        from synthct.qa.scan.checks import prediction_checks
        from synthct.qa.scan.uncertainty import uncertainty_map
        from synthct.synthesis.preprocessing import fingerprint

        try:
            ensemble = self.ensemble(modality=scan.acquisition.modality, region=region)
        except InputError as error:
            raise InputError(f"{scan.name}: {error}") from error
        synthesis = ensemble.synthesise(scan, mask=mask, progress=progress)
        card = ensemble.models[0].card
        checks = prediction_checks(
            synthesis, [model.card for model in ensemble.models], filled_in=filled_in
        )
        provenance = Provenance(
            method="+".join(dict.fromkeys(model.card.recipe.method for model in ensemble.models)),
            verdict=overall(checks),
            model_checksums=tuple(model.checksum for model in ensemble.models),
            settings=ensemble.recorded_settings() | {"given_mask": mask is not None},
            kvp=card.scope.kvp,
            trained_on=fingerprint(scan)
            in {used for model in ensemble.models for used in model.card.scope.fingerprints},
        )
        make_uncertainty = None
        if card.calibration:
            make_uncertainty = functools.partial(
                uncertainty_map, synthesis.sct, synthesis.raw_error, card.calibration
            )
        return Prediction(
            provenance.verdict,
            reasons(checks),
            checks,
            provenance,
            scan.notes,
            sct=synthesis.sct,
            make_uncertainty=make_uncertainty,
        )


def _with_planning_ct(
    scan: Scan, planning: Planning, first: Prediction | None, progress: Progress
) -> Prediction:
    """Correct the scan against the planning CT, or complete a model's `first` result from it."""
    from synthct.synthesis.planning_ct import adapt_planning_ct

    modality = _source_modality(scan)
    adapted = adapt_planning_ct(
        scan, planning, modality=modality, model_sct=first.sct if first else None, progress=progress
    )
    by_name = {check.name: check for check in (first.checks if first else ())}
    for check in adapted.checks:  # Both routes look for metal.
        by_name[check.name] = worst([check, by_name.get(check.name, check)])
    checks = list(by_name.values())
    settings = {"modality": modality, "frame": planning.frame, "couch": planning.couch}
    provenance = Provenance(
        method=f"{first.provenance.method}+planning-ct" if first else "planning-ct",
        verdict=overall(checks),
        model_checksums=first.provenance.model_checksums if first else (),
        settings={**(first.provenance.settings if first else {}), **settings},
        kvp=planning.ct.acquisition.kvp,
        trained_on=first.provenance.trained_on if first else None,
    )
    structures = adapted.structures
    return Prediction(
        provenance.verdict,
        reasons(checks),
        checks,
        provenance,
        (*scan.notes, *planning.ct.notes, *(structures.notes if structures else ())),
        sct=adapted.sct,
        origins=adapted.origins,
        warp=adapted.registration.warp,
        structures=structures,
        links=planning.links,
    )


def _source_modality(scan: Scan) -> Literal["MR", "CBCT"]:
    """A CBCT's header often says CT. Where there is no header, only a CBCT is far below zero."""
    if scan.acquisition.modality is not None:
        return "MR" if scan.acquisition.modality == "MR" else "CBCT"
    return "CBCT" if next(iter(scan.channels.values())).array.min() < -500 else "MR"
