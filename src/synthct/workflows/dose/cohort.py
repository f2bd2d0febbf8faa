"""The cohorts of `synthct dose compare` and `synthct dose check`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from synthct.core.case import Case
from synthct.core.progress import Progress
from synthct.qa.dose.cohort import summarise_comparisons
from synthct.qa.dose.comparison import DoseComparison
from synthct.qa.dose.tolerances import DoseTolerances
from synthct.workflows.batch import require_some_result, run_batch
from synthct.workflows.dose.results import DoseCohortComparison


def compare_cohort(
    cases: Sequence[Case],
    job: Callable[[Case], DoseComparison],
    *,
    cohort: Path,
    limits: DoseTolerances,
    report: Path | None,
    progress: Progress,
) -> DoseCohortComparison:
    """Run `job` on each case, and judge them together."""
    results, failures = run_batch(cases, job, stage="Comparing", progress=progress)
    require_some_result(results, failures, cohort=cohort)
    build = partial(DoseCohortComparison, cases=results, failures=failures, report=report)
    return summarise_comparisons(results, case_count=len(cases), tolerances=limits, build=build)
