"""The one trainer: the schedule, validation, checkpoints and logs of a run."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from synthct.core.errors import CheckError
from synthct.core.progress import Progress
from synthct.core.recipe import Training
from synthct.learning.batches import batches
from synthct.learning.checkpoint import load_checkpoint, save_checkpoint
from synthct.learning.history import CurvePoint, write_logs
from synthct.learning.learner import Learner
from synthct.learning.pairs import Pair, release_pairs
from synthct.learning.validation import score
from synthct.storage.checksum import checksum_of

CHECKPOINT_SECONDS = 40.0
_WARM_UP_SHARE = 0.03
_MOST_VALIDATION_SHARE = 0.05


@dataclass
class _Clock:
    """How far a run has come. Every process of a cluster holds the same values."""

    step: int = 0
    seconds: float = 0.0
    data_seconds: float = 0.0
    validation_seconds: float = 0.0
    last_validation_seconds: float = 0.0
    loss_since_point: float = 0.0
    hardware: str = ""


@dataclass
class Trainer:
    """One run, which goes on from the checkpoint in `folder` if there is one.

    Attributes:
        started_from: The checksum of the model whose weights the learner was given.
    """

    learner: Learner
    training_pairs: Sequence[Pair]
    validation_pairs: Sequence[Pair]
    folder: Path
    tensorboard: bool = False
    started_from: str | None = None
    curve: list[CurvePoint] = field(default_factory=list)
    _clock: _Clock = field(default_factory=_Clock)

    def run(self, *, stage: str, progress: Progress) -> None:
        """Train to the recipe's limit. The result is `learner.averaged`, with its `curve`."""
        learner, fabric = self.learner, self.learner.fabric
        if state := load_checkpoint(self.folder, signature=self._signature()):
            learner.restore(state)
            self._clock = _Clock(**state["clock"])
            self.curve = [CurvePoint(**point) for point in state["curve"]]
        clock, saved_at = self._clock, self._clock.seconds
        first = clock.step * self._training.accumulation
        stream = batches(
            learner.method,
            self.training_pairs,
            learner.recipe,
            rank=fabric.global_rank,
            first=first,
        )
        with contextlib.ExitStack() as stack:
            stack.callback(release_pairs)
            stack.callback(stream.close)
            done, stride, marks = self._done(), 0.0, self._training.validations
            marks_passed = int(done * marks)
            while done < 1 or not clock.step:
                step_seconds = self._step(stream, done=done, stride=stride)
                before, done = done, self._done()
                stride = done - before
                at_mark = int(done * marks) > marks_passed
                if at_mark or clock.seconds + step_seconds - saved_at > CHECKPOINT_SECONDS:
                    self._save()
                    saved_at = clock.seconds
                if at_mark and done < 1:
                    spare = clock.validation_seconds <= _MOST_VALIDATION_SHARE * clock.seconds
                    self._add_point(validate=spare or self._training.refit)
                    done = self._done()
                    marks_passed = max(int(done * marks), marks_passed + 1)
                progress(stage, min(done, 0.999), self._remark())
            if not self.curve or self.curve[-1].step < clock.step or not self.curve[-1].validation:
                self._add_point(validate=True)
                self._save()
        progress(stage, 1.0, self._remark())

    @property
    def hardware(self) -> str:
        """What the last step ran on."""
        return self._clock.hardware

    @property
    def _training(self) -> Training:
        return self.learner.recipe.training

    def _done(self) -> float:
        """Return the share of the run that is over, keeping time for the last validation."""
        training, clock = self._training, self._clock
        return max(
            clock.step / (training.steps or math.inf),
            clock.step / ((training.steps_per_case or math.inf) * len(self.training_pairs)),
            (clock.seconds + clock.last_validation_seconds) / (60 * (training.minutes or math.inf)),
        )

    def _step(self, stream: Any, *, done: float, stride: float) -> float:
        """Take one step, which covers about `stride` of the run, and return its seconds."""
        training, clock, start = self._training, self._clock, time.perf_counter()
        # Seeding each step makes a resumed run equal to an unbroken one.
        seeds = np.random.SeedSequence([training.seed, self.learner.fabric.global_rank, clock.step])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        drawn = [next(stream) for _ in range(training.accumulation)]
        data_seconds = time.perf_counter() - start
        rate = 1.0
        if training.schedule == "decay":
            warmed = (done + stride) / _WARM_UP_SHARE
            rate = max(min(warmed, (1 - done) / (1 - _WARM_UP_SHARE), 1.0), 0.01)
        averaging = min(training.averaging, done)
        weight = min(stride / averaging, 1.0) if averaging else 1.0
        loss = float(self.learner.step(drawn, rate=rate, averaging_weight=weight))
        loss, data_seconds, seconds = self._agreed(loss, data_seconds, time.perf_counter() - start)
        if not math.isfinite(loss):
            raise CheckError(
                f"The loss stopped being a number at step {clock.step + 1}, so training was "
                f"stopped. The last good checkpoint is kept in {self.folder}. Go on with --resume "
                "--precision float32, or start afresh with a lower learning rate."
            )
        processes = self.learner.fabric.world_size
        clock.hardware = (f"{processes} x " if processes > 1 else "") + str(self.learner.hardware)
        clock.step += 1
        clock.seconds += seconds
        clock.data_seconds += data_seconds
        clock.loss_since_point += loss
        return seconds

    def _add_point(self, *, validate: bool) -> None:
        learner, clock, scores = self.learner, self._clock, None
        if validate and self.validation_pairs:
            start = time.perf_counter()
            scores = score(
                learner.averaged, self.validation_pairs, learner.hardware, learner.fabric
            )
            (clock.last_validation_seconds,) = self._agreed(time.perf_counter() - start)
            clock.validation_seconds += clock.last_validation_seconds
            clock.seconds += clock.last_validation_seconds
        steps = clock.step - (self.curve[-1].step if self.curve else 0)
        self.curve.append(
            CurvePoint(
                step=clock.step,
                minutes=clock.seconds / 60,
                loss=clock.loss_since_point / steps if steps else self.curve.pop().loss,
                data_share=clock.data_seconds / clock.seconds,
                validation=scores,
            )
        )
        clock.loss_since_point = 0.0
        if learner.fabric.is_global_zero:
            write_logs(self.folder, self.curve, tensorboard=self.tensorboard)

    def _save(self) -> None:
        start = time.perf_counter()
        if self.learner.fabric.is_global_zero:
            curve = [point.model_dump() for point in self.curve]
            state = {**self.learner.state(), "clock": vars(self._clock), "curve": curve}
            save_checkpoint(self.folder, state, signature=self._signature())
        self._clock.seconds += self._agreed(time.perf_counter() - start)[0]

    def _agreed(self, *values: float) -> list[float]:
        """Return the mean of each value over the cluster, so that all take the same decisions."""
        mean: Any = self.learner.fabric.all_reduce(torch.tensor(values))
        return list(mean.tolist())

    def _signature(self) -> str:
        recipe = self.learner.recipe.apart_from_limits()
        feature_loss = self.learner.feature_loss
        pairs = [pair.folder.name for pair in self.training_pairs]
        return checksum_of(
            recipe, sorted(pairs), self.started_from, feature_loss and feature_loss.checksum
        )

    def _remark(self) -> str:
        scores = [point.validation for point in self.curve if point.validation]
        return f"step {self._clock.step}" + (f", MAE {scores[-1].mae:.1f} HU" if scores else "")
