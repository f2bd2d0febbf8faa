"""The figures of a dose comparison, as both the terminal and the report show them."""

from collections.abc import Sequence

from synthct.metrics.dvh_difference import ORGAN_STATISTICS, DvhDifference
from synthct.qa.dose.comparison import DoseComparison
from synthct.report.blocks import Table

_MET: dict[tuple[bool | None, bool | None], str] = {
    (True, True): "both",
    (True, False): "{0} only",
    (False, True): "{1} only",
    (False, False): "neither",
}


def by_importance(result: DoseComparison) -> list[str]:
    """Return the targets' names and then the organs', each by falling mean dose."""
    mean_gy = {name: s.statistics["mean"].reference_gy for name, s in result.structures.items()}
    return sorted(mean_gy, key=lambda name: (name not in result.targets, -mean_gy[name]))


def structure_table(result: DoseComparison, labels: Sequence[str], caption: str = "") -> Table:
    """List each structure's statistics under both doses."""
    rows = [
        row
        for name in by_importance(result)
        for row in _rows(name, result.structures[name], is_target=name in result.targets)
    ]
    columns = ("Structure", "cm3", "", *labels, "Difference", "% of prescription")
    return Table(columns, rows, caption)


def goal_table(result: DoseComparison, labels: Sequence[str], caption: str = "") -> Table:
    """List each clinical goal under both doses."""
    rows = [
        (
            *(
                name,
                goal.goal,
                f"{goal.reference:.2f} {goal.unit}",
                f"{goal.evaluated:.2f} {goal.unit}",
            ),
            _MET.get((goal.met_on_reference, goal.met_on_evaluated), "").format(*labels),
        )
        for name in by_importance(result)
        for goal in result.structures[name].goals
    ]
    return Table(("Structure", "Goal", *labels, "Met on"), rows, caption)


def _rows(name: str, found: DvhDifference, *, is_target: bool) -> list[tuple[str, ...]]:
    rows = [
        (
            statistic,
            f"{d.reference_gy:.2f} Gy",
            f"{d.evaluated_gy:.2f} Gy",
            f"{d.difference_gy:+.2f} Gy",
            f"{d.difference_percent:+.2f}",
        )
        for statistic, d in found.statistics.items()
        if is_target or statistic in ORGAN_STATISTICS
    ]
    if is_target:
        before, after = found.reference_v95_percent, found.evaluated_v95_percent
        rows.append(("V95", f"{before:.1f}%", f"{after:.1f}%", f"{after - before:+.1f}%", ""))
    if found.share_not_covered >= 0.005:
        name += f" ({1 - found.share_not_covered:.0%} covered)"
    heads = [(name, f"{found.volume_cm3:.2f}"), *[("", "")] * (len(rows) - 1)]
    return [(*head, *row) for head, row in zip(heads, rows, strict=True)]
