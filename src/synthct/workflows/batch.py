"""Run a job on each case of a cohort. A failed case is reported and the others continue."""

import logging
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from synthct.core.case import Case
from synthct.core.errors import InputError, OutputError, SynthctError
from synthct.core.progress import Progress

logger = logging.getLogger(__name__)

Result = TypeVar("Result")


@dataclass(frozen=True)
class Failure:
    """Why one case of a batch has no result."""

    case: str
    reason: str
    exit_status: int


def run_batch(
    cases: Sequence[Case],
    job: Callable[[Case], Result],
    *,
    stage: str,
    progress: Progress,
    at_once: int = 1,
) -> tuple[dict[str, Result], list[Failure]]:
    """Return the result of `job` by case name, and the cases for which it raised an error."""

    def attempt(case: Case) -> Result | Failure:
        try:
            if case.problem:
                raise InputError(case.problem)
            return job(case)
        except OutputError:
            raise
        except SynthctError as error:
            return Failure(case.name, str(error), error.exit_status)
        except Exception as error:  # A bug that affects one case must not stop the others.
            return Failure(case.name, f"{type(error).__name__}: {error}", 1)

    results: dict[str, Result] = {}
    failures: list[Failure] = []
    with ThreadPoolExecutor(at_once) as pool:
        outcomes = pool.map(attempt, cases) if at_once > 1 else map(attempt, cases)
        try:
            for number, case in enumerate(cases):
                progress(stage, number / len(cases), case.name)
                outcome = next(outcomes)
                if isinstance(outcome, Failure):
                    logger.info("Case %d of %d failed.", number + 1, len(cases))
                    failures.append(outcome)
                else:
                    results[case.name] = outcome
        finally:
            pool.shutdown(cancel_futures=True)
    progress(stage, 1.0, "")
    return results, failures


def failure_reasons(failures: Sequence[Failure]) -> dict[str, str]:
    return {failure.case: failure.reason for failure in failures}


def require_some_result(results: Sized, failures: Sequence[Failure], *, cohort: object) -> None:
    """Refuse a cohort in which every case failed, so that nothing empty is written."""
    if not results:
        first = failures[0]
        raise InputError(f"Every case of {cohort} failed. The first, {first.case}: {first.reason}")
