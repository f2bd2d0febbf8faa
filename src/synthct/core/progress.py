"""The callback through which long work reports progress. Only the command line prints."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, float, str], None]
"""Called with a stage's name, the fraction of it that is done (0 to 1) and a short remark."""


def silent(stage: str, done: float, remark: str) -> None:
    """Report nothing."""
