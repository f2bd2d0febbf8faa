"""`synthct dose check`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from synthct.cli.dose.calculate import (
    Curve,
    Engine,
    Isocentre,
    Machine,
    dose_settings,
    show_calculation,
)
from synthct.cli.dose.compare import (
    Alias,
    Local,
    Prescription,
    Target,
    Tolerances,
    parse_aliases,
    show_cohort,
    show_comparison,
)
from synthct.cli.output import Json, Overwrite, progress_bars, show, show_failures, show_lines
from synthct.cli.reporting import USUAL_REPORT, Reporting
from synthct.core.errors import CheckError, InputError

if TYPE_CHECKING:
    from synthct.workflows.dose.check_case import DoseCheck
    from synthct.workflows.dose.cohort import DoseCohortComparison


def check(
    *inputs: Path,
    structures: Path | None = None,
    arc: str | None = None,
    machine: Machine = None,
    density_curve: Curve = None,
    registration: Path | None = None,
    isocentre: Isocentre = None,
    bulk: Literal["tissues", "water"] = "tissues",
    prescription: Prescription = None,
    target: Target = None,
    alias: Alias = None,
    tolerances: Tolerances = None,
    local: Local = False,
    engine: Engine | None = None,
    difference_noise_percent: Annotated[float | None, Parameter(group="Monte Carlo")] = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    reporting: Reporting = USUAL_REPORT,
    overwrite: Overwrite = False,
    json: Json = False,
) -> int:
    """Show what a synthetic CT does to a plan. The beam model is generic: not for treating.

    Args:
        inputs: CT SCT PLAN. Leave out CT to compare with bulk densities, and PLAN with --arc.
            Or a CSV or folder of cases, and then the folder of their sCTs if they name none.
        structures: An RTSTRUCT, a mask or a folder of masks.
        arc: With no plan, aim a conformal arc at this structure.
        registration: The treatment's rigid REG, which places the plan on a CBCT's sCT.
        bulk: With no CT: a density for each class of tissue, or water throughout.
        difference_noise_percent: Run until the smoothed difference is this quiet. Default 0.3.
        output: A folder for the result, its tables and both doses.
    """
    from synthct.workflows.batch import batch_exit_status
    from synthct.workflows.dose import check as workflow
    from synthct.workflows.dose.check_case import DoseCheck

    with progress_bars() as progress:
        result = workflow.check(
            *_roles(inputs, has_plan=arc is None),
            structures=structures,
            arc=arc,
            machine=machine,
            density_curve=density_curve,
            registration=registration,
            isocentre_mm=isocentre,
            bulk=bulk,
            prescription=prescription,
            target=target,
            aliases=parse_aliases(alias),
            tolerances=tolerances,
            local=local,
            settings=dose_settings(engine, difference_noise_percent=difference_noise_percent),
            output=output,
            report=reporting.choice,
            anonymous=reporting.anonymous,
            overwrite=overwrite,
            progress=progress,
        )
    status = CheckError.exit_status if result.verdict == "fail" else 0
    if isinstance(result, DoseCheck):
        show(result, _describe, json=json)
        return status
    show(result, _describe_cohort, json=json)
    show_failures(result.failures)
    return max(status, batch_exit_status(result.failures))


def _roles(inputs: Sequence[Path], *, has_plan: bool) -> tuple[Path | None, ...]:
    """Return the CT (or the cohort), the sCT and the plan."""
    from synthct.io.cases import is_cohort
    from synthct.io.images import has_image_suffix
    from synthct.workflows.inputs import require_not_swapped

    if len(inputs) == 2:
        require_not_swapped(cases=inputs[0], scts=inputs[1])
    if len(inputs) in (1, 2) and is_cohort(inputs[0]) and all(map(Path.is_dir, inputs[1:])):
        return (*inputs, None, None)[:3]
    given: list[Path | None] = [*inputs] if has_plan else [*inputs, None]
    if (
        len(given) not in (2, 3)
        or (inputs[-1].is_file() and is_cohort(inputs[-1]))
        or (has_plan and has_image_suffix(inputs[-1]))
    ):
        raise InputError(
            "Pass CT SCT PLAN, or SCT PLAN if there is no CT, or CASES, or CASES SCTS. "
            "With no plan, pass --arc STRUCTURE."
        )
    return (None, *given)[-3:]


def _describe(result: DoseCheck) -> None:
    show_calculation(result.calculation)
    show_comparison(result, labels=result.labels)


def _describe_cohort(result: DoseCohortComparison) -> None:
    from synthct.dosimetry.machines import GENERIC_BEAM_MODEL

    show_lines(GENERIC_BEAM_MODEL)
    show_cohort(result)
