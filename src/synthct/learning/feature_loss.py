"""A perceptual loss, on the features of a frozen network that the user supplies."""

import zipfile
from pathlib import Path

import torch
from torch import Tensor

from synthct.core.errors import InputError
from synthct.learning.method import Batch
from synthct.learning.pairs import HU_PER_UNIT
from synthct.storage.checksum import file_checksum


class FeatureLoss:
    """The mean absolute difference of each feature map, averaged over the maps.

    The file is a `torch.export` program that takes (sample, 1, z, y, x) in HU and returns a
    tensor or a list of them.
    """

    def __init__(self, path: Path, device: torch.device) -> None:
        from torch.export.passes import move_to_device_pass

        self.path = path
        if not zipfile.is_zipfile(path):  # torch would log a traceback of its own.
            raise InputError(f"{path} is missing, or was not saved with torch.export.save.")
        try:
            program = torch.export.load(path)
        except Exception as error:  # torch has no error type of its own for this.
            raise InputError(
                f"{path} cannot be loaded as a feature network ({error}). "
                "Save it with torch.export.save."
            ) from error
        self.checksum = file_checksum(path)
        self.network = move_to_device_pass(program, device).module().requires_grad_(False)

    def __call__(self, sct: Tensor, batch: Batch) -> Tensor:
        found = self._features(torch.lerp(batch.ct, sct.float(), batch.weight))
        wanted = self._features(batch.ct)
        errors = [(a.float() - b.float()).abs().mean() for a, b in zip(found, wanted, strict=True)]
        return torch.stack(errors).mean()

    def _features(self, ct: Tensor) -> list[Tensor]:
        try:
            features = self.network(ct * HU_PER_UNIT)
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"{self.path} does not take a batch of the shape {tuple(ct.shape)} ({error}). "
                "Export it for that shape."
            ) from error
        return [features] if isinstance(features, Tensor) else list(features)
