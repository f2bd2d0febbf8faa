"""`synthct predict`: turn one scan, or a cohort, into synthetic CT."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from synthct.core.case import Case
from synthct.core.errors import CheckError, InputError
from synthct.core.progress import Progress, silent
from synthct.core.safe_write import output_folder
from synthct.core.scan import Scan
from synthct.core.settings import load_settings
from synthct.io.cases import case_in_folder, find_cases, is_cohort
from synthct.io.dicom.equipment import Equipment
from synthct.io.images import ImageSource, has_image_suffix, read_mask, read_scan
from synthct.learning.hardware import DeviceName, Hardware, Precision
from synthct.learning.store import ModelSource, bundled_models, load_models
from synthct.workflows.batch import Failure, batch_exit_status, require_some_result, run_batch
from synthct.workflows.predict_scan import Prediction, Predictor
from synthct.workflows.sct_output import Destination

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

    @property
    def exit_status(self) -> int:
        failed = any(case.verdict == "fail" for case in self.cases.values())
        return CheckError.exit_status if failed else batch_exit_status(self.failures)


def predict(
    source: ImageSource,
    output: PathLike | None = None,
    *,
    model: ModelSource | None = None,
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
    overwrite: bool = False,
    progress: Progress = silent,
) -> Prediction | CohortPrediction:
    """Make the sCT of an MR or CBCT, on its grid, and judge it.

    Args:
        source: A scan, a patient's folder, or a folder or CSV of cases.
        output: An image file; or a folder, which gets the input's format. None writes nothing.
        model: A model's folder or name, a folder of models, or several for an ensemble.
        mask: Air is written outside it. By default the case's mask, or else the scan's own body.
        series: Which DICOM series to read, as `inspect` lists them.
        region: Picks among models trained per region; by default the case's own.
        settings: Changes to the method's settings for prediction, such as `{"steps": 4}`.
        mirror: Average over four mirror images, in four times the time.
        seed: Of any noise that the method draws.
        patient: Makes the output DICOM where the source is not.
        equipment: The site's labels for DICOM output, or a TOML file of them.
        force: Write an sCT whose verdict is `fail`, marked as such.
    """
    if not model:
        raise InputError(
            f"Give --model: a folder that `synthct train` wrote, or one of "
            f"{', '.join(bundled_models())}."
        )
    hardware = Hardware.pick(device, precision)
    predictor = Predictor(load_models(model), hardware, settings or {}, mirror, seed)
    if not isinstance(equipment, Equipment):
        equipment = load_settings(Equipment, Path(equipment)) if equipment else Equipment()
    job = _Job(predictor, region, equipment, force)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path and not series and is_cohort(path):
        if mask is not None or patient:
            raise InputError("A mask or a patient is for one scan. List masks with their cases.")
        return job.cohort(path, None if output is None else Path(output), overwrite, progress)

    case = _patient_folder(path, predictor) if path and not series else Case("")
    scan = read_scan(
        case.source or source, modality=case.modality or predictor.modality, series=series
    )
    if patient:
        scan = _with_patient(scan, patient)
    destination = None
    if output is not None:
        like = next(iter(case.source.values()), source)
        destination = Destination.chosen(Path(output), like=like, scan=scan, overwrite=overwrite)
        if path and destination.path.exists() and destination.path.samefile(path):
            raise InputError(f"{output} is the input itself. Choose another name for the sCT.")
    return job.one(scan, case.mask if mask is None else mask, case.region, destination, progress)


@dataclass(frozen=True)
class _Job:
    """What is the same for every scan of one call."""

    predictor: Predictor
    region: str | None
    equipment: Equipment
    force: bool

    def one(
        self,
        scan: Scan,
        mask: ImageSource | None,
        region: str | None,
        destination: Destination | None,
        progress: Progress,
    ) -> Prediction:
        if destination:
            destination = replace(destination, equipment=self.equipment)
            destination.require_writable(scan)
        inside = None if mask is None else read_mask(mask, like=scan.grid)
        result = self.predictor.predict(
            scan, mask=inside, region=self.region or region, progress=progress
        )
        if not destination or not result.sct:
            return result
        if result.verdict == "fail" and not self.force:
            destination.withdraw()
            return result
        destination.write(result.sct, scan=scan, provenance=result.provenance)
        return replace(result, output=destination.path)

    def cohort(
        self, path: Path, output: Path | None, overwrite: bool, progress: Progress
    ) -> CohortPrediction:
        if output and has_image_suffix(output):
            raise InputError(f"{path} holds several cases, so {output} must be a folder.")
        cases = find_cases(path, modality=self.predictor.modality)
        if self.region:
            self.predictor.ensemble(modality=cases[0].modality, region=self.region)
        with contextlib.ExitStack() as stack:
            folder = output and stack.enter_context(
                output_folder(output, overwrite=overwrite, ours=["sct_*"])
            )
            results, failures = run_batch(
                cases,
                lambda case: self._listed(case, folder),
                stage="Predicting",
                progress=progress,
            )
            require_some_result(results, failures, cohort=path)
        for name, result in results.items():
            if output and result.output:
                results[name] = replace(result, output=output / result.output.name)
        return CohortPrediction(results, failures)

    def _listed(self, case: Case, folder: Path | None) -> Prediction:
        scan = read_scan(case.source, modality=case.modality)
        like = next(iter(case.source.values()))
        stem = folder and folder / f"sct_{case.name}"
        destination = stem and Destination.named(stem, like=like, scan=scan, overwrite=False)
        return self.one(scan, case.mask, case.region, destination, silent).without_images()


def _patient_folder(path: Path, predictor: Predictor) -> Case:
    """Return what a patient's folder names; for anything else, a case with no files."""
    case = case_in_folder(path, modality=predictor.modality) if path.is_dir() else Case("")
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
