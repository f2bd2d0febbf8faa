"""The cohorts of `synthct dose compare` and `synthct dose check`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from synthct.core.progress import Progress
from synthct.io.rt.dose_cases import DoseCase
from synthct.qa.dose.cohort import DoseCohortSummary, summarise_comparisons
from synthct.qa.dose.comparison import DoseComparison
from synthct.qa.dose.tolerances import DoseTolerances
from synthct.workflows.batch import Failure, require_some_result, run_batch


@dataclass(frozen=True)
class DoseCohortComparison(DoseCohortSummary):
    """A cohort's summary, and each of its cases in `cases` or in `failures`."""

    cases: Mapping[str, DoseComparison]
    failures: Sequence[Failure]
    report: Path | None = None


def compare_cohort(
    listed: Sequence[DoseCase],
    job: Callable[[DoseCase], DoseComparison],
    *,
    cohort: Path,
    limits: DoseTolerances,
    progress: Progress,
) -> DoseCohortComparison:
    """Run `job` on each case, and judge them together."""
    by_name = {entry.case.name: entry for entry in listed}
    results, failures = run_batch(
        [entry.case for entry in listed],
        lambda case: job(by_name[case.name]),
        stage="Comparing",
        progress=progress,
    )
    require_some_result(results, failures, cohort=cohort)
    summary = summarise_comparisons(results, case_count=len(listed), tolerances=limits)
    return DoseCohortComparison(**vars(summary), cases=results, failures=failures)
