"""Score a method on validation pairs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from synthct.core.card import Scores
from synthct.core.hounsfield import BONE_ABOVE_HU, MAX_HU, MIN_HU
from synthct.core.progress import silent
from synthct.core.volume import Array
from synthct.learning.hardware import Hardware
from synthct.learning.method import Method
from synthct.learning.pairs import HU_PER_UNIT, SCORED, SOURCE_STEP, Pair, release_pairs

if TYPE_CHECKING:
    from lightning_fabric import Fabric


def score(method: Method[Any], pairs: Sequence[Pair], hardware: Hardware, fabric: Fabric) -> Scores:
    """Return the mean errors. Each process of the cluster takes its share of the pairs."""
    totals, settings = np.zeros(4, np.float32), method.validation_settings()
    for pair in pairs[fabric.global_rank :: fabric.world_size]:
        body = pair.use == SCORED
        source = torch.from_numpy(pair.source * np.float32(SOURCE_STEP))
        with torch.no_grad(), hardware.autocast():
            sct, _ = method.synthesise(source, settings, seed=0, progress=silent)
        sct_hu = sct.numpy()[body] * HU_PER_UNIT
        totals += _errors(sct_hu.clip(MIN_HU, MAX_HU), pair.ct_hu[body])
    summed: Any = fabric.all_reduce(torch.from_numpy(totals), reduce_op="sum")
    return _means(summed.tolist(), cases=len(pairs))


def water_scores(pairs: Sequence[Pair]) -> Scores:
    """Return the mean errors of an sCT that is all water, which any model has to beat."""
    totals = sum(_errors(np.zeros(1, np.float32), pair.ct_hu[pair.use == SCORED]) for pair in pairs)
    release_pairs()
    return _means(np.asarray(totals).tolist(), cases=len(pairs))


def _errors(sct_hu: Array, ct_hu: Array) -> Array:
    """Return the MAE, the MSE, the MAE in bone, and 1 if there is any bone."""
    error_hu = np.abs(sct_hu - ct_hu)
    in_bone = error_hu[ct_hu > BONE_ABOVE_HU]
    bone = (in_bone.mean(), 1) if in_bone.size else (0, 0)
    return np.array([error_hu.mean(), np.square(error_hu).mean(), *bone], np.float32)


def _means(totals: Sequence[float], *, cases: int) -> Scores:
    mae, mse, bone_mae, with_bone = totals
    return Scores(
        cases=cases,
        mae=mae / cases,
        rmse=(mse / cases) ** 0.5,
        bone_mae=bone_mae / with_bone if with_bone else None,
    )
