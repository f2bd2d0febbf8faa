"""`synthct demo`: the whole workflow on generated phantoms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from synthct.core.arguments import checked_arguments
from synthct.core.progress import Progress, silent
from synthct.dosimetry.calculation import DoseSettings
from synthct.imaging.phantom import pelvis_phantom
from synthct.io.images import read_scan
from synthct.metrics.evaluation import Evaluation
from synthct.report.files import REPORT_NAME
from synthct.storage.paths import PathLike
from synthct.workflows.demo.phantom_cases import SMALL_NETWORK, write_phantom_cases
from synthct.workflows.demo.report import write_poster, write_whole_report
from synthct.workflows.dose.check import check
from synthct.workflows.dose.results import DoseCheck
from synthct.workflows.evaluate.case import evaluate_case
from synthct.workflows.outputs import Outputs, Place
from synthct.workflows.predict.case import Patient
from synthct.workflows.predict.command import predict
from synthct.workflows.predict.results import Prediction
from synthct.workflows.train.command import train

_TRAINING_PATIENTS = 6
_PHANTOMS, _MODEL, _SCT, _PICTURE = "demo-phantoms", "demo-model", "demo-sct", "demo.png"
_FOLDERS = (_PHANTOMS, _MODEL, f"{_MODEL}.training", _SCT)
_FILES = (*(f"{name}/*" for name in _FOLDERS), _PICTURE, REPORT_NAME)


@dataclass(frozen=True)
class Demo:
    """The results of the demonstration, for a phantom that the model was not trained on."""

    prediction: Prediction
    evaluation: Evaluation
    dose: DoseCheck
    model: Path
    picture: Path
    report: Path


@checked_arguments
def demo(
    output: PathLike = "synthct-demo",
    *,
    steps: int = 700,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Demo:
    """Train on pelvis phantoms, predict a new one to DICOM, score it and check its dose.

    Args:
        output: The folder for the phantoms, the model, the sCT, a picture and a report.
        steps: The number of training steps. A time limit would give a busy machine a poor model.

    Example:
        >>> synthct.demo("demo", steps=20).report.name
        'report.html'
    """
    final, outputs = Path(output), Outputs(overwrite=overwrite)
    outputs.claim(Place(final, _FILES))
    with outputs, outputs.staged(final) as folder:
        write_phantom_cases(folder / _PHANTOMS, map(pelvis_phantom, range(_TRAINING_PATIENTS)))
        train(
            folder / _PHANTOMS,
            folder / _MODEL,
            steps=steps,
            changes=SMALL_NETWORK,
            description="A demonstration, trained on generated phantoms. Not for real scans.",
            report=False,
            progress=progress,
        )
        phantom = pelvis_phantom(_TRAINING_PATIENTS)
        patient = Patient(id="DEMO", name="Phantom^Pelvis", position="HFS")
        sct = folder / _SCT
        prediction = predict(
            phantom.t1, sct, model=folder / _MODEL, patient=patient, force=True, report=False
        )
        assert isinstance(prediction, Prediction)
        evaluation = evaluate_case(sct, phantom.ct, mask=phantom.body)
        dose = check(
            phantom.ct,
            sct,
            structures=phantom.structures,
            arc="PTV",
            machine="mr-linac-0.35t",
            settings=DoseSettings(voxel_mm=3, noise_percent=3),
            progress=progress,
        )
        assert isinstance(dose, DoseCheck)
        for write, name in ((write_poster, _PICTURE), (write_whole_report, REPORT_NAME)):
            write(
                folder / name,
                scan=read_scan(phantom.t1, modality="MR"),
                prediction=prediction,
                evaluation=evaluation,
                dose_check=dose,
            )
    prediction = replace(prediction, output=final / _SCT)
    return Demo(prediction, evaluation, dose, final / _MODEL, final / _PICTURE, final / REPORT_NAME)
