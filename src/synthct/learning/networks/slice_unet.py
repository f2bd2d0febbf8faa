"""The network of patch-flow: a residual U-Net that works at half resolution and below.

It has no normalisation, so a slice's result does not depend on what else is in the batch. Feature
maps are stacks of slices, (sample * z, channel, y, x), stored channels-last.
"""

import functools
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from synthct.learning.hardware import in_float32

# Normalised sources lie mostly in 0 to 1, and CTs within a quarter of 1000 HU of water.
_SOURCE_CENTRE, _SOURCE_GAIN, _CT_GAIN = 0.4, 3.0, 0.25
_TYPICAL_LOG_ERROR = -3.5


def convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    """Return a 2D convolution that divides the image's sides by exactly `stride`."""
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=(size - stride + 1) // 2)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return layer


def zeroed(layer: nn.Module) -> nn.Module:
    """Return the layer with all its parameters set to zero."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Residual(nn.Module):
    """One or two convolutions, added to their input. With `deep`, the first spans three slices."""

    def __init__(self, width: int, *, convolutions: int, deep: bool = False) -> None:
        super().__init__()
        self.first: nn.Module | None = None
        if convolutions > 1:
            self.first = (
                nn.Conv3d(width, width, 3, padding=1) if deep else convolution(width, width)
            )
        self.last = zeroed(convolution(width, width))

    def forward(self, features: Tensor, slices: int) -> Tensor:
        change = features
        if isinstance(self.first, nn.Conv3d):
            volumes = features.unflatten(0, (-1, slices)).transpose(1, 2)
            change = self.first(volumes).transpose(1, 2).flatten(0, 1).relu_()
        elif self.first:
            change = self.first(features).relu_()
        result: Tensor = self.last(change).add_(features).relu_()
        return result


class Stage(nn.ModuleList):
    """Residual blocks that hold this many convolutions in all."""

    def __init__(self, width: int, *, convolutions: int, deep: bool = False) -> None:
        sizes = [2] * (convolutions // 2) + [1] * (convolutions % 2)
        super().__init__(Residual(width, convolutions=size, deep=deep) for size in sizes)

    def forward(self, features: Tensor, slices: int) -> Tensor:
        for block in self:
            features = block(features, slices)
        return features


class SliceUNet(nn.Module):
    """Predicts a slice's features, CT and expected error from it and its neighbouring slices.

    Args:
        reach: The number of slices on either side that the first layer sees.
        widths: The number of channels at each level, from half resolution down.
        encoder: The number of convolutions at each encoder level.
        decoder: The number of convolutions at each decoder level; the lowest level has none.
        flat_levels: The number of levels with 2D kernels. Deeper levels have 3D kernels.
    """

    def __init__(
        self,
        channels: int,
        *,
        reach: int,
        widths: Sequence[int],
        encoder: Sequence[int],
        decoder: Sequence[int],
        flat_levels: int,
    ) -> None:
        super().__init__()
        self.reach, self.stride = reach, 2 ** len(widths)
        self.stem = convolution(channels * (2 * reach + 1), widths[0], 4, 2)
        self.downs = nn.ModuleList(convolution(a, b, 2, 2) for a, b in pairwise(widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in pairwise(widths))
        self.encoder, self.decoder = (
            nn.ModuleList(
                Stage(widths[level], convolutions=count, deep=level >= flat_levels)
                for level, count in enumerate(counts)
            )
            for counts in (encoder, decoder)
        )
        self.ct_head = zeroed(convolution(widths[0], 4))
        # A strided 3 x 3 kernel has a very slow backward pass on CPUs.
        self.error_head = nn.Sequential(
            convolution(widths[0], 16, 4, 2), nn.ReLU(inplace=True), zeroed(convolution(16, 4))
        )

    @functools.cached_property
    def halo(self) -> int:
        """How many slices of features on either side affect a slice's result."""
        return sum(isinstance(module, nn.Conv3d) for module in self.modules())

    def hidden_kernels(self) -> list[Tensor]:
        """Return the kernels between the stem and the heads."""
        parts = (self.downs, self.ups, self.encoder, self.decoder)
        return [weight for part in parts for weight in part.parameters() if weight.ndim > 1]

    def encode(self, source: Tensor, *, levels: int | None = None) -> list[Tensor]:
        """Take what `forward` takes, and return the features of the first levels, or of all."""
        windows = source.unfold(2, 2 * self.reach + 1, 1)
        slices = windows.shape[2]
        stacked = windows.permute(0, 2, 3, 4, 1, 5).flatten(4).flatten(0, 1).permute(0, 3, 1, 2)
        stacked = stacked.contiguous(memory_format=torch.channels_last)
        features = self.stem((stacked - _SOURCE_CENTRE).mul_(_SOURCE_GAIN)).relu_()
        skips = [self.encoder[0](features, slices)]
        for down, stage in zip(self.downs, self.encoder[1:levels], strict=False):
            skips.append(stage(down(skips[-1]).relu_(), slices))
        return skips

    def forward(self, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Take (sample, channel, z + 2 * reach, y, x); return features, CT and log error."""
        skips, slices = self.encode(source), source.shape[2] - 2 * self.reach
        features = skips.pop()
        for up, stage in zip(self.ups[::-1], self.decoder[::-1], strict=True):
            features = stage(up(features).add_(skips.pop()).relu_(), slices)
        ct = functional.pixel_shuffle(in_float32(self.ct_head, features), 2) * _CT_GAIN
        coarse = functional.pixel_shuffle(self.error_head(features).float(), 2)
        return features, ct, functional.interpolate(coarse + _TYPICAL_LOG_ERROR, scale_factor=2)
