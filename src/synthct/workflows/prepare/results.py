"""What `synthct prepare` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from synthct.core.recipe import Preparation
from synthct.core.verdict import Verdict, overall, reasons
from synthct.synthesis.prepared import PreparedCase, Split
from synthct.workflows.batch import Failure


@dataclass(frozen=True)
class CaseOutcome:
    """What became of one pair, and why."""

    split: Split
    verdict: Verdict
    reasons: Sequence[str]

    @classmethod
    def of(cls, case: PreparedCase) -> CaseOutcome:
        return cls(case.split, overall(case.checks), reasons(case.checks))


@dataclass(frozen=True)
class Prepared:
    """What `prepare` stored.

    Attributes:
        reused: How many pairs an earlier run had made.
        failures: The cases that gave no pair.
    """

    output: Path
    preparation: Preparation
    counts: Mapping[Split, int]
    cases: Mapping[str, CaseOutcome]
    reused: int
    failures: Sequence[Failure]
    notes: Sequence[str]
    report: Path | None
