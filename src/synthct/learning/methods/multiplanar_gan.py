"""multiplanar-gan: one 2D pix2pix for axial, coronal and sagittal slices, then their average.

Hsu, Han, Leeman, Hu, Mak and Sudhyadhom, "Synthetic CT generation for MRI-guided adaptive
radiotherapy in prostate cancer", Frontiers in Oncology 12:969463, 2022.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor, nn
from torch.nn import functional

from synthct.core.hounsfield import MAX_HU, MIN_HU
from synthct.core.parallel import spans
from synthct.core.progress import Progress
from synthct.core.recipe import Augmentation, Recipe, ShareBelowOne, Side
from synthct.core.settings import Settings
from synthct.learning.method import SYNTHESIS, Batch, Estimate, Loss, Method, Widths
from synthct.learning.mutual_information import mutual_information
from synthct.learning.networks.pix2pix import Discriminator, Generator
from synthct.learning.pairs import HU_PER_UNIT, Pair
from synthct.learning.samples import Sample, cut_sample

_DISCRIMINATOR = "discriminator"
_NORMAL_AXIS = {"axial": 0, "coronal": 1, "sagittal": 2}
# The generator's -1 to 1 is the range of CT numbers.
_CT_MIDDLE = (MAX_HU + MIN_HU) / 2 / HU_PER_UNIT
_CT_HALF_RANGE = (MAX_HU - MIN_HU) / 2 / HU_PER_UNIT
_PIXELS_AT_ONCE = {"cpu": 2**19, "cuda": 2**22, "mps": 2**21}


class MultiplanarGanSettings(Settings):
    """The `[settings]` of multiplanar-gan. See `Generator` for the generator's settings.

    Attributes:
        side: The side length of each square training slice, in voxels.
        adversarial_weight, absolute_weight, mi_weight: The weights of the generator's three losses.
        mi_with: The image whose mutual information with the sCT is maximised.
        mi_bins, mi_sigma_bins: The joint histogram's bin count, and its Gaussian kernel's width.
        plane: The one plane to predict in, or the average of all three.
    """

    widths: Widths = (64, 128, 256, 512, 512, 512, 512, 512)
    discriminator_widths: Widths = (64, 128, 256, 512)
    dropout: ShareBelowOne = 0.5
    norm_momentum: Annotated[float, Field(gt=0, le=1)] = 0.01
    side: Side = 256
    adversarial_weight: NonNegativeFloat = 1.0
    absolute_weight: NonNegativeFloat = 100.0
    mi_weight: NonNegativeFloat = 1.0
    mi_with: Literal["ct", "source"] = "ct"
    mi_bins: Annotated[int, Field(ge=2, le=256)] = 32
    mi_sigma_bins: PositiveFloat = 0.5
    learning_rate: PositiveFloat = 2e-4
    discriminator_learning_rate: PositiveFloat = 5e-5
    betas: tuple[ShareBelowOne, ShareBelowOne] = (0.5, 0.999)
    plane: Literal["average", "axial", "coronal", "sagittal"] = "average"

    @model_validator(mode="after")
    def _check_side(self) -> Self:
        smallest = 3 * 2 ** (len(self.discriminator_widths) - 1)
        if self.side < smallest:
            raise ValueError(f"side must be at least {smallest}, or discriminator_widths shorter.")
        return self


class MultiplanarGan(Method[MultiplanarGanSettings]):
    """The method of Hsu et al. Each sample holds three slices, one from each plane."""

    settings_type = MultiplanarGanSettings
    prediction_keys = ("plane",)

    @classmethod
    def recipe_problem(cls, recipe: Recipe, settings: MultiplanarGanSettings) -> str | None:
        if recipe.augmentation.blur:
            return "augmentation.blur would mix slices of different planes. Set it to 0."
        return None

    def build_networks(self, channels: int) -> dict[str, nn.Module]:
        shape = self.settings.model_dump(include={"widths", "dropout", "norm_momentum"})
        return {
            _DISCRIMINATOR: Discriminator(channels, widths=self.settings.discriminator_widths),
            SYNTHESIS: Generator(channels, **shape),
        }

    def optimisers(self, name: str) -> Sequence[torch.optim.Optimizer]:
        settings = self.settings
        rate = settings.learning_rate if name == SYNTHESIS else settings.discriminator_learning_rate
        parameters = self.networks[name].parameters()
        return [torch.optim.Adam(parameters, rate, settings.betas, fused=True)]

    def draw(self, pair: Pair, augmentation: Augmentation, random: np.random.Generator) -> Sample:
        side, slices = self.settings.side, []
        for axis in _NORMAL_AXIS.values():
            shape = np.where(np.arange(3) == axis, 1, side)
            # On a grid larger than the slices, the window moves, so that the edges are learned too.
            spare_voxels = np.subtract(pair.ct_hu.shape, shape)
            corner = np.where(
                spare_voxels < 0, spare_voxels // 2, random.integers(spare_voxels.clip(0) + 1)
            )
            centre = corner + shape // 2
            cut = cut_sample(
                pair, centre=centre, shape=shape.tolist(), augmentation=augmentation, random=random
            )
            slices.append([array.squeeze(1 + axis) for array in cut])
        return Sample(*(np.stack(arrays, axis=1) for arrays in zip(*slices, strict=True)))

    def loss(self, name: str, batch: Batch) -> Loss:
        source, ct, weight = (images.transpose(1, 2).flatten(0, 1) for images in batch)
        ct = ((ct - _CT_MIDDLE) / _CT_HALF_RANGE).clamp(-1, 1)
        # Masked-out voxels of the sCT are set to the CT, which removes them from every loss.
        sct, settings = ct.lerp(self.network(source), weight), self.settings
        if name == _DISCRIMINATOR:
            on_fake = self._adversarial_loss(source, sct.detach(), real=False)
            return Loss((self._adversarial_loss(source, ct, real=True) + on_fake) / 2)
        other = ct if settings.mi_with == "ct" else _rescaled(source[:, :1])
        information = mutual_information(
            sct, other, bins=settings.mi_bins, sigma_bins=settings.mi_sigma_bins
        )
        value = (
            settings.adversarial_weight * self._adversarial_loss(source, sct, real=True)
            + settings.absolute_weight * functional.l1_loss(sct, ct)
            - settings.mi_weight * information.mean()
        )
        return Loss(value, (sct * _CT_HALF_RANGE + _CT_MIDDLE).reshape_as(batch.ct))

    def synthesise(
        self, source: Tensor, settings: MultiplanarGanSettings, *, seed: int, progress: Progress
    ) -> Estimate:
        axes = [axis for name, axis in _NORMAL_AXIS.items() if settings.plane in (name, "average")]
        source = source.to(self.device)
        total = torch.zeros_like(source[0])
        for done, axis in enumerate(axes):
            slices, sums = source.movedim(1 + axis, 0), total.movedim(axis, 0)
            most = max(_PIXELS_AT_ONCE[self.device.type] // sums[0].numel(), 1)
            for part in spans(len(slices), most=most):
                progress("Predicting", (done + part.start / len(slices)) / len(axes), "")
                sums[part] += self.network(slices[part].contiguous())[:, 0]
        progress("Predicting", 1.0, "")
        return Estimate(total.mul_(_CT_HALF_RANGE / len(axes)).add_(_CT_MIDDLE).cpu())

    def validation_settings(self) -> MultiplanarGanSettings:
        return self.settings.changed(plane="axial")

    def _adversarial_loss(self, source: Tensor, ct: Tensor, *, real: bool) -> Tensor:
        """Return the discriminator's binary cross-entropy on `ct`, with `real` as the label."""
        logits = self.networks[_DISCRIMINATOR](torch.cat([source, ct], dim=1)).float()
        return functional.binary_cross_entropy_with_logits(logits, torch.full_like(logits, real))


def _rescaled(slices: Tensor) -> Tensor:
    """Stretch each slice's values over -1 to 1."""
    above = slices - slices.amin((1, 2, 3), keepdim=True)
    return 2 * above / above.amax((1, 2, 3), keepdim=True).clamp_min(1e-6) - 1
