"""Read one scan, predict it and write its results. A cohort does this for each of its cases."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.progress import Progress, silent
from synthct.core.scan import Modality, Scan
from synthct.core.structures import StructureSet
from synthct.io.dicom.equipment import Equipment
from synthct.io.formats.image_file import write_image_file
from synthct.io.images import ImageSource, has_image_suffix, read_mask, read_scan
from synthct.report.files import report_beside
from synthct.workflows.inputs import optional_registration, optional_structures
from synthct.workflows.outputs import Outputs, ReportChoice
from synthct.workflows.predict import places
from synthct.workflows.predict.report import prediction_page, prediction_row
from synthct.workflows.predict.results import Prediction
from synthct.workflows.predict.scan import predict_scan
from synthct.workflows.sct_files import (
    masks_folder,
    sct_path,
    write_masks,
    write_registration_files,
    write_sct,
)

if TYPE_CHECKING:
    from synthct.io.rt.registration import RegistrationSource
    from synthct.io.rt.structures import StructureSource
    from synthct.synthesis.ensemble import Ensemble
    from synthct.synthesis.planning_ct import Planning


@dataclass(frozen=True)
class Patient:
    """The patient of a NIfTI, MHA or NRRD scan, for DICOM output. Nothing is guessed.

    Attributes:
        reference: A DICOM series in the same coordinates, which supplies the other fields.
        position: The patient position, such as `HFS`.
    """

    reference: ImageSource | None = None
    id: str | None = None
    name: str | None = None
    position: str | None = None


@dataclass(frozen=True, kw_only=True)
class PredictionRequest:
    """The arguments of `predict`. `extras` maps `uncertainty`, `origins` and `warp` to paths."""

    source: ImageSource
    output: Path | None
    ensemble: Ensemble | None
    planning_ct: ImageSource | None
    registration: RegistrationSource | None
    structures: StructureSource | None
    assign: Mapping[str, float]
    frame: Literal["source", "planning"]
    couch: bool
    modality: Modality | None
    mask: ImageSource | None
    series: str | None
    region: str | None
    patient: Patient | None
    equipment: Equipment
    extras: Mapping[str, Path]
    force: bool
    report: ReportChoice
    anonymous: bool

    @property
    def uses_own_ct(self) -> bool:
        ct = self.planning_ct
        return isinstance(ct, str | os.PathLike) and os.fspath(ct) == "own"

    def structures_of(self, case: Case) -> StructureSet | None:
        own = case.structures if self.uses_own_ct else None
        return optional_structures(self.structures or own)

    def planning_of(self, case: Case) -> Planning | None:
        """Read the planning CT, registration and structures. With `own`, they are the case's."""
        if self.planning_ct is None:
            return None
        from synthct.synthesis.planning_ct import Planning

        own = case if self.uses_own_ct else Case("")
        if self.uses_own_ct and own.ct is None:
            raise InputError("The case has no CT of its own. List one, or give its path.")
        links = optional_registration(self.registration or own.registration)
        ct = read_scan(own.ct or self.planning_ct, modality="CT")
        return Planning(ct, links, self.frame, self.couch, self.structures_of(case))


def predict_case(
    case: Case,
    request: PredictionRequest,
    outputs: Outputs,
    *,
    in_cohort: bool,
    progress: Progress = silent,
) -> Prediction:
    """Make and stage one sCT and its report. A cohort has claimed its whole folder already."""
    source = case.source if case.source or in_cohort else request.source
    scan = read_scan(source, modality=case.modality or request.modality, series=request.series)
    if request.patient:
        scan = _with_patient(scan, request.patient)
    planning, output, path = request.planning_of(case), request.output, None
    if output and in_cohort:
        path = sct_path(output / places.stem_of(case.name), scan, like=source)
    elif output:
        path = places.single_path(output, scan, like=source)
    if path and scan.identity and not has_image_suffix(path):
        from synthct.io.dicom.ct_series import require_dicom_facts

        require_dicom_facts(scan)
    if not in_cohort:
        _require_uncertainty(request)
        structures = planning.structures if planning else None
        places.claim_single(outputs, path, structures, request.extras)
        outputs.claim_report(request.report, path, anonymous=request.anonymous)

    drawn = _structures_to_assign(case, request, scan, planning)
    mask = case.mask if request.mask is None else request.mask
    result = predict_scan(
        scan,
        request.ensemble,
        planning=planning,
        mask=None if mask is None else read_mask(mask, like=scan.grid),
        region=request.region or case.region,
        structures=drawn,
        assign=request.assign,
        progress=progress,
    )
    if result.verdict != "fail" or request.force:
        _write(result, scan, planning, path, request, outputs)
        result = replace(result, output=path)
    elif unwritten := [file for file in (path, *request.extras.values()) if file]:
        if output and in_cohort:
            unwritten = places.files_of_case(output, case.name)
        elif path and path.exists():
            unwritten += filter(outputs.is_claimed, (masks_folder(path), report_beside(path)))
        moved = outputs.set_aside(unwritten, beside=output or unwritten[0])
        result = replace(result, superseded=moved)

    report = (path and report_beside(path)) if in_cohort else outputs.report
    page = functools.cache(lambda: prediction_page(result, scan))
    if report and outputs.report:
        outputs.write_report(page, report)
        result = replace(result, report=report)
    if in_cohort:
        outputs.add_case(prediction_row(case.name, result), page)
    return result


def _structures_to_assign(
    case: Case, request: PredictionRequest, scan: Scan, planning: Planning | None
) -> StructureSet | None:
    """Check `assign` before the long work. Return the structures that lie on the scan itself."""
    if not request.assign:
        return None
    from synthct.sampling.rasterise import in_frame
    from synthct.synthesis.assignment import require_assignable
    from synthct.synthesis.planning_ct.checks import require_same_patient

    if planning:
        require_assignable(planning.structures, request.assign)
        return None
    given = optional_structures(request.structures or case.structures)
    require_assignable(given, request.assign)
    assert given
    require_same_patient(scan, given.identity, name=given.name)
    used = (in_frame(given.named(name), scan.grid.frame_uid) for name in request.assign)
    return replace(given, structures=tuple(used))


def _write(
    result: Prediction,
    scan: Scan,
    planning: Planning | None,
    path: Path | None,
    request: PredictionRequest,
    outputs: Outputs,
) -> None:
    assert result.sct
    if path:
        as_masks = result.structures if has_image_suffix(path) else None
        with outputs.staged(path) as partial:
            in_series = None if as_masks else result.structures
            write_sct(result.sct, partial, scan, result.provenance, request.equipment, in_series)
        if as_masks:
            with outputs.staged(masks_folder(path)) as partial:
                write_masks(as_masks, result.sct.grid, partial)
    for name, extra in request.extras.items():
        with outputs.staged(extra) as partial:
            if name == "warp" and planning and result.warp:
                write_registration_files(result.warp, partial, scan=scan, ct=planning.ct)
            else:
                write_image_file(getattr(result, name), partial)


def _require_uncertainty(request: PredictionRequest) -> None:
    if "uncertainty" not in request.extras:
        return
    if request.planning_ct is not None or not request.ensemble:
        raise InputError(
            "Only a model, with no planning CT, gives an uncertainty. Leave out --uncertainty."
        )
    for model in request.ensemble.models:
        if model.card.calibration is None:
            raise InputError(
                f"{model.folder} had no validation cases, so its uncertainty is not calibrated. "
                "Train it on more patients, or leave out --uncertainty."
            )


def _with_patient(scan: Scan, patient: Patient) -> Scan:
    from synthct.io.dicom.patient import with_patient

    return with_patient(
        scan,
        reference=None if patient.reference is None else read_scan(patient.reference),
        patient_id=patient.id,
        patient_name=patient.name,
        patient_position=patient.position,
    )
