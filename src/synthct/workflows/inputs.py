"""Folders that are given beside a cohort, with an image for each of its cases."""

import os
from pathlib import Path

from synthct.core.errors import InputError
from synthct.io.case_outputs import CaseOutputs
from synthct.io.cases import find_cases, is_cohort
from synthct.io.images import ImageSource


def outputs_in(folder: ImageSource, role: str) -> CaseOutputs:
    """List a folder of sCTs, masks or labels."""
    if not (isinstance(folder, str | os.PathLike) and Path(folder).is_dir()):
        raise InputError(f"For a cohort, the {role} must be a folder with an image per case.")
    return CaseOutputs(Path(folder), role=role)


def require_not_swapped(*, cases: object, scts: object) -> None:
    """Refuse a cohort in the place of its sCTs, when their folder is in the place of the cohort."""
    if not (isinstance(cases, str | os.PathLike) and isinstance(scts, str | os.PathLike)):
        return
    if Path(cases).is_dir() and is_cohort(Path(scts)) and not is_cohort(Path(cases)):
        outputs = CaseOutputs(Path(cases), role="sCT")
        if any(case.name in outputs for case in find_cases(Path(scts))):
            raise InputError(f"{scts} holds the cases, and {cases} their sCTs. Swap the two.")
