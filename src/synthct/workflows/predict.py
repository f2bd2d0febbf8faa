"""`synthct predict`: turn one scan, or a cohort, into synthetic CT."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from synthct.core.case import Case
from synthct.core.errors import CheckError, InputError
from synthct.core.progress import Progress, silent
from synthct.core.safe_write import output_folder, require_free_folder
from synthct.core.scan import Modality, Scan
from synthct.core.settings import load_settings
from synthct.io.cases import case_in_folder, find_cases, is_cohort
from synthct.io.dicom.equipment import Equipment
from synthct.io.images import ImageSource, has_image_suffix, read_mask, read_scan
from synthct.workflows import planning_files
from synthct.workflows.batch import Failure, batch_exit_status, require_some_result, run_batch
from synthct.workflows.predict_scan import Prediction, Predictor
from synthct.workflows.reports.prediction import prediction_cohort, prediction_page, prediction_row
from synthct.workflows.reports.reporter import REPORT_NAME, ReportChoice, Reporter
from synthct.workflows.sct_output import Destination
from synthct.workflows.uncertainty_file import require_uncertainty_file, write_uncertainty

if TYPE_CHECKING:
    from synthct.io.rt.registration import RegistrationSource
    from synthct.io.rt.structures import StructureSource
    from synthct.learning.hardware import DeviceName, Precision
    from synthct.learning.store import ModelSource

PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Patient:
    """Whose scan a NIfTI, MHA or NRRD file is, for DICOM output. Nothing is guessed.

    Attributes:
        reference: A DICOM series in the same coordinates, which gives all the rest.
        position: Such as `HFS`.
    """

    reference: ImageSource | None = None
    id: str | None = None
    name: str | None = None
    position: str | None = None


@dataclass(frozen=True)
class CohortPrediction:
    """The verdict on each case that gave an sCT, and why the others gave none."""

    cases: Mapping[str, Prediction]
    failures: Sequence[Failure]
    report: Path | None

    @property
    def exit_status(self) -> int:
        failed = any(case.verdict == "fail" for case in self.cases.values())
        return CheckError.exit_status if failed else batch_exit_status(self.failures)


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
        planning = planning_files.PlanningFiles(planning_ct, registration, structures, frame, couch)
    elif registration or structures or couch or export_registration or frame != "source":
        raise InputError("A registration, a frame, structures and a couch need --planning-ct.")
    if model or planning is None:
        predictor = _loaded(model, device, precision, settings or {}, mirror, seed)
    elif mask is not None or settings or mirror:
        raise InputError("A mask, steps, settings and mirrors are for a model. Give --model.")
    else:
        predictor = Predictor()
    exported = None if export_registration is None else Path(export_registration)
    if exported:
        require_free_folder(exported, overwrite=overwrite, ours=planning_files.REGISTRATION_FILES)
    if not isinstance(equipment, Equipment):
        equipment = load_settings(Equipment, Path(equipment)) if equipment else Equipment()
    job = _Job(predictor, modality or predictor.modality, region, planning, equipment, force)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path and not series and is_cohort(path):
        if mask is not None or patient or exported or uncertainty:
            raise InputError(
                "A mask, a patient, an uncertainty file or an exported registration is for one "
                "scan. List masks with their cases."
            )
        reporter = Reporter.of(
            report, output, inside=True, anonymous=anonymous, overwrite=overwrite
        )
        return job.cohort(
            path, None if output is None else Path(output), reporter, overwrite, progress
        )

    case = _patient_folder(path, job.modality) if path and not series else Case("")
    scan = read_scan(case.source or source, modality=case.modality or job.modality, series=series)
    if patient:
        scan = _with_patient(scan, patient)
    destination = None
    if output is not None:
        like = next(iter(case.source.values()), source)
        destination = Destination.chosen(Path(output), like=like, scan=scan, overwrite=overwrite)
        inputs = [given for given in (source, planning_ct) if isinstance(given, str | os.PathLike)]
        if any(destination.path.resolve() == Path(given).resolve() for given in inputs):
            raise InputError(f"{output} is the input itself. Choose another name for the sCT.")
    inside = case.mask if mask is None else mask
    if uncertainty:
        require_uncertainty_file(
            Path(uncertainty),
            models=() if planning else predictor.models,
            others=(source, output, inside),
            overwrite=overwrite,
        )
    written = destination.path if destination else None
    reporter = Reporter.of(report, written, anonymous=anonymous, overwrite=overwrite)
    result = job.one(scan, case, inside, destination, reporter, progress, exported, overwrite)
    if uncertainty:
        write_uncertainty(result, Path(uncertainty), force=force, overwrite=overwrite)
    return replace(result, report=reporter.write(lambda: prediction_page(result, scan)))


def _loaded(
    model: ModelSource | None,
    device: DeviceName,
    precision: Precision,
    settings: Mapping[str, Any],
    mirror: bool,
    seed: int,
) -> Predictor:
    from synthct.learning.hardware import Hardware
    from synthct.learning.store import bundled_models, load_models

    if not model:
        raise InputError(
            f"Give --planning-ct, or --model: a folder that `synthct train` wrote, or one of "
            f"{', '.join(bundled_models())}."
        )
    hardware = Hardware.pick(device, precision)
    return Predictor(load_models(model), hardware, settings, mirror, seed)


@dataclass(frozen=True)
class _Job:
    """What is the same for every scan of one call."""

    predictor: Predictor
    modality: Modality | None
    region: str | None
    planning: planning_files.PlanningFiles | None
    equipment: Equipment
    force: bool

    def one(
        self,
        scan: Scan,
        case: Case,
        mask: ImageSource | None,
        destination: Destination | None,
        reporter: Reporter,
        progress: Progress,
        exported: Path | None = None,
        overwrite: bool = False,
    ) -> Prediction:
        planning = self.planning.read(case) if self.planning else None
        if destination:
            destination = replace(destination, equipment=self.equipment)
            destination.require_writable(scan, structures=bool(planning and planning.structures))
        inside = None if mask is None else read_mask(mask, like=scan.grid)
        result = self.predictor.predict(
            scan,
            mask=inside,
            region=self.region or case.region,
            progress=progress,
            planning=planning,
        )
        if exported and planning and result.warp:
            planning_files.export_registration(
                result.warp, exported, scan=scan, ct=planning.ct, overwrite=overwrite
            )
        if not destination or not result.sct:
            return result
        reporter.withdraw()
        if result.verdict == "fail" and not self.force:
            destination.withdraw()
            return result
        destination.write(
            result.sct, scan=scan, provenance=result.provenance, structures=result.structures
        )
        return replace(result, output=destination.path)

    def cohort(
        self,
        path: Path,
        output: Path | None,
        reporter: Reporter,
        overwrite: bool,
        progress: Progress,
    ) -> CohortPrediction:
        if output and has_image_suffix(output):
            raise InputError(f"{path} holds several cases, so {output} must be a folder.")
        cases = find_cases(path, modality=self.modality)
        if self.region and self.predictor.models:
            self.predictor.ensemble(modality=cases[0].modality, region=self.region)
        with contextlib.ExitStack() as stack:
            folder = output and stack.enter_context(
                output_folder(output, overwrite=overwrite, ours=["sct_*", REPORT_NAME])
            )
            results, failures = run_batch(
                cases,
                lambda case: self._listed(case, folder, output, reporter),
                stage="Predicting",
                progress=progress,
            )
            require_some_result(results, failures, cohort=path)
            reporter.withdraw()
        summary = prediction_cohort(reporter.gallery.rows, failures, path)
        return CohortPrediction(results, failures, reporter.write_cohort(summary))

    def _listed(
        self, case: Case, folder: Path | None, final: Path | None, cohort: Reporter
    ) -> Prediction:
        """Write one case and its own report to `folder`, which will be renamed to `final`."""
        scan = read_scan(case.source, modality=case.modality)
        like = next(iter(case.source.values()))
        stem = folder and folder / f"sct_{case.name}"
        destination = (
            Destination.named(stem, like=like, scan=scan, overwrite=False) if stem else None
        )
        written = destination.path if destination else None
        own = Reporter.of(bool(cohort.path), written, anonymous=cohort.anonymous, overwrite=False)
        result = self.one(scan, case, case.mask, destination, own, silent)
        if final:
            sct, report = (path and final / path.name for path in (result.output, own.path))
            result = replace(result, output=sct, report=report)
        page = functools.cache(lambda: prediction_page(result, scan))
        own.write(page)
        cohort.add_case(prediction_row(case.name, result), page)
        return result.without_images()


def _patient_folder(path: Path, modality: Modality | None) -> Case:
    """Return what a patient's folder names; for anything else, a case with no files."""
    case = case_in_folder(path, modality=modality) if path.is_dir() else Case("")
    if case.source and case.problem:
        raise InputError(case.problem)
    return case if case.source else Case("")


def _with_patient(scan: Scan, patient: Patient) -> Scan:
    from synthct.io.dicom.patient import with_patient

    return with_patient(
        scan,
        reference=None if patient.reference is None else read_scan(patient.reference),
        patient_id=patient.id,
        patient_name=patient.name,
        patient_position=patient.position,
    )
