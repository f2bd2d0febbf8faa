"""The network of volume-flow: a 3D U-Net with attention, conditioned on time and the source."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from synthct.learning.hardware import in_float32
from synthct.learning.networks.slice_unet import zeroed

_LONGEST_PERIOD = 1000.0
_TIME_WIDTH_FACTOR = 4

_convolution = partial(nn.Conv3d, kernel_size=3, padding=1)


class Attention(nn.Module):
    """Single-head self-attention over all voxels, with a residual connection."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(groups, width)
        self.project_in = nn.Linear(width, 3 * width)
        self.project_out = zeroed(nn.Linear(width, width))

    def forward(self, features: Tensor) -> Tensor:
        voxels = self.norm(features).flatten(2).transpose(1, 2)[:, None]
        mixed = functional.scaled_dot_product_attention(*self.project_in(voxels).chunk(3, dim=-1))
        change: Tensor = self.project_out(mixed[:, 0]).transpose(1, 2)
        return features + change.reshape_as(features)


class Block(nn.Module):
    """A time-conditioned residual block of two convolutions, with optional attention."""

    def __init__(
        self,
        inputs: int,
        width: int,
        *,
        attends: bool,
        time_width: int,
        groups: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.first = nn.Sequential(
            nn.GroupNorm(groups, inputs), nn.SiLU(), _convolution(inputs, width)
        )
        self.from_time = nn.Sequential(nn.SiLU(), nn.Linear(time_width, width))
        self.second = nn.Sequential(
            nn.GroupNorm(groups, width),
            nn.SiLU(),
            nn.Dropout(dropout),
            zeroed(_convolution(width, width)),
        )
        self.shortcut = nn.Identity() if inputs == width else nn.Conv3d(inputs, width, 1)
        self.attention = Attention(width, groups) if attends else nn.Identity()

    def forward(
        self, time_embedding: Tensor, features: Tensor, skip: Tensor | None = None
    ) -> Tensor:
        # Concatenate inside the block, so that checkpointing does not keep the concatenated copy.
        if skip is not None:
            features = torch.cat([features, skip], dim=1)
        hidden = self.first(features) + self.from_time(time_embedding)[..., None, None, None]
        result: Tensor = self.attention(self.second(hidden) + self.shortcut(features))
        return result


class VolumeUNet(nn.Module):
    """Predicts the flow's velocity towards the CT. Volumes are (sample, channel, z, y, x).

    Args:
        widths: The number of channels at each level, from full resolution down.
        attention_levels: How many of the lowest levels have attention. The middle always has.
        groups: The number of groups in each group normalisation.
        dropout: The dropout rate inside each block.
        time_scale: The highest frequency of the time's encoding.
        checkpointing: In training, compute each block's activations again rather than keep them.
    """

    def __init__(
        self,
        channels: int,
        *,
        widths: Sequence[int],
        attention_levels: int,
        groups: int,
        dropout: float,
        time_scale: float,
        checkpointing: bool,
    ) -> None:
        super().__init__()
        top, time_width = widths[0], _TIME_WIDTH_FACTOR * widths[0]
        self.time_scale, self.frequencies, self.checkpointing = time_scale, top // 2, checkpointing
        self.condition = nn.Sequential(
            _convolution(channels, top),
            nn.ReLU(inplace=True),
            _convolution(top, top),
            nn.ReLU(inplace=True),
        )
        self.time = nn.Sequential(
            nn.Linear(2 * self.frequencies, time_width),
            nn.SiLU(),
            nn.Linear(time_width, time_width),
        )
        self.stem = _convolution(1 + top, top)
        block = partial(Block, time_width=time_width, groups=groups, dropout=dropout)
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        for level, width in enumerate(widths):
            attends = level >= len(widths) - attention_levels
            above, below = widths[max(level - 1, 0)], widths[min(level + 1, len(widths) - 1)]
            self.encoder.append(block(above, width, attends=attends))
            inputs = (below + width, width + above)
            self.decoder.append(nn.ModuleList(block(n, width, attends=attends) for n in inputs))
        self.middle = nn.ModuleList(block(widths[-1], widths[-1], attends=a) for a in (True, False))
        self.downs = nn.ModuleList(_convolution(w, w, stride=2) for w in widths[:-1])
        self.ups = nn.ModuleList(
            nn.Sequential(nn.Upsample(scale_factor=2, mode="trilinear"), _convolution(w, w))
            for w in widths[1:]
        )
        self.head = nn.Sequential(
            nn.GroupNorm(groups, top), nn.SiLU(), zeroed(_convolution(top, 1))
        )

    def encode(self, source: Tensor) -> Tensor:
        """Return the source's encoding, which is the same at every step of the flow.

        The stem is linear in the joined state and features, so the features' share is included.
        """
        features = self._run(self.condition, source)
        return functional.conv3d(features, self.stem.weight[:, 1:], self.stem.bias, padding=1)

    def forward(self, state: Tensor, time: Tensor, encoded: Tensor) -> Tensor:
        """Take a state, one time from 0 to 1 for each sample, and what `encode` returned."""
        powers = torch.arange(self.frequencies, device=time.device) / self.frequencies
        angles = self.time_scale * time[:, None] * _LONGEST_PERIOD**-powers
        time_embedding = self.time(torch.cat([angles.cos(), angles.sin()], dim=1))
        features = encoded + functional.conv3d(state, self.stem.weight[:, :1], padding=1)
        skips = []
        for block, down in zip(self.encoder, [*self.downs, nn.Identity()], strict=True):
            skips += [features, self._run(block, time_embedding, features)]
            features = down(skips[-1])
        for block in self.middle:
            features = self._run(block, time_embedding, features)
        for level in reversed(range(len(self.decoder))):
            for block in self.decoder[level].children():
                features = self._run(block, time_embedding, features, skips.pop())
            if level:
                features = self._run(self.ups[level - 1], features)
        return in_float32(self.head, features)

    def _run(self, part: nn.Module, *inputs: Tensor) -> Tensor:
        recompute = self.checkpointing and torch.is_grad_enabled()
        result: Tensor = (
            checkpoint(part, *inputs, use_reentrant=False) if recompute else part(*inputs)
        )
        return result
