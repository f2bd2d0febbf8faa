"""Pick the device and the precision."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import torch

from synthct.core.errors import InputError

DeviceName: TypeAlias = Literal["auto", "cpu", "cuda", "mps"]
Precision: TypeAlias = Literal["auto", "float32", "bfloat16"]


@dataclass(frozen=True)
class Hardware:
    """Where networks run, and in which precision."""

    device: torch.device
    bfloat16: bool

    @classmethod
    def pick(cls, device: DeviceName = "auto", precision: Precision = "auto") -> Hardware:
        """Return the requested device and precision; `auto` picks the fastest available."""
        present = {
            "cuda": torch.cuda.is_available(),
            "mps": torch.backends.mps.is_available(),
            "cpu": True,
        }
        name = next(filter(present.get, present)) if device == "auto" else device
        if not present.get(name):
            raise InputError(f"This machine's torch has no '{name}' device. Use --device auto.")
        bfloat16 = _has_fast_bfloat16(name) if precision == "auto" else precision == "bfloat16"
        return cls(torch.device(name), bfloat16)

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    def autocast(self) -> contextlib.AbstractContextManager[Any]:
        """Run convolutions in this precision."""
        if self.bfloat16:
            return torch.autocast(self.device.type, torch.bfloat16)
        return contextlib.nullcontext()

    def __str__(self) -> str:
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)}, {self.precision}"
        if self.device.type == "cpu":
            return f"{torch.get_num_threads()} CPU threads, {self.precision}"
        return f"{self.device.type}, {self.precision}"


def in_float32(layer: torch.nn.Module, features: torch.Tensor) -> torch.Tensor:
    """Run an output layer in float32, since bfloat16 resolves only 8 HU in bone."""
    with torch.autocast(features.device.type, enabled=False):
        output: torch.Tensor = layer(features.float())
    return output


def _has_fast_bfloat16(device: str) -> bool:
    """Say whether bfloat16 is native. Emulated, it is up to ten times slower than float32."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capped = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    return (
        device == "cpu"
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.cpu._is_avx512_bf16_supported()
        and any(word in capped for word in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10"))
    )
