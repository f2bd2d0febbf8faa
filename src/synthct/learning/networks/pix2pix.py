"""The networks of multiplanar-gan: pix2pix's U-Net and PatchGAN, on (slice, channel, y, x)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from synthct.learning.hardware import in_float32

_SLOPE = 0.2
_KERNEL_SD = 0.02
_LEVELS_WITHOUT_DROPOUT = 4


class Generator(nn.Module):
    """Maps source slices of any size to CT slices between -1 and 1.

    In evaluation mode, batch norm uses the running statistics from training, so a slice's result
    does not depend on the rest of its batch.

    Args:
        widths: The number of channels at each level, from half resolution down.
        dropout: The decoder's dropout rate. The first four levels and the lowest have none.
        norm_momentum: The weight of each batch in the running statistics.
    """

    def __init__(
        self, channels: int, *, widths: Sequence[int], dropout: float, norm_momentum: float
    ) -> None:
        super().__init__()
        self.downs = nn.ModuleList([nn.Conv2d(channels, widths[0], 4, 2, 1, bias=False)])
        self.ups = nn.ModuleList()
        for level, (above, width) in enumerate(pairwise(widths), 1):
            lowest = level == len(widths) - 1
            down = nn.Sequential(nn.LeakyReLU(_SLOPE), nn.Conv2d(above, width, 4, 2, 1, bias=False))
            up = nn.Sequential(
                nn.ReLU(),
                nn.ConvTranspose2d(width if lowest else 2 * width, above, 4, 2, 1, bias=False),
                nn.BatchNorm2d(above, momentum=norm_momentum),
            )
            if not lowest:
                down.append(nn.BatchNorm2d(width, momentum=norm_momentum))
            if not lowest and level >= _LEVELS_WITHOUT_DROPOUT:
                up.append(nn.Dropout(dropout))
            self.downs.append(down)
            self.ups.insert(0, up)
        self.head = nn.Sequential(
            nn.ReLU(), nn.ConvTranspose2d(2 * widths[0], 1, 4, 2, 1), nn.Tanh()
        )
        _initialise_kernels(self)

    def forward(self, source: Tensor) -> Tensor:
        skips = [source]
        for down in self.downs:
            skips.append(down(_with_even_sides(skips[-1])))
        features = skips.pop()
        for up in self.ups:
            skip = skips.pop()
            features = torch.cat([_cropped(up(features), like=skip), skip], dim=1)
        return _cropped(in_float32(self.head, features), like=source)


class Discriminator(nn.Sequential):
    """Maps concatenated source and CT slices to a real-or-fake logit for each patch.

    It is used only in training, so its norms keep no statistics.
    """

    def __init__(self, channels: int, *, widths: Sequence[int]) -> None:
        layers = [nn.Conv2d(channels + 1, widths[0], 4, 2, 1), nn.LeakyReLU(_SLOPE)]
        for level, (above, width) in enumerate(pairwise(widths), 1):
            stride = 1 if level == len(widths) - 1 else 2
            layers += [
                nn.Conv2d(above, width, 4, stride, 1, bias=False),
                nn.BatchNorm2d(width, track_running_stats=False),
                nn.LeakyReLU(_SLOPE),
            ]
        super().__init__(*layers, nn.Conv2d(widths[-1], 1, 4, 1, 1))
        _initialise_kernels(self)


def _initialise_kernels(network: nn.Module) -> None:
    for parameter in network.parameters():
        if parameter.ndim > 1:
            nn.init.normal_(parameter, std=_KERNEL_SD)


def _with_even_sides(features: Tensor) -> Tensor:
    """Pad to even sides. Padding at each level avoids growing a 260-pixel slice to 512."""
    rows, columns = (side % 2 for side in features.shape[-2:])
    if not (rows or columns):
        return features
    return functional.pad(features, (0, columns, 0, rows), mode="replicate")


def _cropped(features: Tensor, *, like: Tensor) -> Tensor:
    return features[..., : like.shape[-2], : like.shape[-1]]
