"""Summary statistics and paired comparisons over a cohort."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Summary:
    """One metric over the cases in which it is finite.

    Attributes:
        count: The number of those cases.
        sd: The population standard deviation, as SynthRAD reports it.
    """

    count: int
    mean: float
    sd: float
    minimum: float
    lower_quartile: float
    median: float
    upper_quartile: float
    maximum: float


@dataclass(frozen=True)
class PairedDifference:
    """One method minus another, over the cases in which both have a finite value.

    Attributes:
        interval_95: Student's confidence interval of the mean; NaN for fewer than two cases.
        p_value: The two-sided Wilcoxon signed-rank p-value, not corrected for multiple tests.
    """

    count: int
    mean: float
    interval_95: tuple[float, float]
    p_value: float


def summarise(values: Iterable[float]) -> Summary:
    finite = np.array([value for value in values if math.isfinite(value)])
    if not len(finite):
        return Summary(0, *[math.nan] * 7)
    quartiles = np.percentile(finite, [0, 25, 50, 75, 100]).tolist()
    return Summary(len(finite), float(finite.mean()), float(finite.std()), *quartiles)


def paired_difference(pairs: Iterable[tuple[float, float]]) -> PairedDifference:
    """Compare the first value of each case with its second."""
    from scipy import stats

    differences = np.array([a - b for a, b in pairs if math.isfinite(a) and math.isfinite(b)])
    count = len(differences)
    mean = float(differences.mean()) if count else math.nan
    if count < 2:
        return PairedDifference(count, mean, (math.nan, math.nan), math.nan)
    half_width = float(stats.t.ppf(0.975, count - 1) * differences.std(ddof=1) / math.sqrt(count))
    p_value = float(stats.wilcoxon(differences).pvalue) if differences.any() else 1.0
    return PairedDifference(count, mean, (mean - half_width, mean + half_width), p_value)
