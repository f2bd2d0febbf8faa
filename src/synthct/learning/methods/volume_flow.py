"""volume-flow: conditional flow matching on the whole, resized scan.

Hadzic, Joham and Urschler, "Flow Matching for Conditional MRI-CT and CBCT-CT Image Synthesis",
2025, arXiv:2510.04823.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from synthct.core.progress import Progress
from synthct.core.recipe import Augmentation, Recipe, ShareBelowOne
from synthct.core.settings import Settings
from synthct.learning.method import SYNTHESIS, Batch, Estimate, Loss, Method, Widths
from synthct.learning.networks.volume_unet import VolumeUNet
from synthct.learning.pairs import Pair
from synthct.learning.samples import Sample, cut_sample

Solver: TypeAlias = Literal["euler", "midpoint", "rk4"]

_NETWORK_KEYS = {"widths", "attention_levels", "groups", "dropout", "time_scale", "checkpointing"}


class VolumeFlowSettings(Settings):
    """The `[settings]` of volume-flow. See `VolumeUNet` for the network's settings.

    Attributes:
        sigma: The noise that is left at the end of the path, in units of 1000 HU.
        absolute_weight, squared_weight: The weights of the L1 and L2 losses on the velocity.
        solver: The torchdiffeq solver; `rk4` is the 3/8 rule. A step takes 1, 2 or 4 evaluations.
        steps: The number of equal integration steps.
        validation_steps: The number of Euler steps for a validation case during training.
    """

    widths: Widths = (64, 64, 128, 192, 256)
    attention_levels: NonNegativeInt = 2
    groups: PositiveInt = 32
    dropout: ShareBelowOne = 0.05
    time_scale: PositiveFloat = 1.0
    checkpointing: bool = True
    sigma: ShareBelowOne = 1e-5
    absolute_weight: NonNegativeFloat = 1.0
    squared_weight: NonNegativeFloat = 1.0
    learning_rate: PositiveFloat = 1e-4
    betas: tuple[ShareBelowOne, ShareBelowOne] = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 1e-5
    solver: Solver = "rk4"
    steps: PositiveInt = 32
    validation_steps: PositiveInt = 4

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        if any(width % self.groups for width in self.widths):
            raise ValueError(f"Each of the widths must be a multiple of groups, {self.groups}.")
        return self


class PathPoint(NamedTuple):
    """The state and the velocity at one time on the path from noise to a CT."""

    state: Tensor
    velocity: Tensor


def straight_path(noise: Tensor, ct: Tensor, time: Tensor, *, sigma: float) -> PathPoint:
    """Return the point at `time` on the line from `noise` to `ct + sigma * noise`."""
    velocity = ct - (1 - sigma) * noise
    return PathPoint(noise + time * velocity, velocity)


def integrate(
    velocity: Callable[[Tensor, Tensor], Tensor], start: Tensor, *, solver: Solver, steps: int
) -> Tensor:
    """Follow `velocity(time, state)` from time 0 to 1."""
    from torchdiffeq import odeint  # It loads scipy.integrate, which other methods do not need.

    times = torch.linspace(0, 1, steps + 1, dtype=start.dtype, device=start.device)
    # Asking for the two ends alone keeps the states between them out of memory.
    options = {"grid_constructor": lambda *_: times}
    end: Tensor = odeint(velocity, start, times[[0, -1]], method=solver, options=options)[-1]
    return end


class VolumeFlow(Method[VolumeFlowSettings]):
    """The method of Hadzic et al. As in their paper, the loss is not masked."""

    settings_type = VolumeFlowSettings
    prediction_keys = ("solver", "steps")

    @classmethod
    def recipe_problem(cls, recipe: Recipe, settings: VolumeFlowSettings) -> str | None:
        stride, shape = 2 ** (len(settings.widths) - 1), recipe.preprocessing.resize_to
        if shape and not any(side % stride for side in shape) and max(shape) > stride:
            return None
        return (
            f"with {len(settings.widths)} widths, preprocessing.resize_to must be three multiples "
            f"of {stride}, such as {[8 * stride] * 3}."
        )

    def build_networks(self, channels: int) -> dict[str, nn.Module]:
        return {SYNTHESIS: VolumeUNet(channels, **self.settings.model_dump(include=_NETWORK_KEYS))}

    def optimisers(self, name: str) -> Sequence[torch.optim.Optimizer]:
        settings = self.settings
        optimiser = torch.optim.AdamW(
            self.network.parameters(),
            settings.learning_rate,
            settings.betas,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        return [optimiser]

    def draw(self, pair: Pair, augmentation: Augmentation, random: np.random.Generator) -> Sample:
        shape = pair.ct_hu.shape
        return cut_sample(
            pair, centre=np.array(shape) // 2, shape=shape, augmentation=augmentation, random=random
        )

    def loss(self, name: str, batch: Batch) -> Loss:
        settings, noise = self.settings, torch.randn_like(batch.ct)
        time = torch.rand((len(noise), 1, 1, 1, 1), device=noise.device)
        point = straight_path(noise, batch.ct, time, sigma=settings.sigma)
        velocity = self.network(point.state, time.flatten(), self.network.encode(batch.source))
        error = velocity - point.velocity
        value = settings.absolute_weight * error.abs() + settings.squared_weight * error**2
        # The CT of the path that passes through this state at the predicted velocity.
        return Loss(value.mean(), batch.ct + (1 - (1 - settings.sigma) * time) * error)

    def synthesise(
        self, source: Tensor, settings: VolumeFlowSettings, *, seed: int, progress: Progress
    ) -> Estimate:
        encoded = self.network.encode(source[None].to(self.device))

        def velocity(time: Tensor, state: Tensor) -> Tensor:
            progress("Predicting", min(float(time), 0.999), "")
            result: Tensor = self.network(state, time[None], encoded)
            return result

        # Drawn on the CPU, so that a seed gives the same noise on any device.
        noise = np.random.default_rng(seed).standard_normal(source.shape[1:], dtype=np.float32)
        start = torch.from_numpy(noise)[None, None].to(self.device)
        sct = integrate(velocity, start, solver=settings.solver, steps=settings.steps)
        progress("Predicting", 1.0, "")
        return Estimate(sct[0, 0].cpu())

    def validation_settings(self) -> VolumeFlowSettings:
        return self.settings.changed(solver="euler", steps=self.settings.validation_steps)
