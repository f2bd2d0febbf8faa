"""The two leaders' networks as methods, so that synthct's trainer can train them.

They get patch-flow's samples and augmentation, and absolute plus squared error. The perceptual
losses of their authors are left out: those need pretrained networks that cost more than a step.
"""

import math
from itertools import product

import numpy as np
import peers
import torch
from torch import nn
from torch.nn import functional

from synthct.core.parallel import spans
from synthct.core.recipe import Shape
from synthct.core.settings import Settings
from synthct.learning.method import SYNTHESIS, Estimate, Loss, Method, weighted_mean
from synthct.learning.methods import METHODS
from synthct.learning.methods.patch_flow import PatchFlow


class PeerSettings(Settings):
    patch: Shape
    learning_rate: float
    reach: int = 0
    bone_share: float = 0.75


class Peer(Method):
    settings_type = PeerSettings
    draw = PatchFlow.draw

    def optimisers(self, name):
        rate = self.settings.learning_rate
        return [torch.optim.AdamW(self.network.parameters(), rate, (0.9, 0.99), fused=True)]

    def loss(self, name, batch):
        miss = batch.ct - self.forward(batch.source)
        return Loss(weighted_mean(miss.abs() + miss**2, batch.weight))


class ImpactSynth(Peer):
    """One slice from five. Its tanh spans -2000 to 2000 HU, so that it starts at water."""

    def build_networks(self, channels):
        network = peers.impact_synth_network()
        return {SYNTHESIS: nn.Module.to(network, memory_format=torch.channels_last)}

    def forward(self, source):
        tiles = (2 * source[:, 0] - 1).contiguous(memory_format=torch.channels_last)
        return 2 * peers.impact_synth_forward(self.network, tiles)[:, None]

    def synthesise(self, source, settings, *, seed, progress):
        _, slices, rows, columns = source.shape
        padding = (0, -columns % 32, 0, -rows % 32, 2, 2)
        padded = functional.pad(source[None].to(self.device), padding, mode="replicate")
        sct = torch.cat([self.forward(padded[:, :, z : z + 5])[0, 0] for z in range(slices)])
        return Estimate(sct[:, :rows, :columns].float().cpu())


class Nnsyn(Peer):
    """Its norms depend on the tile, so it predicts in tiles of the size that it learned on."""

    TILE_STEP = 0.75  # As in its authors' CPU demo.

    def build_networks(self, channels):
        network = peers.nnsyn_network()
        nn.init.zeros_(network.decoder.seg_layers[-1].weight)
        for unused in network.decoder.seg_layers[:-1]:
            unused.requires_grad_(False)
        return {SYNTHESIS: network.to(memory_format=torch.channels_last_3d)}

    def forward(self, source):
        return self.network(source.contiguous(memory_format=torch.channels_last_3d))

    def synthesise(self, source, settings, *, seed, progress):
        total, count = torch.zeros((2, *source.shape[1:]))
        boxes = list(product(*map(self._tiles, total.shape, settings.patch)))
        for part in spans(len(boxes), most=8):
            tiles = torch.stack([source[0][box] for box in boxes[part]])[:, None].to(self.device)
            for box, sct in zip(boxes[part], self.forward(tiles).cpu(), strict=True):
                total[box] += sct[0]
                count[box] += 1
        return Estimate(total / count)

    def _tiles(self, size, tile):
        starts = np.linspace(0, size - tile, math.ceil((size - tile) / tile / self.TILE_STEP) + 1)
        return [slice(start, start + tile) for start in starts.round().astype(int)]


def register():
    peers.install()
    METHODS.update({"impact-synth": ImpactSynth, "nnsyn": Nnsyn})
