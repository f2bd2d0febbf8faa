"""The flow network of patch-flow, which works on the U-Net's features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from synthct.learning.hardware import in_float32
from synthct.learning.networks.slice_unet import Stage, convolution, zeroed


class FlowHead(nn.Module):
    """Predicts the U-Net's residual, in units of its expected error, from a noisy residual."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.from_features = convolution(features, width, 1)
        self.from_state = convolution(1, width, 4, 2)
        self.from_time = nn.Linear(2, 2 * width)
        self.body = Stage(width, convolutions=3)
        self.head = zeroed(convolution(width, 4))

    def forward(self, features: Tensor, state: Tensor, time: Tensor) -> Tensor:
        """Take a state of the shape (n, 1, y, x) and a time of the shape (n, 1, 1, 1)."""
        # The best guess for a unit Gaussian residual; the network learns the rest.
        gaussian = time / (time**2 + (1 - time) ** 2)
        time_embedding = self.from_time(torch.cat([time, gaussian], dim=1).flatten(1))
        gain, offset = time_embedding[..., None, None].chunk(2, dim=1)
        hidden = self.from_features(features) + self.from_state(state) * (1 + gain) + offset
        change = in_float32(self.head, self.body(hidden.relu(), 1))
        return gaussian * state + (1 - time) * functional.pixel_shuffle(change, 2)
