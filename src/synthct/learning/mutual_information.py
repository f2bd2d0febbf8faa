"""Differentiable mutual information."""

import torch
from torch import Tensor

# Smaller weights would be subnormal numbers once multiplied, which a CPU is very slow at.
_LOWEST_LOG_WEIGHT = -30.0


def mutual_information(first: Tensor, second: Tensor, *, bins: int, sigma_bins: float) -> Tensor:
    """Return one value in nats for each pair of images along the first axis.

    The joint histogram has equal bins over -1 to 1. Each pixel is shared among them by a Gaussian.
    """
    centres = torch.arange(bins, device=first.device) + 0.5

    def soft_bins(images: Tensor) -> Tensor:
        positions = (images.flatten(1)[..., None].float() + 1) * (bins / 2)
        log_weights = -0.5 * ((positions - centres) / sigma_bins) ** 2
        return log_weights.log_softmax(dim=-1).clamp_min(_LOWEST_LOG_WEIGHT).exp()

    with torch.autocast(first.device.type, enabled=False):
        joint = soft_bins(first).transpose(1, 2) @ soft_bins(second) / first[0].numel()
        log_marginals = joint.sum(1, keepdim=True).log() + joint.sum(2, keepdim=True).log()
        return (joint * (joint.log() - log_marginals)).sum((1, 2))
