"""`synthct predict`: turn one scan, or a cohort, into synthetic CT."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from synthct.core.errors import InputError
from synthct.core.progress import Progress, silent
from synthct.core.settings import load_settings
from synthct.io.cases import is_cohort
from synthct.io.dicom.equipment import Equipment
from synthct.io.images import ImageSource
from synthct.storage.paths import PathLike
from synthct.workflows.outputs import ReportChoice
from synthct.workflows.predict.case import CohortPrediction, Job, Patient
from synthct.workflows.predict.map_files import MapFiles
from synthct.workflows.predict.planning_files import PlanningFiles
from synthct.workflows.predict.scan import Prediction, Predictor

if TYPE_CHECKING:
    from synthct.io.rt.registration import RegistrationSource
    from synthct.io.rt.structures import StructureSource
    from synthct.learning.hardware import DeviceName, Precision
    from synthct.learning.store import ModelSource

__all__ = ["CohortPrediction", "Patient", "predict"]


def predict(
    source: ImageSource,
    output: PathLike | None = None,
    *,
    model: ModelSource | None = None,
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
    """Make the sCT of an MR or CBCT, on its grid, and judge it.

    Args:
        source: A scan, a patient's folder, or a folder or CSV of cases.
        output: An image file; or a folder, which gets the input's format. None writes nothing.
        model: A model's folder or name, a folder of models, or several for an ensemble.
        planning_ct: The patient's CT, or `own` for each case's. Alone, it is brought up to date
            from the scan; with a model, it fills in what the scan does not show.
        registration: The treatment's REG, which links the scan to the planning CT.
        frame: `planning` puts the sCT where the patient lay relative to the plan.
        structures: The planning CT's, to carry onto the sCT.
        couch: Keep the planning CT's couch.
        export_registration: A folder for the deformation field and the rigid REG.
        origins: An image file that says where each voxel came from: 1 the planning CT, 2 today's
            scan, 3 a guess, and 0 outside the patient.
        uncertainty: An image file for half the width of each voxel's 90% interval, in HU.
        modality: That of the scan, where neither its header nor a model says.
        mask: Air is written outside it. By default the case's mask, or else the scan's own body.
        series: Which DICOM series to read, as `inspect` lists them.
        region: Picks among models trained per region; by default the case's own.
        settings: Changes to the method's settings for prediction, such as `{"steps": 4}`.
        mirror: Average over the scan and its left-right mirror image, in twice the time.
        seed: Of any noise that the method draws.
        patient: Makes the output DICOM where the source is not.
        equipment: The site's labels for DICOM output, or a TOML file of them.
        force: Write an sCT whose verdict is `fail`, marked as such.
        report: An HTML file to write, in place of the one that goes with `output`; False for
            none. It is written whatever the verdict.
        anonymous: Leave patients, case names and files out of the report.
    """
    planning = None
    if planning_ct is not None:
        planning = PlanningFiles(planning_ct, registration, structures, frame, couch)
    elif registration or structures or couch or export_registration or origins or frame != "source":
        raise InputError(
            "A registration, a frame, structures, a couch and origins need --planning-ct."
        )
    if model:
        predictor = Predictor.load(
            model, device=device, precision=precision, settings=settings, mirror=mirror, seed=seed
        )
    elif planning is None:
        raise InputError(
            "Give --planning-ct, or --model: a folder that `synthct train` wrote, or a bundled "
            "model such as t1-limbs."
        )
    elif mask is not None or settings or mirror:
        raise InputError("A mask, steps, settings and mirrors are for a model. Give --model.")
    else:
        predictor = Predictor()
    if not isinstance(equipment, Equipment):
        equipment = load_settings(Equipment, Path(equipment)) if equipment else Equipment()
    job = Job(
        predictor=predictor,
        modality=modality or predictor.modality,
        region=region,
        planning=planning,
        equipment=equipment,
        exported=_path(export_registration),
        force=force,
        report=report,
        anonymous=anonymous,
        overwrite=overwrite,
        progress=progress,
    )
    if series or not (isinstance(source, str | os.PathLike) and is_cohort(Path(source))):
        maps = MapFiles(_path(uncertainty), _path(origins))
        return job.single(source, _path(output), series, mask, patient, maps)
    if mask is not None or patient or export_registration or uncertainty or origins:
        raise InputError(
            "A mask, a patient, a map of uncertainty or origins, or an exported registration is "
            "for one scan. List masks with their cases."
        )
    return job.cohort(Path(source), _path(output))


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)
