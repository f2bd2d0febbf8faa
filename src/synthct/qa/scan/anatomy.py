"""Whether a scan shows the anatomy that a model learned, by the network's own features.

The features of the training scans are clustered into prototypes. A scan's distance is the mean
distance from each of its features to the nearest prototype. Training patients, held out in turn,
show how large that is for a new patient of the same kind.
"""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

from synthct.core.card import Anatomy
from synthct.core.errors import InputError
from synthct.core.verdict import Check
from synthct.core.volume import Array
from synthct.synthesis.features import unit_vectors

_PROTOTYPES = 128
_FEWEST_PLACES = 20
_CLUSTERING_ROUNDS = 8
_FOLDS = 8
_COVERAGE = 0.99
_SDS_TO_90TH_PERCENTILE, _SDS_TO_95TH_PERCENTILE = 1.28, 1.65
_LEAST_SPREAD = 0.07  # Of the usual distance, since a few patients may be alike by chance.
# Fixed measures of what a body is made of. Each may stray alone in an ordinary patient.
_MAKE_UP = ("body size", "fat signal", "contrast", "texture", "bone", "fat", "gas", "uncertainty")
_NOT_FOR_THIS = "The model is not for this anatomy, or not for this kind of scan"
_REMEDY = "Use a model that was trained on such scans."


def learned_anatomy(features_by_patient: Mapping[int, Sequence[Array]]) -> Anatomy | None:
    """Describe the features of each patient's scans. It takes two patients to hold one out."""
    usable = (
        [scan for scan in scans if len(scan) >= _FEWEST_PLACES]
        for scans in features_by_patient.values()
    )
    patients = [scans for scans in usable if scans]
    if len(patients) < 2:
        return None
    distances = []
    for fold in range(min(_FOLDS, len(patients))):
        others = _prototypes([scans for n, scans in enumerate(patients) if n % _FOLDS != fold])
        for scans in patients[fold::_FOLDS]:
            distances.append(max(_mean_distance(scan, others) for scan in scans))
    return Anatomy(
        prototypes=tuple(map(_encoded, _prototypes(patients))),
        held_out_distances=tuple(round(distance, 4) for distance in sorted(distances)),
    )


def relative_distance(features: Array, anatomy: Anatomy) -> float:
    """Return a scan's distance from the training scans, over that of the median patient."""
    rows = [np.frombuffer(base64.b64decode(text), np.int8) for text in anatomy.prototypes]
    if {len(row) for row in rows} != {features.shape[1]}:
        raise InputError(
            "The prototypes in the model's card do not fit its network. Copy the whole model "
            "folder again."
        )
    return _mean_distance(features, unit_vectors(np.array(rows, np.float32))) / _usual(anatomy)


def distance_limits(anatomy: Anatomy) -> tuple[float, float]:
    """Return the relative distances above which a scan is doubtful, and surely of another kind.

    The first is the 95th percentile of a normal distribution. The second is the 99% prediction
    bound by Student's t, which is wide for a few patients. The spread is that of the upper half
    alone, so a model of two body parts accepts both.
    """
    patients = len(anatomy.held_out_distances)
    excess = float(np.percentile(anatomy.held_out_distances, 90)) / _usual(anatomy) - 1
    spread = max(excess / _SDS_TO_90TH_PERCENTILE, _LEAST_SPREAD)
    bound = float(stdtrit(patients - 1, _COVERAGE) * np.sqrt(1 + 1 / patients))
    return 1 + _SDS_TO_95TH_PERCENTILE * spread, 1 + bound * spread


def anatomy_check(
    features: Array | None, anatomy: Anatomy | None, measures: Sequence[Check]
) -> Check:
    """Fail a scan of something that the model never saw.

    Args:
        measures: The outcomes of the fixed measures. They decide where the features leave doubt,
            or the card has none.
    """
    other_make_up = _other_make_up(measures)
    if features is None or anatomy is None:
        if other_make_up:
            return Check("anatomy", "fail", f"{_NOT_FOR_THIS}: {other_make_up}. {_REMEDY}")
        message = (
            "The model's card holds no features of its training scans, so the anatomy was judged "
            "by its size, contrast and tissues alone."
        )
        return Check("anatomy", "pass", message)
    if len(features) < _FEWEST_PLACES:
        return Check("anatomy", "not checked", "The scan shows too little for a check of anatomy.")
    distance, (doubtful, foreign) = relative_distance(features, anatomy), distance_limits(anatomy)
    found = (
        f"the network's features lie {distance:.2f} times as far from those of the training scans "
        f"as a typical patient's do (allowed: at most {doubtful:.2f})"
    )
    if distance <= doubtful:
        return Check("anatomy", "pass", f"The anatomy is familiar: {found}.")
    if distance <= foreign and not other_make_up:
        return Check("anatomy", "review", f"The model may not be for this anatomy: {found}.")
    found += f", and {other_make_up}" if other_make_up else ""
    return Check("anatomy", "fail", f"{_NOT_FOR_THIS}: {found}. {_REMEDY}")


def _other_make_up(measures: Sequence[Check]) -> str | None:
    # A measure of one channel has that channel's name after a comma.
    outcomes = [(check.name.partition(",")[0], check.status) for check in measures]
    strayed = [name for name in _MAKE_UP if (name, "review") in outcomes]
    if len(strayed) < 2:
        return None
    return f"the scan's {', '.join(strayed[:-1])} and {strayed[-1]} are beyond the model's limits"


def _usual(anatomy: Anatomy) -> float:
    return max(float(np.median(anatomy.held_out_distances)), 1e-3)


def _prototypes(patients: Sequence[Sequence[Array]]) -> Array:
    """Cluster by spherical k-means. No patient counts for more by having more scans."""
    scans = [scan[:: len(own)] for own in patients for scan in own]
    starts = np.concatenate([scan[: -(-_PROTOTYPES // len(scans))] for scan in scans])
    centres = unit_vectors(np.random.default_rng(0).permutation(starts)[:_PROTOTYPES])
    for _ in range(_CLUSTERING_ROUNDS):
        totals = centres * np.float32(1e-3)  # A centre that nothing is nearest to stays put.
        for scan in scans:
            features = scan.astype(np.float32)
            nearest = (features @ centres.T).argmax(axis=1)
            totals += np.eye(len(centres), dtype=np.float32)[nearest].T @ features
        centres = unit_vectors(totals)
    return centres


def _mean_distance(features: Array, prototypes: Array) -> float:
    cosines = (features.astype(np.float32) @ prototypes.T).max(axis=1)
    return float(np.sqrt(np.maximum(2 - 2 * cosines, 0)).mean())


def _encoded(prototype: Array) -> str:
    scaled = np.rint(127 * prototype / max(float(np.abs(prototype).max()), 1e-12))
    return base64.b64encode(scaled.astype(np.int8).tobytes()).decode()
