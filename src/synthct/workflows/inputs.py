"""Read the inputs that several commands share: CTs, RT objects, and folders of cases."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks
from synthct.core.provenance import REGISTERED
from synthct.core.scan import Modality, Scan
from synthct.core.structures import StructureSet
from synthct.imaging.ct_scale import require_hounsfield
from synthct.io.case_outputs import CaseOutputs
from synthct.io.cases import case_in_folder, find_cases, is_cohort
from synthct.io.images import ImageSource, read_scan

if TYPE_CHECKING:  # pydicom is slow to load.
    from synthct.io.rt.registration import RegistrationSource
    from synthct.io.rt.structures import StructureSource


def read_ct(source: ImageSource, *, name: str = "The CT", may_be_poor: bool = False) -> Scan:
    """Read an image that must be in HU.

    Args:
        name: The name of an in-memory image in error messages.
        may_be_poor: Accept a CBCT, or an sCT with wrong values, because it is about to be scored.
    """
    scan = read_scan(source, modality="CT")
    scan = replace(scan, name=name) if scan.name == Scan.name else scan
    if (kind := scan.acquisition.modality) == "MR" or (kind == "CBCT" and not may_be_poor):
        raise InputError(
            f"{scan.name} is {kind}, but a CT or a synthetic CT "
            "is needed here. Check the order of the inputs, or make one with `synthct predict`."
        )
    require_hounsfield(scan, may_be_poor=may_be_poor)
    return scan


def is_sct(scan: Scan) -> bool:
    """Say whether a scan is synthetic. A real CT that `prepare` registered does not count."""
    is_registered = scan.provenance is not None and scan.provenance.method == REGISTERED
    return scan.acquisition.is_synthetic and not is_registered


def optional_registration(source: RegistrationSource | None, *scans: Scan) -> FrameLinks | None:
    if source is None:
        return None
    from synthct.io.rt.registration import read_registration

    return read_registration(source).among(*scans)


def optional_structures(source: StructureSource | None) -> StructureSet | None:
    if source is None:
        return None
    from synthct.io.rt.structures import read_structures

    return read_structures(source)


def patient_folder(
    source: ImageSource, modality: Modality | None, *, needs: Literal["source", "ct"]
) -> Case:
    """Return the case in a patient's folder, or an empty case if `source` is anything else."""
    is_folder = isinstance(source, str | os.PathLike) and Path(source).is_dir()
    case = case_in_folder(Path(source), modality=modality) if is_folder else Case("")  # type: ignore[arg-type]
    if getattr(case, needs) and case.problem:
        raise InputError(case.problem)
    return case if getattr(case, needs) else Case("")


def outputs_in(folder: ImageSource, role: str) -> CaseOutputs:
    """List a folder of sCTs, masks or labels."""
    if not (isinstance(folder, str | os.PathLike) and Path(folder).is_dir()):
        raise InputError(f"For a cohort, the {role} must be a folder with an image per case.")
    return CaseOutputs(Path(folder), role=role)


def require_not_swapped(*, cases: object, scts: object) -> None:
    """Refuse a cohort and its folder of sCTs if they were given in the wrong order."""
    if not (isinstance(cases, str | os.PathLike) and isinstance(scts, str | os.PathLike)):
        return
    if Path(cases).is_dir() and is_cohort(Path(scts)) and not is_cohort(Path(cases)):
        outputs = CaseOutputs(Path(cases), role="sCT")
        if any(case.name in outputs for case in find_cases(Path(scts))):
            raise InputError(f"{scts} holds the cases, and {cases} their sCTs. Swap the two.")
