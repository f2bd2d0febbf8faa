"""Run one or more models on a scan, and average their results on its grid."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from synthct.core.errors import InputError
from synthct.core.hounsfield import AIR_HU
from synthct.core.progress import Progress
from synthct.core.recipe import Recipe
from synthct.core.scan import Scan
from synthct.core.settings import Settings, suggestion
from synthct.core.volume import Array, Volume
from synthct.imaging.body import body_mask
from synthct.imaging.metal import Metal
from synthct.imaging.morphology import axial, on_axes_of
from synthct.learning.hardware import Hardware
from synthct.learning.method import Estimate, Method
from synthct.learning.store import Model
from synthct.synthesis.cbct_metal import keep_metal
from synthct.synthesis.features import body_features
from synthct.synthesis.model_choice import channels_for
from synthct.synthesis.preprocessing import Source, from_network, to_network

_KEPT_RIM_MM = 3.0
_COMPARED = np.s_[:, ::4, ::4]


@dataclass(frozen=True, eq=False)
class Synthesis:
    """What an ensemble made of a scan.

    Attributes:
        sct: Float32 HU on the scan's grid.
        scan: The input, with the model's channels only.
        source: What the first model was given, after any bias correction.
        raw_error: The first model's uncalibrated expected error, in units of 1000 HU, on its own
            grid; None if its method has none.
        disagreement_hu: The mean distance of the models' results from their mean, in the body;
            None for one model.
        features: What each model saw in the body; see `body_features`.
        metal: What was copied into the sCT from a CBCT; None for an MR.
    """

    sct: Volume
    scan: Scan
    source: Source
    raw_error: Volume | None
    disagreement_hu: float | None = None
    features: Sequence[Array | None] = (None,)
    metal: Metal | None = None


class NetworkResult(NamedTuple):
    """One network's CT in HU on the source's grid, any raw error on its own, and its features."""

    sct: Volume
    raw_error: Volume | None
    features: Array | None


@dataclass(frozen=True)
class Ensemble:
    """Models for one modality and set of channels, and how to run them.

    Attributes:
        settings: Changes to each method's settings, such as the flow's `steps`.
        mirror: Average each model over the scan and its left-right mirror image.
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

        sources = self._corrected(source)
        (sct, raw_error, _), features, disagreement_hu = self._averaged(sources, progress)
        metal = keep_metal(sct, source) if source.modality == "CBCT" else None
        if mask is not None or any(model.card.recipe.preparation.masked for model in self.models):
            kept = (source.body if mask else source.body_and_rim(_KEPT_RIM_MM)).array
            if scan.field_of_view is not None:
                kept = kept & axial(scan.field_of_view).array
            np.copyto(sct.array, AIR_HU, where=~kept)
        sct = on_axes_of(sct, scan.grid)
        return Synthesis(sct, scan, sources[0], raw_error, disagreement_hu, features, metal)

    def _corrected(self, source: Source) -> list[Source]:
        """Return what each model is given. N4 is slow, so those that want it share one run."""
        wanted = [model.card.recipe.preparation for model in self.models]
        kinds = {preparation.bias_correction: preparation for preparation in wanted}
        made = {kind: source.corrected(preparation) for kind, preparation in kinds.items()}
        return [made[preparation.bias_correction] for preparation in wanted]

    def _averaged(
        self, sources: Sequence[Source], progress: Progress
    ) -> tuple[NetworkResult, list[Array | None], float | None]:
        """Return the first model's result with the mean sCT, all features, and the disagreement."""
        first = self._run(0, sources[0], progress)
        if len(sources) == 1:
            return first, [first.features], None
        total, features, inside = (
            first.sct.array,
            [first.features],
            sources[0].body.array[_COMPARED],
        )
        samples = [total[_COMPARED][inside]]
        for index, source in enumerate(sources[1:], 1):
            other = self._run(index, source, progress)
            samples.append(other.sct.array[_COMPARED][inside])
            features.append(other.features)
            total += other.sct.array
            del other
        total /= len(sources)
        spread_hu = np.abs(samples - np.mean(samples, axis=0))
        return first, features, float(spread_hu.mean()) if inside.any() else None

    def _run(self, index: int, source: Source, progress: Progress) -> NetworkResult:
        model, part = self.models[index], self._part(progress, index)
        return run_on(
            source, model.card.recipe, model.method, lambda v: self._estimate(model, v, part)
        )

    def _estimate(self, model: Model, source: torch.Tensor, progress: Progress) -> Estimate:
        method, settings = model.method, self.method_settings(model)
        method.network.to(self.hardware.device)
        with torch.no_grad(), self.hardware.autocast():
            mean = method.synthesise(source, settings, seed=self.seed, progress=progress)
            if self.mirror:
                other = method.synthesise(
                    source.flip(-1), settings, seed=self.seed, progress=progress
                )
                for total, mirrored in zip(mean, other, strict=True):
                    if total is not None and mirrored is not None:
                        total.lerp_(mirrored.flip(-1), 0.5)
        return mean

    def _part(self, progress: Progress, index: int) -> Progress:
        return lambda stage, done, remark: progress(
            stage, (index + done) / len(self.models), remark
        )


def run_on(
    source: Source,
    recipe: Recipe,
    method: Method[Any],
    estimate: Callable[[torch.Tensor], Estimate],
) -> NetworkResult:
    """Take a source to the network's grid, call `estimate`, which runs `method`, and come back."""
    values, grid = to_network(source, recipe)
    sct, error = estimate(torch.from_numpy(values))
    features = body_features(method, values, grid, source.body)
    del values
    raw_error = None if error is None else Volume(error.numpy(), grid)
    on_scan = from_network(Volume(sct.numpy(), grid), source.body.grid, recipe.preprocessing)
    return NetworkResult(on_scan, raw_error, features)
