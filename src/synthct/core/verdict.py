"""Checks on a result, and the verdict that they add up to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["pass", "review", "fail"]
Status: TypeAlias = Literal["pass", "review", "fail", "not checked"]

_WORST_FIRST = ("fail", "review", "not checked", "pass")


@dataclass(frozen=True)
class Check:
    """The result of one check, which may be that it could not be run.

    Attributes:
        name: A short and stable name, such as `truncation`.
        message: What was found, in a physicist's words.
        where_mm: The patient (x, y, z) to look at, if the finding has a location.
    """

    name: str
    status: Status
    message: str
    where_mm: tuple[float, float, float] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Judged:
    """A result with checks. Its verdict and reasons follow from them."""

    verdict: Verdict = field(init=False)
    reasons: Sequence[str] = field(init=False)  # Why the verdict is not `pass`, worst first.
    checks: Sequence[Check]

    def __post_init__(self) -> None:
        object.__setattr__(self, "verdict", overall(self.checks))
        object.__setattr__(self, "reasons", reasons(self.checks))


def overall(checks: Iterable[Check]) -> Verdict:
    """Return the worst status among the checks, or `review` if none of them ran."""
    statuses = {check.status for check in checks}
    if "fail" in statuses:
        return "fail"
    return "pass" if "pass" in statuses and "review" not in statuses else "review"


def worst(checks: Iterable[Check]) -> Check:
    """Return the first of the checks that have the worst outcome."""
    return min(checks, key=lambda check: _WORST_FIRST.index(check.status))


def reasons(checks: Iterable[Check]) -> list[str]:
    """Return the messages of the checks that did not pass, failures first."""
    checks = list(checks)
    return [c.message for status in ("fail", "review") for c in checks if c.status == status]
