"""Keep what a command writes apart from what it reads."""

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from synthct.core.case import Case
from synthct.core.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def require_no_input_in(output: Path, inputs: Iterable[object]) -> None:
    """Refuse an output that is one of the inputs, or holds one. Images in memory are skipped."""
    for given in (Path(given) for given in inputs if isinstance(given, str | os.PathLike)):
        if given.exists() and given.resolve().is_relative_to(output.resolve()):
            raise InputError(
                f"Writing {output} could replace the input itself, {given}. Choose another name."
            )


def require_apart(outputs: Sequence[Path]) -> None:
    """Refuse outputs of which one would replace another."""
    for inner, outer in itertools.permutations(outputs, 2):
        if inner.resolve().is_relative_to(outer.resolve()):
            raise InputError(f"{inner} is, or lies in, {outer}. Give each output its own place.")


def require_apart_from_cohort(output: Path, cohort: Path, cases: Iterable[Case]) -> None:
    """Refuse a folder that holds a cohort's files, or that would later be read as one of them."""
    require_no_input_in(output, [cohort, *(path for case in cases for path in case.files)])
    if output.resolve().is_relative_to(cohort.resolve()):
        raise InputError(
            f"{output} lies among the cases in {cohort}, and would be read as one of them. "
            "Choose a place outside that folder."
        )
