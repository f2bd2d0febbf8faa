"""Folders that are given beside a cohort, with an image for each of its cases."""

import os
from pathlib import Path

from synthct.core.errors import InputError
from synthct.io.case_outputs import CaseOutputs
from synthct.io.images import ImageSource


def outputs_in(folder: ImageSource, role: str) -> CaseOutputs:
    """List a folder of sCTs, masks or labels."""
    if not (isinstance(folder, str | os.PathLike) and Path(folder).is_dir()):
        raise InputError(f"For a cohort, the {role} must be a folder with an image per case.")
    return CaseOutputs(Path(folder), role=role)
