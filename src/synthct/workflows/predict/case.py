"""Read the scans of one `predict` call, and write their results."""

from __future__ import annotations

import functools
import glob
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from synthct.core.case import Case
from synthct.core.errors import CheckError, InputError
from synthct.core.progress import Progress, silent
from synthct.core.scan import Modality, Scan
from synthct.io.cases import case_in_folder, find_cases
from synthct.io.dicom.equipment import Equipment
from synthct.io.images import ImageSource, has_image_suffix, read_mask, read_scan
from synthct.storage.paths import require_apart, require_apart_from_cohort, require_no_input_in
from synthct.storage.safe_write import output_folder, remove, require_free_folder, together
from synthct.workflows.batch import Failure, batch_exit_status, require_some_result, run_batch
from synthct.workflows.outputs import REPORT_NAME, ReportChoice, Reporter
from synthct.workflows.predict import planning_files
from synthct.workflows.predict.map_files import MapFiles
from synthct.workflows.predict.report import prediction_cohort, prediction_page, prediction_row
from synthct.workflows.predict.scan import Prediction, Predictor
from synthct.workflows.sct_files import Destination, files_in_sct_folders, names_of_scts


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


@dataclass(frozen=True)
class Job:
    """What is the same for every scan of one call."""

    predictor: Predictor
    modality: Modality | None
    region: str | None
    planning: planning_files.PlanningFiles | None
    equipment: Equipment
    exported: Path | None
    force: bool
    report: ReportChoice
    anonymous: bool
    overwrite: bool
    progress: Progress

    def single(
        self,
        source: ImageSource,
        output: Path | None,
        series: str | None,
        mask: ImageSource | None,
        patient: Patient | None,
        maps: MapFiles,
    ) -> Prediction:
        """Predict a scan or a patient's folder."""
        case = Case("") if series else _patient_folder(source, self.modality)
        scan = read_scan(
            case.source or source, modality=case.modality or self.modality, series=series
        )
        if patient:
            scan = _with_patient(scan, patient)
        mask = case.mask if mask is None else mask
        like = next(iter(case.source.values()), source)
        destination = None
        if output:
            destination = Destination.chosen(output, like=like, scan=scan, overwrite=self.overwrite)
        written = destination.path if destination else None
        given = source.values() if isinstance(source, Mapping) else [source]
        inputs = [*given, mask, patient and patient.reference, *replace(case, sct=None).files]
        self._require_free(destination, maps, case=case, inputs=inputs)
        reporter = Reporter.of(
            self.report, written, anonymous=self.anonymous, overwrite=self.overwrite
        )
        with together():
            result = self._one(scan, case, mask, destination, reporter, self.progress)
            maps.write(result, force=self.force, overwrite=self.overwrite)
            return replace(result, report=reporter.write(lambda: prediction_page(result, scan)))

    def _require_free(
        self,
        destination: Destination | None,
        maps: MapFiles,
        *,
        case: Case,
        inputs: Sequence[object],
    ) -> None:
        planning = self.planning and self.planning.of(case)
        if planning:
            inputs = [*inputs, planning.ct, planning.structures, planning.registration]
        structures = planning is not None and planning.structures is not None
        outputs = destination.paths(structures=structures) if destination else []
        outputs += filter(None, (maps.uncertainty, maps.origins, self.exported))
        require_apart(outputs)
        for path in outputs:
            require_no_input_in(path, inputs)
        if self.exported:
            ours = planning_files.REGISTRATION_FILES
            require_free_folder(self.exported, overwrite=self.overwrite, ours=ours)
        maps.require_writable(() if planning else self.predictor.models, overwrite=self.overwrite)

    def _one(
        self,
        scan: Scan,
        case: Case,
        mask: ImageSource | None,
        destination: Destination | None,
        reporter: Reporter,
        progress: Progress,
    ) -> Prediction:
        planning = self.planning.of(case).read() if self.planning else None
        structures = bool(planning and planning.structures)
        if destination:
            destination = replace(destination, equipment=self.equipment)
            destination.require_writable(scan, structures=structures)
        inside = None if mask is None else read_mask(mask, like=scan.grid)
        result = self.predictor.predict(
            scan,
            mask=inside,
            region=self.region or case.region,
            progress=progress,
            planning=planning,
        )
        withheld = result.verdict == "fail" and not self.force
        if destination and result.sct:
            reporter.withdraw()
            if withheld:
                destination.withdraw(scan, structures=structures)
            else:
                destination.write(
                    result.sct,
                    scan=scan,
                    provenance=result.provenance,
                    structures=result.structures,
                )
                result = replace(result, output=destination.path)
        if self.exported and planning and result.warp and not withheld:
            planning_files.export_registration(
                result.warp, self.exported, scan=scan, ct=planning.ct, overwrite=self.overwrite
            )
        elif self.exported and self.overwrite:
            remove(self.exported)
        return result

    def cohort(self, path: Path, output: Path | None) -> CohortPrediction:
        """Predict each case of a folder or CSV."""
        if output and has_image_suffix(output):
            raise InputError(f"{path} holds several cases, so {output} must be a folder.")
        cases = find_cases(path, modality=self.modality)
        if output:
            require_apart_from_cohort(output, path, (replace(case, sct=None) for case in cases))
        reporter = Reporter.of(
            self.report, output, inside=True, anonymous=self.anonymous, overwrite=self.overwrite
        )
        if self.region and self.predictor.models:
            self.predictor.ensemble(modality=cases[0].modality, region=self.region)
        with together():
            with self._cohort_folder(output, cases) if output else nullcontext() as folder:
                results, failures = run_batch(
                    cases,
                    lambda case: self._listed(case, folder, output, reporter),
                    stage="Predicting",
                    progress=self.progress,
                )
                require_some_result(results, failures, cohort=path)
            reporter.withdraw()
            summary = prediction_cohort(reporter.gallery.rows, failures, path)
            return CohortPrediction(results, failures, reporter.write_cohort(summary))

    def _cohort_folder(self, output: Path, cases: Sequence[Case]) -> AbstractContextManager[Path]:
        """Only the results of these very cases are ever replaced."""
        scts = [glob.escape(name) for case in cases for name in names_of_scts(_stem(case))]
        ours = [*scts, *(f"{name}.{REPORT_NAME}" for name in scts), REPORT_NAME]
        nested = (*ours, *files_in_sct_folders())
        return output_folder(output, overwrite=self.overwrite, ours=ours, nested=nested)

    def _listed(
        self, case: Case, folder: Path | None, final: Path | None, cohort: Reporter
    ) -> Prediction:
        """Write one case and its own report to `folder`, which will be renamed to `final`."""
        scan = read_scan(case.source, modality=case.modality)
        like = next(iter(case.source.values()))
        stem = folder and folder / _stem(case)
        destination = (
            Destination.named(stem, like=like, scan=scan, overwrite=False) if stem else None
        )
        written = destination.path if destination else None
        own = Reporter.of(bool(cohort.path), written, anonymous=cohort.anonymous, overwrite=False)
        with together():
            result = self._one(scan, case, case.mask, destination, own, silent)
            if final:
                sct, report = (path and final / path.name for path in (result.output, own.path))
                result = replace(result, output=sct, report=report)
            page = functools.cache(lambda: prediction_page(result, scan))
            own.write(page)
            cohort.add_case(prediction_row(case.name, result), page)
        return result.without_images()


def _stem(case: Case) -> str:
    return f"sct_{case.name}"


def _patient_folder(source: ImageSource, modality: Modality | None) -> Case:
    """Return what a patient's folder names; for anything else, a case with no files."""
    if not (isinstance(source, str | os.PathLike) and Path(source).is_dir()):
        return Case("")
    case = case_in_folder(Path(source), modality=modality)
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
