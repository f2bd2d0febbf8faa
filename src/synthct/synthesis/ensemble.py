"""Run one or more models on a scan, and average their results on its grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from synthct.core.errors import InputError
from synthct.core.hounsfield import AIR_HU
from synthct.core.progress import Progress
from synthct.core.scan import Scan
from synthct.core.settings import Settings, suggestion
from synthct.core.volume import Volume
from synthct.imaging.body import body_mask
from synthct.imaging.morphology import axial, on_axes_of
from synthct.learning.hardware import Hardware
from synthct.learning.method import Estimate
from synthct.learning.store import Model
from synthct.synthesis.model_choice import channels_for
from synthct.synthesis.preprocessing import Source, from_network, to_network

_KEPT_RIM_MM = 3.0


@dataclass(frozen=True, eq=False)
class Synthesis:
    """What an ensemble made of a scan.

    Attributes:
        sct: Float32 HU on the scan's grid.
        scan: The input, with the model's channels only.
        source: What the models were given, before any bias correction.
        raw_error: The first model's uncalibrated expected error, in units of 1000 HU, on its own
            grid; None if its method has none.
    """

    sct: Volume
    scan: Scan
    source: Source
    raw_error: Volume | None


@dataclass(frozen=True)
class Ensemble:
    """Models for one modality and set of channels, and how to run them.

    Attributes:
        settings: Changes to each method's settings, such as the flow's `steps`.
        mirror: Average each model over the four left-right and head-foot mirrors.
        seed: Of any noise that a method draws.
    """

    models: Sequence[Model]
    hardware: Hardware
    settings: Mapping[str, Any]
    mirror: bool = False
    seed: int = 0

    def method_settings(self, model: Model) -> Settings:
        """Return one model's settings for prediction, or refuse those that it does not have."""
        keys = model.method.prediction_keys
        for key in self.settings:
            if key not in keys:
                raise InputError(
                    f"A {model.card.recipe.method} model has no setting '{key}' for prediction. "
                    f"{suggestion(key, keys)}"
                )
        changed: Settings = model.method.settings.changed(**self.settings)
        return changed

    def recorded_settings(self) -> dict[str, Any]:
        """Return all that affects the voxels, besides the models."""
        first = self.models[0]
        own = self.method_settings(first).model_dump(include=set(first.method.prediction_keys))
        return {
            **own,
            "mirror": self.mirror,
            "seed": self.seed,
            "precision": self.hardware.precision,
        }

    def synthesise(self, scan: Scan, *, mask: Volume | None, progress: Progress) -> Synthesis:
        """Return the mean sCT, with air outside `mask`, or by default beyond the skin."""
        first = self.models[0]
        names = channels_for(scan, first)
        scan = replace(scan, channels={name: scan.channels[own] for name, own in names.items()})
        if mask is not None and not mask.array.any():
            raise InputError("The mask is empty. Pass a body mask with 1 inside the patient.")
        body = mask or body_mask(scan, modality=first.card.modality)
        source = Source.of(scan, modality=first.card.modality, body=body)

        sct, raw_error = self._run(first, source, self._part(progress, 0))
        if len(self.models) > 1:
            for index, model in enumerate(self.models[1:], 1):
                sct.array[:] += self._run(model, source, self._part(progress, index))[0].array
            sct.array[:] /= len(self.models)
        if mask is not None or any(model.card.recipe.preparation.masked for model in self.models):
            kept = (source.body if mask else source.body_and_rim(_KEPT_RIM_MM)).array
            if scan.field_of_view is not None:
                kept = kept & axial(scan.field_of_view).array
            np.copyto(sct.array, AIR_HU, where=~kept)
        return Synthesis(on_axes_of(sct, scan.grid), scan, source, raw_error)

    def _run(
        self, model: Model, source: Source, progress: Progress
    ) -> tuple[Volume, Volume | None]:
        recipe = model.card.recipe
        values, grid = to_network(source.corrected(recipe.preparation), recipe)
        sct, error = self._estimate(model, torch.from_numpy(values), progress)
        del values
        raw_error = None if error is None else Volume(error.numpy(), grid)
        on_scan = from_network(Volume(sct.numpy(), grid), source.body.grid, recipe.preprocessing)
        return on_scan, raw_error

    def _estimate(self, model: Model, source: torch.Tensor, progress: Progress) -> Estimate:
        method, settings = model.method, self.method_settings(model)
        method.network.to(self.hardware.device)
        with torch.no_grad(), self.hardware.autocast():
            mean = method.synthesise(source, settings, seed=self.seed, progress=progress)
            for count, axes in enumerate([(-1,), (-3,), (-3, -1)] if self.mirror else [], 2):
                other = method.synthesise(
                    source.flip(axes), settings, seed=self.seed, progress=progress
                )
                for total, mirrored in zip(mean, other, strict=True):
                    if total is not None and mirrored is not None:
                        total.lerp_(mirrored.flip(axes), 1 / count)
        return mean

    def _part(self, progress: Progress, index: int) -> Progress:
        return lambda stage, done, remark: progress(
            stage, (index + done) / len(self.models), remark
        )
