"""Train one model from prepared cases, and describe it in a model card."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from synthct.core.card import Calibration, Card, Effort, Scope
from synthct.core.errors import InputError
from synthct.core.progress import Progress
from synthct.core.recipe import Recipe
from synthct.learning.feature_loss import FeatureLoss
from synthct.learning.hardware import Hardware
from synthct.learning.history import CurvePoint
from synthct.learning.learner import Learner
from synthct.learning.method import Method
from synthct.learning.methods import build_method
from synthct.learning.pairs import Pair
from synthct.learning.store import Model
from synthct.learning.trainer import Trainer
from synthct.learning.validation import water_scores
from synthct.qa.scan.scope import described, described_anatomy, some_pairs
from synthct.qa.scan.uncertainty import calibrate
from synthct.synthesis.ensemble import run_network
from synthct.synthesis.prepared import PreparedData
from synthct.synthesis.splitting import usual_kvp
from synthct.synthesis.training_pairs import training_pairs, with_data_settings
from synthct.workflows.train.folder import TrainingFolder
from synthct.workflows.train.plan import ModelPlan

if TYPE_CHECKING:
    from lightning_fabric import Fabric

_MAX_CALIBRATION_CASES = 16
# The features of a barely trained network would make ordinary scans fail the anatomy check.
_MIN_STEPS_FOR_FEATURES = 100


@dataclass(frozen=True)
class Fitted:
    """A trained method, its card and its learning curve."""

    method: Method[Any]
    card: Card
    curve: Sequence[CurvePoint]


@dataclass(frozen=True)
class TrainingContext:
    """The data, hardware and options that all models of one `train` call share."""

    prepared: PreparedData
    hardware: Hardware
    fabric: Fabric
    start: Model | None
    feature_loss: FeatureLoss | None
    tensorboard: bool
    description: str
    progress: Progress

    def train(self, plan: ModelPlan, recipes: Mapping[str, Recipe], work: TrainingFolder) -> Fitted:
        """Train a plan's model by the recipe for its modality, and leave it on the CPU."""
        preparation = self.prepared.manifest().preparation
        recipe = recipes[plan.cases[0].modality].changed(preparation=preparation)
        recipe = with_data_settings(recipe, plan.cases)
        pairs = training_pairs(
            self.prepared, plan.cases, recipe, cache=work.arrays, progress=self.progress
        )
        fitted = self._fit(plan, recipe, pairs, work.run_folder(plan.name))
        fitted.method.networks.cpu()
        return fitted

    def _fit(
        self, plan: ModelPlan, recipe: Recipe, pairs: Mapping[str, Pair], folder: Path
    ) -> Fitted:
        """Train the model, resuming from any checkpoint in `folder`."""
        training, validation = (
            [pairs[c.name] for c in cases] for cases in (plan.training, plan.validation)
        )
        stage = f"Training {plan.name.rpartition('.')[0]}"
        refit = recipe.training.refit and validation
        first = recipe
        if refit and recipe.training.minutes:
            half_minutes = recipe.training.minutes / 2
            first = _with_limits(recipe, minutes=half_minutes, steps=recipe.training.steps)
        trainer = self._run(first, training, validation, folder, stage)
        curve, chosen = trainer.curve, trainer.curve[-1]
        minutes = chosen.minutes
        # Calibrate before any refit, while the validation cases are still unseen.
        calibration = self._calibrate(trainer.learner.averaged, plan, recipe)
        is_real = not recipe.preparation.simulated_cbcts and all(
            c.has_real_ct for c in plan.validation
        )
        water = water_scores(validation) if validation and is_real else None
        if refit:
            scored = [(point.validation.rmse, point) for point in curve if point.validation]
            chosen = min(scored, key=lambda item: item[0])[1]
            training += validation
            final = _with_limits(recipe, minutes=None, steps=chosen.step)
            trainer = self._run(final, training, [], folder / "refit", f"{stage} on all cases")
            minutes += trainer.curve[-1].minutes

        anatomy = None
        if chosen.step >= _MIN_STEPS_FOR_FEATURES or self.start:
            anatomy = described_anatomy(self.prepared, plan.cases, trainer.learner.averaged, recipe)
        card = Card(
            description=self.description,
            modality=plan.cases[0].modality,
            channels=plan.cases[0].channels,
            region=plan.region,
            recipe=recipe,
            scope=self._scope(plan, training_cases=len(training)),
            validation=chosen.validation,
            water=water,
            calibration=calibration,
            anatomy=anatomy,
            effort=Effort(
                steps=chosen.step,
                minutes=round(minutes, 2),
                hardware=trainer.hardware,
                started_from=self._started_from,
                feature_network=self.feature_loss.checksum if self.feature_loss else None,
            ),
        )
        return Fitted(trainer.learner.averaged, card, curve)

    def _scope(self, plan: ModelPlan, *, training_cases: int) -> Scope:
        used = {case.fingerprint for case in plan.cases}
        used.update(self.start.card.scope.fingerprints if self.start else ())
        scope = Scope(
            cases=training_cases, fingerprints=tuple(sorted(used)), kvp=usual_kvp(plan.cases)
        )
        return described(scope, plan.cases, some_pairs(self.prepared, plan.cases))

    def _calibrate(
        self, method: Method[Any], plan: ModelPlan, recipe: Recipe
    ) -> Calibration | None:
        pairs = some_pairs(self.prepared, plan.validation, most=_MAX_CALIBRATION_CASES)
        run = (method, recipe, method.validation_settings(), self.hardware)
        return calibrate((pair, *run_network(pair.source, *run)[:2]) for pair in pairs)

    @property
    def _started_from(self) -> str | None:
        return self.start.checksum if self.start else None

    def _run(
        self,
        recipe: Recipe,
        training: Sequence[Pair],
        validation: Sequence[Pair],
        folder: Path,
        stage: str,
    ) -> Trainer:
        method = initial_method(recipe, channels=len(training[0].source), start=self.start)
        learner = Learner(method, recipe, self.hardware, self.fabric, self.feature_loss)
        trainer = Trainer(
            learner, training, validation, folder, self.tensorboard, self._started_from
        )
        trainer.run(stage=stage, progress=self.progress)
        return trainer


def initial_method(recipe: Recipe, *, channels: int, start: Model | None) -> Method[Any]:
    """Return the recipe's method with seeded weights, or with those of the model to start from."""
    torch.manual_seed(recipe.training.seed)
    method = build_method(recipe, channels=channels)
    if start:
        try:
            method.network.load_state_dict(start.method.network.state_dict())
        except RuntimeError as error:
            raise InputError(
                f"The network of {start.folder} is not the one that this recipe builds for "
                f"{channels} channel(s). Leave out --recipe to keep the model's own."
            ) from error
    return method


def _with_limits(recipe: Recipe, *, minutes: float | None, steps: int | None) -> Recipe:
    return recipe.changed(training=recipe.training.changed(minutes=minutes, steps=steps))
