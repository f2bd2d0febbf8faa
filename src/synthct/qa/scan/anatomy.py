"""Detect out-of-distribution anatomy, using the network's own features.

The features of the training scans are clustered into prototypes. A scan's distance is the mean
distance from each of its features to the nearest prototype. Training patients, held out in turn,
show how large that is for a new patient of the same kind.
"""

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
_MIN_FEATURES = 20
_CLUSTERING_ROUNDS = 8
_FOLDS = 8
_COVERAGE = 0.99
_SDS_TO_90TH_PERCENTILE, _SDS_TO_95TH_PERCENTILE = 1.28, 1.65
_MIN_SPREAD = 0.07  # A share of the median distance. A few patients may be alike by chance.
# Measures of body composition. One alone may be out of range in an ordinary patient.
_COMPOSITION_MEASURES = (
    "body size",
    "fat signal",
    "contrast",
    "texture",
    "bone",
    "fat",
    "gas",
    "uncertainty",
)
_WRONG_ANATOMY = "The model is not for this anatomy, or not for this kind of scan"
_REMEDY = "Use a model that was trained on such scans."


def learned_anatomy(features_by_patient: Mapping[int, Sequence[Array]]) -> Anatomy | None:
    """Describe the features of each patient's scans. It takes two patients to hold one out."""
    patients = []
    for scans in features_by_patient.values():
        if usable := [scan for scan in scans if len(scan) >= _MIN_FEATURES]:
            patients.append(usable)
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
    """Return a scan's distance from the training scans, divided by the median patient's."""
    rows = [np.frombuffer(base64.b64decode(text), np.int8) for text in anatomy.prototypes]
    if {len(row) for row in rows} != {features.shape[1]}:
        raise InputError(
            "The prototypes in the model's card do not fit its network. Copy the whole model "
            "folder again."
        )
    return _mean_distance(features, unit_vectors(np.array(rows, np.float32))) / _median_distance(
        anatomy
    )


def distance_limits(anatomy: Anatomy) -> tuple[float, float]:
    """Return the relative distances above which a scan gets `review`, and `fail`.

    The first is the 95th percentile of a normal distribution. The second is the 99% prediction
    bound by Student's t, which is wide for a few patients. The spread is that of the upper half
    alone, so a model of two body parts accepts both.
    """
    patients = len(anatomy.held_out_distances)
    excess = float(np.percentile(anatomy.held_out_distances, 90)) / _median_distance(anatomy) - 1
    spread = max(excess / _SDS_TO_90TH_PERCENTILE, _MIN_SPREAD)
    bound = float(stdtrit(patients - 1, _COVERAGE) * np.sqrt(1 + 1 / patients))
    return 1 + _SDS_TO_95TH_PERCENTILE * spread, 1 + bound * spread


def anatomy_check(
    features: Array | None, anatomy: Anatomy | None, measures: Sequence[Check]
) -> Check:
    """Fail a scan whose anatomy is unlike that of the training scans.

    Args:
        measures: The outcomes of the fixed measures. They decide if the feature distance is
            borderline, or if the card has no features.
    """
    unusual = _unusual_composition(measures)
    if features is None or anatomy is None:
        if unusual:
            return Check("anatomy", "fail", f"{_WRONG_ANATOMY}: {unusual}. {_REMEDY}")
        message = (
            "The model's card holds no features of its training scans, so the anatomy was judged "
            "by its size, contrast and tissues alone."
        )
        return Check("anatomy", "pass", message)
    if len(features) < _MIN_FEATURES:
        return Check("anatomy", "not checked", "The scan shows too little for a check of anatomy.")
    distance, (review_limit, fail_limit) = (
        relative_distance(features, anatomy),
        distance_limits(anatomy),
    )
    found = (
        f"the network's features lie {distance:.2f} times as far from those of the training scans "
        f"as a typical patient's do (allowed: at most {review_limit:.2f})"
    )
    if distance <= review_limit:
        return Check("anatomy", "pass", f"The anatomy is familiar: {found}.")
    if distance <= fail_limit and not unusual:
        return Check("anatomy", "review", f"The model may not be for this anatomy: {found}.")
    if unusual:
        found += f", and {unusual}"
    return Check("anatomy", "fail", f"{_WRONG_ANATOMY}: {found}. {_REMEDY}")


def _unusual_composition(measures: Sequence[Check]) -> str | None:
    # A measure of one channel has that channel's name after a comma.
    outcomes = [(check.name.partition(",")[0], check.status) for check in measures]
    outside = [name for name in _COMPOSITION_MEASURES if (name, "review") in outcomes]
    if len(outside) < 2:
        return None
    return f"the scan's {', '.join(outside[:-1])} and {outside[-1]} are beyond the model's limits"


def _median_distance(anatomy: Anatomy) -> float:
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
