"""The dose metrics of the SynthRAD challenges. All arrays are on one grid."""

from collections.abc import Iterable

import numpy as np

from synthct.core.volume import Array

_EPSILON = 1e-12
ORGANS_SCORED = 3


def dose_mae(reference: Array, evaluated: Array, *, prescription_gy: float) -> float:
    """Return the dose MAE as a fraction of the prescription, in voxels with 90% of it or more."""
    high = reference >= 0.9 * prescription_gy
    if not high.any():
        return float("nan")
    difference = np.subtract(reference[high], evaluated[high], dtype=np.float64)
    return float(np.abs(difference).mean() / prescription_gy)


def dvh_metric(
    reference: Array,
    evaluated: Array,
    *,
    target: Array,
    organs: Iterable[Array],
    prescription_gy: float,
) -> float:
    """Add the relative changes of the target's D98 and conformity and the organs' D2 and mean.

    The organs that count are the three hottest under the reference dose.
    """
    if not target.any():
        return float("nan")

    def of_target(dose: Array) -> list[float]:
        treated = dose >= 0.95 * prescription_gy
        hit, planned, reached = (float(np.sum(m)) for m in (treated & target, target, treated))
        conformity = hit**2 / (planned * reached) if reached else np.nan
        return [np.percentile(dose[target].astype(np.float64), 2), conformity]

    def of_organ(doses: Array) -> list[float]:
        doses = doses.astype(np.float64)
        return [*np.percentile(doses, [95, 98]), doses.mean()]

    pairs = np.array(
        [[of_organ(reference[mask]), of_organ(evaluated[mask])] for mask in organs if mask.any()]
    )
    total = _relative_change(np.array(of_target(reference)), np.array(of_target(evaluated))).sum()
    if len(pairs):
        hottest = pairs[np.argsort(-pairs[:, 0, 0] - pairs[:, 0, 2], kind="stable")[:ORGANS_SCORED]]
        total += _relative_change(hottest[:, 0, 1:], hottest[:, 1, 1:]).mean(axis=0).sum()
    return float(total)


def _relative_change(reference: Array, evaluated: Array) -> Array:
    return np.asarray(np.abs(reference - evaluated + _EPSILON) / (reference + _EPSILON))
