"""What `synthct evaluate` returns for a cohort. `Evaluation` is in `metrics.evaluation`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from synthct.metrics.evaluation import Evaluation
from synthct.metrics.statistics import PairedDifference, Summary
from synthct.workflows.batch import Failure


@dataclass(frozen=True)
class CohortEvaluation:
    """One method's scores over a cohort.

    Attributes:
        case_count: The number of cases listed. Each is in `cases` or in `failures`.
        summary: Statistics of each metric in `Evaluation.figures`, over the scored cases.
        versus: The second method's scores, if one was given.
        paired: This method minus the second, over the cases that both have.
    """

    case_count: int
    cases: Mapping[str, Evaluation]
    failures: Sequence[Failure]
    summary: Mapping[str, Summary]
    notes: Sequence[str]
    versus: "CohortEvaluation | None" = None
    paired: Mapping[str, PairedDifference] | None = None
    report: Path | None = None
