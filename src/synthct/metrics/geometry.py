"""Dice and HD95 between two label images, as SynthRAD2025 computes them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from synthct.core.errors import InputError
from synthct.core.grid import Floats
from synthct.core.volume import Array, Volume, require_same_grid

_TRUNK = (2, 3, 5, 6, *range(10, 15), *range(26, 52), 79, *range(92, 117))
SCORED_REGIONS = {"AB": _TRUNK, "TH": _TRUNK, "HN": (15, 16, 17, *range(26, 51), 79, 90, 91)}
_MAX_LABELS = 255


@dataclass(frozen=True)
class LabelScores:
    """One label's overlap and surface distance. `hd95_mm` is NaN if the sCT lacks the label."""

    dice: float
    hd95_mm: float


@dataclass(frozen=True)
class GeometryScores:
    """Means over the labels that the reference has; 0 if there is none to average.

    Attributes:
        hd95_mm: The mean over the labels that both images have, so read it with `missed_labels`.
        missed_labels: How many labels of the reference the sCT lacks.
    """

    dice: float
    hd95_mm: float
    missed_labels: int
    labels: Mapping[int, LabelScores]


def region_labels(region: str) -> tuple[int, ...]:
    """Return the TotalSegmentator v2 labels that are scored in a SynthRAD2025 region."""
    if region.upper() not in SCORED_REGIONS:
        raise InputError(f"'{region}' is not a SynthRAD2025 region. Choose from: AB, TH, HN.")
    return SCORED_REGIONS[region.upper()]


def geometry_scores(
    reference: Volume, predicted: Volume, *, labels: Iterable[int] | None = None
) -> GeometryScores:
    """Score two images of whole numbers, on the given labels or else all of the reference's."""
    from scipy import ndimage

    require_same_grid(**{"CT's labels": reference, "sCT's labels": predicted})
    arrays = [_whole_numbers(image.array) for image in (reference, predicted)]
    boxes = [dict(enumerate(ndimage.find_objects(array), start=1)) for array in arrays]
    scores = {}
    for label in boxes[0] if labels is None else labels:
        found = [box for each in boxes if (box := each.get(label))]
        if not boxes[0].get(label):
            continue
        both = tuple(
            slice(min(part.start for part in parts), max(part.stop for part in parts))
            for parts in zip(*found, strict=True)
        )
        a, b = (array[both] == label for array in arrays)
        dice = float(2 * np.sum(a & b) / (a.sum() + b.sum()))
        hd95_mm = _hd95_mm(a, b, reference.grid.spacing_mm) if b.any() else math.nan
        scores[label] = LabelScores(dice, hd95_mm)
    distances = [s.hd95_mm for s in scores.values() if not math.isnan(s.hd95_mm)]
    return GeometryScores(
        dice=float(np.mean([s.dice for s in scores.values()] or 0)),
        hd95_mm=float(np.mean(distances or 0)),
        missed_labels=len(scores) - len(distances),
        labels=scores,
    )


def _whole_numbers(array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        labels = array.astype(np.uint16)
    if not np.array_equal(labels, array) or len(np.unique(labels[labels > 0])) > _MAX_LABELS:
        raise InputError(
            f"A label image holds over {_MAX_LABELS} labels, or values other than whole numbers "
            "from 0 to 65535. Pass the segmentation, not the scan, and resample labels by nearest "
            "neighbour."
        )
    return labels


def _hd95_mm(a: Array, b: Array, spacing_mm: Floats) -> float:
    from scipy import ndimage, spatial

    first, second = (np.argwhere(m & ~ndimage.binary_erosion(m)) * spacing_mm for m in (a, b))
    return max(
        float(np.percentile(spatial.KDTree(to).query(start)[0], 95))
        for start, to in ((first, second), (second, first))
    )
