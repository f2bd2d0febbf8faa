"""What `synthct prepare` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from synthct.core.recipe import Preparation
from synthct.core.verdict import Verdict
from synthct.synthesis.prepared import Split
from synthct.workflows.batch import Failure


@dataclass(frozen=True)
class CaseOutcome:
    """The split and verdict of one pair, with the reasons for the verdict."""

    split: Split
    verdict: Verdict
    reasons: Sequence[str]


@dataclass(frozen=True)
class Prepared:
    """The result of `prepare`.

    Attributes:
        reused: The number of pairs that were reused from an earlier run.
        failures: The cases that could not be made into a pair.
    """

    output: Path
    preparation: Preparation
    counts: Mapping[Split, int]
    cases: Mapping[str, CaseOutcome]
    reused: int
    failures: Sequence[Failure]
    notes: Sequence[str]
    report: Path | None
