"""Judge the figures of a dose comparison against the tolerances."""

import math
from collections.abc import Iterable, Mapping, Sequence

from synthct.core.dose import Dose
from synthct.core.structures import StructureSet, name_key
from synthct.core.verdict import Check, Status
from synthct.metrics.dvh_difference import ORGAN_STATISTICS, DvhDifference
from synthct.metrics.gamma import GammaCriterion, GammaDetails
from synthct.qa.dose.structure_names import is_target
from synthct.qa.dose.tolerances import DoseTolerances

_LEAST_TARGET_DOSE = 0.6  # Of the prescription; the lowest level of a plan gets more.
_UNCOVERED_SHARE = 0.01
_WHOLE_PLAN = (None, "PLAN", "MULTI_PLAN", "FRACTION", "RECORD")


def _largest_difference(
    structures: Mapping[str, DvhDifference], statistics: Sequence[str]
) -> tuple[float, str]:
    """Return the difference, in percent, that is furthest from 0, and words for it."""
    percent, name, statistic = max(
        (
            (found.statistics[statistic].difference_percent, name, statistic)
            for name, found in structures.items()
            for statistic in statistics
        ),
        key=lambda entry: abs(entry[0]),
    )
    return percent, f"{name} {statistic} differs by {percent:+.2f}% of the prescription"


def judge_targets(
    targets: Mapping[str, DvhDifference], limits: DoseTolerances
) -> tuple[float, Check]:
    """Return the largest difference in any target, in percent, and its check."""
    if not targets:
        remedy = "No target was found, so its dose is not judged. Pass --structures and --target."
        return math.nan, Check("target dose", "review", remedy)
    percent, words = _largest_difference(targets, limits.target_statistics)
    review, fail = limits.target_review_percent, limits.target_fail_percent
    size = round(abs(percent), 4)
    status: Status = "fail" if size > fail else "review" if size > review else "pass"
    return percent, Check(
        "target dose", status, f"{words} (review above {review:g}%, fail above {fail:g}%)."
    )


def doubtful_target_checks(
    others: Mapping[str, DvhDifference], limits: DoseTolerances, *, prescription_gy: float
) -> list[Check]:
    """Ask for review if a structure that is named like a target, and gets its dose, is off."""
    hot = {
        name: found
        for name, found in others.items()
        if found.statistics["D50"].reference_gy > _LEAST_TARGET_DOSE * prescription_gy
    }
    check = judge_targets(hot, limits)[1]
    if not hot or check.status == "pass":
        return []
    remedy = "It was not taken for a target; if it is one, pass it as --target."
    return [Check("possible target", "review", f"{check.message} {remedy}")]


def organ_checks(organs: Mapping[str, DvhDifference], limits: DoseTolerances) -> list[Check]:
    """Judge the largest difference in any organ, if the site sets a limit."""
    limit = limits.organ_review_percent
    if limit is None:
        return []
    if not organs:
        return [Check("organ dose", "not checked", "No organ; pass --structures.")]
    percent, words = _largest_difference(organs, ORGAN_STATISTICS)
    status: Status = "review" if abs(percent) > limit else "pass"
    return [Check("organ dose", status, f"{words} (review above {limit:g}%).")]


def goal_checks(structures: Mapping[str, DvhDifference], limits: DoseTolerances) -> list[Check]:
    """Ask for review of each goal that is met on the reference only."""
    results = [(name, goal) for name, found in structures.items() for goal in found.goals]
    checks = [
        Check(
            "clinical goals",
            "review",
            f"{name} {goal.goal} is met on the reference only: {goal.reference:.2f} {goal.unit}, "
            f"against {goal.evaluated:.2f} {goal.unit}.",
        )
        for name, goal in results
        if goal.met_on_reference and not goal.met_on_evaluated
    ]
    judged = [goal for _, goal in results if goal.met_on_reference is not None]
    if judged and not checks:
        met = sum(bool(goal.met_on_reference) for goal in judged)
        message = (
            f"{met} of {len(judged)} goals are met on both doses, and none on the reference only."
        )
        checks.append(Check("clinical goals", "pass", message))
    present = set(map(name_key, structures))
    if absent := [name for name in limits.goals if name_key(name) not in present]:
        message = f"There are goals for {', '.join(absent)}, but no such structure in the dose."
        checks.append(Check("clinical goals", "not checked", message))
    return checks


def left_out_checks(structures: StructureSet) -> list[Check]:
    """Ask for review where a skipped structure would have changed the result."""
    return [
        Check(
            "structures",
            "review",
            f"{structure.name} is a target or has a density, but lies in another frame of "
            "reference and is left out. Pass the REG that links it as --registration.",
        )
        for structure in structures.elsewhere
        if is_target(structure) or structure.density_override
    ]


def gamma_check(criterion: GammaCriterion, percent: float, limits: DoseTolerances) -> Check:
    """Judge the pass rate of the site's criterion."""
    needed = limits.gamma.pass_percent
    message = (
        f"{limits.gamma.mode.capitalize()} gamma {criterion} passes in {percent:.2f}% of voxels "
        f"(at least {needed:g}% must)."
    )
    return Check("gamma", "pass" if percent >= needed else "fail", message)


def coverage_checks(
    gamma: GammaDetails, targets: Mapping[str, DvhDifference | None]
) -> list[Check]:
    """Ask for review where part of the dose or of a target could not be compared."""
    shares = {name: found.share_not_covered if found else 1.0 for name, found in targets.items()}
    shares["the reference dose above the gamma threshold"] = gamma.points_not_covered / (
        gamma.points + gamma.points_not_covered
    )
    return [
        Check(
            "coverage", "review", f"{share:.0%} of {name} is beyond a dose grid and not compared."
        )
        for name, share in shares.items()
        if share > _UNCOVERED_SHARE
    ]


def summation_checks(doses: Iterable[Dose]) -> list[Check]:
    """Ask for review of a dose that is only a part of its plan."""
    return [
        Check("summation", "review", f"{dose.name} is summed per {dose.summation}, not per plan.")
        for dose in doses
        if dose.summation not in _WHOLE_PLAN
    ]
