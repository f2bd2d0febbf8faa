"""One report and one picture of a prediction, its evaluation and its dose check together."""

from dataclasses import replace
from pathlib import Path

from synthct.core.scan import Scan
from synthct.core.verdict import overall
from synthct.metrics.evaluation import Evaluation
from synthct.report.blocks import Banner
from synthct.report.files import write_page
from synthct.report.page import Page
from synthct.report.pictures import poster
from synthct.report.scales import HOUNSFIELD, dose_scale
from synthct.report.scans import source_layers
from synthct.report.views import Layer, Views
from synthct.workflows.dose import report as dose
from synthct.workflows.dose.results import DoseCheck
from synthct.workflows.evaluate.report import error_layer, evaluation_page
from synthct.workflows.predict.report import prediction_page
from synthct.workflows.predict.results import Prediction


def write_whole_report(
    path: Path, *, scan: Scan, prediction: Prediction, evaluation: Evaluation, dose_check: DoseCheck
) -> None:
    """Write the three reports as one. Each result must still hold its images."""
    pages = [
        prediction_page(prediction, scan),
        evaluation_page(evaluation),
        dose.check_page(dose_check),
    ]
    verdict = overall([*prediction.checks, *dose_check.checks])
    findings = [
        f"Prediction: {prediction.verdict}. {' '.join(prediction.reasons)}",
        f"Against the CT: MAE {evaluation.mae:.1f} HU.",
        f"Dose: {dose_check.verdict}. {' '.join(dose_check.reasons)}",
        dose_check.calculation.beam_model,
    ]
    sections = [
        replace(section, title=f"{page.title}: {section.title[0].lower()}{section.title[1:]}")
        for number, page in enumerate(pages)
        for section in page.sections
        if not any(section in earlier.sections for earlier in pages[:number])
    ]
    title = "Synthetic CT, from scan to dose"
    subject = {name: value for name, value in pages[0].subject.items() if name != "sCT"}
    write_page(path, Page(title, Banner.of(verdict, findings), subject, sections))


def write_poster(
    path: Path, *, scan: Scan, prediction: Prediction, evaluation: Evaluation, dose_check: DoseCheck
) -> None:
    """Draw the source, the sCT, the CT, the error and the dose, which must share a frame."""
    assert prediction.sct is not None
    assert evaluation.images is not None
    assert dose_check.doses
    on_ct, on_sct = (own.volume for own in dose_check.doses)
    images = [
        source_layers(scan)[0],
        Layer("Synthetic CT", prediction.sct, HOUNSFIELD),
        Layer("CT", evaluation.images.ct, HOUNSFIELD),
    ]
    error = replace(error_layer(evaluation.images), name=f"Error (MAE {evaluation.mae:.0f} HU)")
    dose_colours = dose_scale(float(on_sct.array.max()))
    views = Views.of(
        images,
        [error, Layer("Dose on the synthetic CT", on_sct, dose_colours, under=1)],
        like=scan.grid,
        structures=[s for s in dose.drawn_structures(dose_check) if s.name in dose_check.targets],
        focus_mm=dose.hot_centre_mm(on_ct),
        caption=dose_check.calculation.beam_model,
    )
    poster(views).save(path)
