"""What the dose comparisons of many patients add up to."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from synthct.core.verdict import Check, Judged, Status
from synthct.metrics.statistics import Summary, summarise
from synthct.qa.dose.comparison import DoseComparison
from synthct.qa.dose.tolerances import DoseTolerances


@dataclass(frozen=True, eq=False, kw_only=True)
class DoseCohortSummary(Judged):
    """A cohort's figures and verdict.

    Attributes:
        case_count: All the cases listed, with or without a result.
        within_tolerance: How many have every target within `target_fail_percent`.
        within_tolerance_percent: Their share of `case_count`.
        worst_case: The one with the largest difference in a target.
        metrics: Over the cases that have a result.
    """

    case_count: int
    within_tolerance: int
    within_tolerance_percent: float
    worst_case: str | None
    metrics: Mapping[str, Summary]
    tolerances: DoseTolerances


Summarised = TypeVar("Summarised", bound=DoseCohortSummary)


def headline_figures(comparison: DoseComparison) -> dict[str, float]:
    """Return the figures of one case that are summarised over a cohort."""
    return {
        "target_difference_percent": comparison.target_difference_percent,
        **{f"gamma {criterion}": percent for criterion, percent in comparison.gamma.items()},
        "dose_mae": comparison.dose_mae,
        "dvh_metric": comparison.dvh_metric,
    }


def summarise_comparisons(
    comparisons: Mapping[str, DoseComparison],
    *,
    case_count: int,
    tolerances: DoseTolerances,
    build: Callable[..., Summarised] = DoseCohortSummary,  # type: ignore[assignment]
) -> Summarised:
    """Judge a cohort. A case with no result or no target never counts as within tolerance."""
    sizes = {
        name: round(abs(found.target_difference_percent), 4)
        for name, found in comparisons.items()
        if not math.isnan(found.target_difference_percent)
    }
    limit, needed = tolerances.target_fail_percent, tolerances.cohort_pass_percent
    within = sum(size <= limit for size in sizes.values())
    unknown = case_count - len(sizes)
    status: Status = "pass"
    if 100 * within < needed * case_count:
        status = "fail" if 100 * (within + unknown) < needed * case_count else "review"
    message = (
        f"{within} of {case_count} patients have every target within {limit:g}% "
        f"(at least {needed:g}% must)"
        + (f"; {unknown} have no result or no target." if unknown else ".")
    )
    checks = [Check("patients within tolerance", status, message)]
    if not_passed := [name for name, found in comparisons.items() if found.verdict != "pass"]:
        checks.append(Check("cases", "review", f"These did not pass: {', '.join(not_passed)}."))
    figures = [headline_figures(found) for found in comparisons.values()]
    return build(
        case_count=case_count,
        within_tolerance=within,
        within_tolerance_percent=100 * within / case_count,
        worst_case=max(sizes, key=sizes.__getitem__, default=None),
        metrics={key: summarise(f[key] for f in figures) for key in figures[0]},
        checks=checks,
        tolerances=tolerances,
    )
