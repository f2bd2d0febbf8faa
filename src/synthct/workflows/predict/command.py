"""`synthct predict`: turn one scan, or a cohort, into synthetic CT."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from synthct.core.arguments import checked_arguments
from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.progress import Progress, silent
from synthct.core.settings import load_settings
from synthct.io.cases import find_cases, is_cohort
from synthct.io.dicom.equipment import Equipment
from synthct.io.images import ImageSource, has_image_suffix
from synthct.report.files import REPORT_NAME
from synthct.storage.paths import PathLike, require_outside_cohort
from synthct.workflows.batch import require_some_result, run_batch
from synthct.workflows.inputs import patient_folder
from synthct.workflows.outputs import Outputs, ReportChoice
from synthct.workflows.predict.case import Patient, PredictionRequest, predict_case
from synthct.workflows.predict.places import cohort_place, files_of_case
from synthct.workflows.predict.report import prediction_cohort
from synthct.workflows.predict.results import CohortPrediction, Prediction

if TYPE_CHECKING:
    from synthct.io.rt.registration import RegistrationSource
    from synthct.io.rt.structures import StructureSource
    from synthct.learning.hardware import DeviceName, Precision
    from synthct.learning.store import ModelSource


@checked_arguments
def predict(
    source: ImageSource,
    output: PathLike | None = None,
    *,
    model: ModelSource | None = None,
    bulk: bool = False,
    assign: Mapping[str, float] | None = None,
    planning_ct: ImageSource | None = None,
    registration: RegistrationSource | None = None,
    frame: Literal["source", "planning"] = "source",
    structures: StructureSource | None = None,
    couch: bool = False,
    export_registration: PathLike | None = None,
    origins: PathLike | None = None,
    uncertainty: PathLike | None = None,
    modality: Literal["MR", "CBCT"] | None = None,
    mask: ImageSource | None = None,
    series: str | None = None,
    region: str | None = None,
    settings: Mapping[str, Any] | None = None,
    mirror: bool = False,
    seed: int = 0,
    patient: Patient | None = None,
    equipment: PathLike | Equipment | None = None,
    device: DeviceName = "auto",
    precision: Precision = "auto",
    force: bool = False,
    report: ReportChoice = True,
    anonymous: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Prediction | CohortPrediction:
    """Make the sCT of an MR or CBCT on the scan's grid, and give it a verdict.

    Args:
        source: A scan, a patient's folder, or a folder or CSV of cases.
        output: An image file, or a folder to write in the input's format. None writes nothing.
        model: A model's folder or name, a folder of models, or several for an ensemble.
        bulk: Give an MR bulk densities, with no model or CT: water, and fat and gas where clear.
        assign: The CT number, in HU, to give each structure of these names, on any route.
        planning_ct: The patient's planning CT, or `own` to use each case's. Without a model, it is
            adapted to the scan. With a model, it fills in what the scan does not cover.
        registration: The treatment's REG, which links the scan to the planning CT.
        frame: The sCT's frame of reference: that of the `source` scan or of the `planning` CT.
        structures: The planning CT's structures, to propagate to the sCT. Without a planning CT,
            the scan's own, for `assign`.
        couch: Keep the planning CT's couch.
        export_registration: A folder for the deformation field and the rigid REG.
        origins: An image file for the origin of each voxel, coded as in `Prediction.origins`.
        uncertainty: An image file for half the width of each voxel's 90% interval, in HU.
        modality: The scan's modality, if neither its header nor a model states it.
        mask: The sCT is air outside this mask. The default is the case's mask, or else the body.
        series: Which DICOM series to read, as `inspect` lists them.
        region: The body region, to choose among models trained per region. Default: the case's.
        settings: Changes to the method's settings for prediction, such as `{"steps": 4}`.
        mirror: Average over the scan and its left-right mirror image, in twice the time.
        seed: The seed for any random noise that the method draws.
        patient: The patient's identity, for writing DICOM from a source that is not DICOM.
        equipment: The site's labels for DICOM output, or a TOML file of them.
        force: Write the sCT even if its verdict is `fail`. It is marked as failed.
        report: An HTML file to write, in place of the one that goes with `output`; False for
            none. It is written whatever the verdict.
        anonymous: Leave patients, case names and files out of the report.

    Example:
        >>> result = synthct.predict("mr.nii.gz", model="model")
        >>> result.sct.grid.matches(synthct.read_scan("mr.nii.gz").grid)
        True
    """
    needs_ct = (
        registration or (structures and not assign) or couch or export_registration or origins
    )
    if planning_ct is None and (needs_ct or frame != "source"):
        raise InputError(
            "A registration, a frame, a couch and origins need --planning-ct, and structures need "
            "--planning-ct or --assign."
        )
    if bulk and (model or planning_ct is not None):
        raise InputError("--bulk uses no model and no planning CT. Choose one route.")
    ensemble = None
    if model:
        from synthct.synthesis.ensemble import Ensemble

        ensemble = Ensemble.load(
            model, device=device, precision=precision, settings=settings, mirror=mirror, seed=seed
        )
        modality = modality or ensemble.modality  # type: ignore[assignment]
    elif planning_ct is None and not bulk:
        raise InputError(
            "Give --planning-ct, or --model: a folder that `synthct train` wrote, or a bundled "
            "model such as t1-limbs. With neither, --bulk gives an MR bulk densities."
        )
    elif (mask is not None and not bulk) or settings or mirror:
        raise InputError("A mask, steps, settings and mirrors are for a model. Give --model.")
    if not isinstance(equipment, Equipment):
        equipment = load_settings(Equipment, Path(equipment)) if equipment else Equipment()
    extras = {"uncertainty": uncertainty, "origins": origins, "warp": export_registration}
    request = PredictionRequest(
        source=source,
        output=None if output is None else Path(output),
        ensemble=ensemble,
        planning_ct=planning_ct,
        registration=registration,
        structures=structures,
        assign=assign or {},
        frame=frame,
        couch=couch,
        modality=modality,
        mask=mask,
        series=series,
        region=region,
        patient=patient,
        equipment=equipment,
        extras={name: Path(path) for name, path in extras.items() if path is not None},
        force=force,
        report=report,
        anonymous=anonymous,
    )
    channels = source.values() if isinstance(source, Mapping) else [source]
    inputs = [*channels, planning_ct, registration, structures, mask, patient and patient.reference]
    with Outputs(overwrite=overwrite, inputs=inputs) as outputs:
        if not series and isinstance(source, str | os.PathLike) and is_cohort(Path(source)):
            return _predict_cohort(Path(source), request, outputs, progress)
        case = Case("") if series else patient_folder(source, modality, needs="source")
        outputs.protect(replace(case, sct=None).files)
        return predict_case(case, request, outputs, in_cohort=False, progress=progress)


def _predict_cohort(
    path: Path, request: PredictionRequest, outputs: Outputs, progress: Progress
) -> CohortPrediction:
    folder = request.output
    if request.mask is not None or request.patient or request.extras:
        raise InputError(
            "A mask, a patient, a map of uncertainty or origins, or an exported registration is "
            "for one scan. List masks with their cases."
        )
    if request.structures is not None and request.planning_ct is None:
        raise InputError("One structure set cannot serve a cohort. List each case's own.")
    cases = find_cases(path, modality=request.modality)
    if folder and has_image_suffix(folder):
        raise InputError(f"{path} holds several cases, so {folder} must be a folder.")
    if folder:
        outputs.protect(file for case in cases for file in replace(case, sct=None).files)
        outputs.require_no_input_in(folder)
        require_outside_cohort(folder, path)
        outputs.claim(cohort_place(folder, cases, request.structures_of))
    outputs.claim_report(request.report, folder, inside=True, anonymous=request.anonymous)
    if request.region and request.ensemble:
        request.ensemble.chosen_for(cases[0].modality, request.region)

    def job(case: Case) -> Prediction:
        return predict_case(case, request, outputs, in_cohort=True).without_images()

    results, failures = run_batch(cases, job, stage="Predicting", progress=progress)
    require_some_result(results, failures, cohort=path)
    if folder:
        for failure in failures:
            outputs.set_aside(files_of_case(folder, failure.case), beside=folder)
        if not (outputs.report or any(result.output for result in results.values())):
            # Nothing replaces the folder, so its earlier report would pass for this run's.
            outputs.set_aside([folder / REPORT_NAME], beside=folder)
    outputs.write_cohort_report(prediction_cohort(outputs.gallery.rows, failures, path))
    return CohortPrediction(results, failures, outputs.superseded, outputs.report)
