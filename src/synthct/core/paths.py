"""Keep what a command writes apart from what it reads."""

import os
from collections.abc import Iterable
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


def require_apart_from_cohort(output: Path, cohort: Path, cases: Iterable[Case]) -> None:
    """Refuse a folder that holds a cohort's files, or that would later be read as one of them."""
    require_no_input_in(output, [cohort, *(path for case in cases for path in case.files)])
    if output.resolve().is_relative_to(cohort.resolve()):
        raise InputError(
            f"{output} lies among the cases in {cohort}, and would be read as one of them. "
            "Choose a place outside that folder."
        )
