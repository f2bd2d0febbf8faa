"""`synthct dose compare`, and the options and tables that `dose check` shares."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import synthct
from synthct.cli.options import REPORTING, Reporting
from synthct.cli.output import (
    exit_status,
    show,
    show_failures,
    show_lines,
    show_table,
)
from synthct.core.errors import InputError

if TYPE_CHECKING:
    from synthct.core.verdict import Judged
    from synthct.qa.dose.comparison import DoseComparison
    from synthct.workflows.dose.results import DoseCohortComparison

Prescription = Annotated[float | None, Parameter(help="The prescribed dose in Gy.")]
Target = Annotated[str | None, Parameter(help="The structure to judge. By default every PTV.")]
Alias = Annotated[
    list[str] | None,
    Parameter(help="NAME=OTHER,OTHER: call these structures NAME. May be repeated."),
]
Tolerances = Annotated[Path | None, Parameter(help="A TOML file with the site's limits.")]
Local = Annotated[bool, Parameter(help="Use local rather than global gamma.")]


def compare(
    reference: Path,
    evaluated: Path | None = None,
    /,
    *,
    structures: Path | None = None,
    prescription: Prescription = None,
    target: Target = None,
    alias: Alias = None,
    tolerances: Tolerances = None,
    local: Local = False,
    registration: Path | None = None,
    csv: Path | None = None,
    curves: Path | None = None,
    common: Reporting = REPORTING,
) -> int:
    """Compare two doses from any planning system: DVH differences, gamma and a verdict.

    Args:
        reference: The dose on the real CT; or, alone, a CSV or folder of cases.
        evaluated: The dose on the synthetic CT.
        structures: An RTSTRUCT, a mask or a folder of masks.
        registration: A rigid REG, where the doses or structures are in different frames.
        csv: Write a row per structure to this file.
        curves: Write the DVH curves to this CSV file.
    """

    given = dict(locals())
    given["aliases"] = parse_aliases(given.pop("alias"))
    result = common.run(synthct.dose.compare, given)
    if not isinstance(result, synthct.dose.DoseCohortComparison):
        show(result, show_comparison, json=common.json)
        return exit_status([], [result.verdict])
    show(result, show_cohort, json=common.json)
    show_failures(result.failures)
    return exit_status(result.failures, [result.verdict])


def parse_aliases(options: Sequence[str] | None) -> dict[str, list[str]]:
    """Turn each `NAME=OTHER,OTHER` into an entry."""
    aliases: dict[str, list[str]] = {}
    for option in options or ():
        name, _, others = (part.strip() for part in option.partition("="))
        if not (name and others):
            raise InputError(f"--alias '{option}' is unclear. Write it as PTV=PTV_60,PTVhigh.")
        aliases.setdefault(name, []).extend(other.strip() for other in others.split(","))
    return aliases


def show_comparison(
    result: DoseComparison, labels: Sequence[str] = ("Reference", "Evaluated")
) -> None:
    """Print one case's differences, pass rates and verdict."""
    from synthct.report.blocks import number
    from synthct.workflows.dose.tables import goal_table, structure_table

    for table in (structure_table(result, labels), goal_table(result, labels)):
        if table.rows:
            show_table(table.columns, table.rows)
    details = result.gamma_details
    show_table(
        ("Gamma", "Pass rate"), ((name, f"{rate:.2f}%") for name, rate in result.gamma.items())
    )
    show_lines(
        f"Gamma is {details.mode}, in {details.points:,} reference voxels above "
        f"{details.threshold_percent:g}% of {details.normalisation_gy:.4g} Gy "
        f"({details.points_not_covered:,} more are beyond the evaluated grid); the search "
        "interpolates in steps of a tenth of the distance.",
        f"Prescription: {result.prescription_gy:.4g} Gy ({result.prescription_source}).",
        f"SynthRAD dose MAE: {number(result.dose_mae, '.5f') or '-'}; "
        f"DVH metric: {number(result.dvh_metric, '.5f') or '-'}.",
        *result.notes,
    )
    show_checks(result, f"Limits: {result.tolerances.origin}.")


def show_cohort(result: DoseCohortComparison) -> None:
    """Print a line per case, then the cohort's figures and verdict."""
    from synthct.report.blocks import number, summary_table

    criteria = next(iter(result.cases.values())).gamma
    show_table(
        ("Case", "Target", "Largest difference (%)", *criteria, "Verdict"),
        (
            (
                name,
                case.target,
                number(case.target_difference_percent, "+.2f"),
                *(f"{rate:.2f}%" for rate in case.gamma.values()),
                case.verdict,
            )
            for name, case in result.cases.items()
        ),
    )
    show_lines(*(f"{name}: {why}" for name, case in result.cases.items() for why in case.reasons))
    table = summary_table({(name, ".4g"): summary for name, summary in result.metrics.items()})
    show_table(table.columns, table.rows)
    gamma = result.tolerances.gamma
    show_lines(
        f"Gamma is {gamma.mode}, above {gamma.threshold_percent:g}% of each case's prescription "
        "or, if it has none, maximum.",
        f"Within {result.tolerances.target_fail_percent:g}%: "
        f"{result.within_tolerance_percent:.1f}% of patients. "
        f"Worst case: {result.worst_case or '-'}.",
    )
    show_checks(result, f"Limits: {result.tolerances.origin}.")


def show_checks(result: Judged, *lines: str) -> None:
    """Print each check, any further lines, and the verdict."""
    checks = (f"{check.name} [{check.status}]: {check.message}" for check in result.checks)
    show_lines("", *checks, *lines, f"Verdict: {result.verdict}")
