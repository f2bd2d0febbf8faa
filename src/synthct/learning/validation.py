"""Score a method on pairs that it does not learn from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from synthct.core.card import Scores
from synthct.core.hounsfield import BONE_ABOVE_HU, MAX_HU, MIN_HU
from synthct.core.progress import silent
from synthct.learning.hardware import Hardware
from synthct.learning.method import Estimate, Method
from synthct.learning.pairs import HU_PER_UNIT, SCORED, SOURCE_STEP, Pair

if TYPE_CHECKING:
    from lightning_fabric import Fabric


def estimate_pair(method: Method[Any], pair: Pair, hardware: Hardware) -> Estimate:
    """Synthesise the CT of a pair's source."""
    source = torch.from_numpy(pair.source * np.float32(SOURCE_STEP))
    with torch.no_grad(), hardware.autocast():
        return method.synthesise(source, method.validation_settings(), seed=0, progress=silent)


def score(method: Method[Any], pairs: Sequence[Pair], hardware: Hardware, fabric: Fabric) -> Scores:
    """Return the mean errors. Each process of the cluster takes its share of the pairs."""
    totals = np.zeros(4, np.float32)
    for pair in pairs[fabric.global_rank :: fabric.world_size]:
        body = pair.use == SCORED
        ct_hu = pair.ct_hu[body]
        sct_hu = estimate_pair(method, pair, hardware).sct.numpy()[body] * HU_PER_UNIT
        error_hu = np.abs(sct_hu.clip(MIN_HU, MAX_HU) - ct_hu)
        in_bone = error_hu[ct_hu > BONE_ABOVE_HU]
        bone = (in_bone.mean(), 1) if in_bone.size else (0, 0)
        totals += (error_hu.mean(), np.square(error_hu).mean(), *bone)
    summed: Any = fabric.all_reduce(torch.from_numpy(totals), reduce_op="sum")
    mae, mse, bone_mae, with_bone = summed.tolist()
    return Scores(
        cases=len(pairs),
        mae=mae / len(pairs),
        rmse=(mse / len(pairs)) ** 0.5,
        bone_mae=bone_mae / with_bone if with_bone else None,
    )
