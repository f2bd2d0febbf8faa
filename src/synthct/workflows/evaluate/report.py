"""The reports of `synthct evaluate`. Image similarity alone never gives a pass."""

from collections.abc import Mapping

import numpy as np

from synthct.core.hounsfield import BONE_ABOVE_HU, GAS_BELOW_HU
from synthct.core.structures import Structure
from synthct.metrics.evaluation import BODY_MASK, Evaluation, ScoredImages
from synthct.report.blocks import Banner, Facts, Notes, Section
from synthct.report.charts import Chart, Series, colour_of
from synthct.report.cohort import CaseRow, Cohort
from synthct.report.page import Page, patient_facts
from synthct.report.scales import HOUNSFIELD, difference_scale
from synthct.report.scans import provenance_labels, provenance_section, provenance_warnings
from synthct.report.views import Layer, Views
from synthct.workflows.batch import failure_reasons
from synthct.workflows.evaluate import tables
from synthct.workflows.evaluate.results import CohortEvaluation

_NOT_JUDGED = "HU error has no agreed pass mark. Judge an sCT by dose, with synthct dose check."
_ERROR_SCALE = difference_scale(300, "HU")
_CHART_VOXELS = 300_000


def evaluation_page(result: Evaluation) -> Page:
    """Return the report of one case. The result must still hold its images."""
    images = result.images
    assert images is not None
    synthetic, real = images.scans
    views = Views.of(
        [Layer("CT", images.ct, HOUNSFIELD), Layer("sCT", images.sct, HOUNSFIELD)],
        [error_layer(images)],
        like=images.ct.grid,
        structures=[Structure("Scored voxels", images.mask)],
    )
    subject = patient_facts(synthetic.identity, real.identity)
    subject |= {"sCT": synthetic.name, "CT": real.name, "Mask": result.mask}
    reasons = [*provenance_warnings(result.provenance), _NOT_JUDGED]
    banner = Banner("not checked", f"No verdict: MAE {result.mae:.1f} HU", reasons)
    scores = [
        Facts(tables.scores(result)),
        tables.tissue_table(result, _metric_definitions(result)),
    ]
    sections = [
        Section("Images", [views]),
        Section("Scores", [*scores, *_histograms(images)]),
        Section("Notes", [Notes(result.notes)]),
        provenance_section(result.provenance),
    ]
    return Page("Evaluation against a CT", banner, subject, sections)


def error_layer(images: ScoredImages) -> Layer:
    """Return an overlay of sCT minus CT inside the scoring mask."""
    error = np.subtract(images.sct.array, images.ct.array, dtype=np.float32)
    error *= images.mask.array
    return Layer("sCT minus CT", images.ct.with_array(error), _ERROR_SCALE)


def evaluation_row(name: str, result: Evaluation) -> CaseRow:
    labels = {"Mask": "body" if result.mask == BODY_MASK else "given"}
    labels |= provenance_labels(result.provenance)
    figures = tables.case_figures(result)
    return CaseRow(name, figures, result.mae, (), result.notes, result.provenance, labels)


def evaluation_cohort(
    result: CohortEvaluation, subject: Mapping[str, object], settings: object
) -> Cohort:
    mae, method = result.summary["mae"], _metric_definitions(next(iter(result.cases.values())))
    headline = f"No verdict: MAE {mae.mean:.1f} HU on average, {mae.maximum:.1f} HU at worst"
    findings = [_versus(result), Section("Notes", [method, Notes(result.notes)])]
    banner = Banner("not checked", headline, [_NOT_JUDGED])
    failures = failure_reasons(result.failures)
    return Cohort("Evaluation of a cohort", banner, subject, failures, Facts.of(settings), findings)


def _versus(result: CohortEvaluation) -> Section:
    title = "Against the second method"
    if not (result.versus and result.paired):
        return Section(title, [])
    others = result.versus.cases.values()
    seen = sum(bool(case.provenance and case.provenance.trained_on) for case in others)
    caption = (
        f"The second method has {len(others)} of {result.case_count} cases, of which {seen} are "
        "known to have been seen in its training."
    )
    return Section(title, [tables.paired_table(result.paired, caption)])


def _metric_definitions(result: Evaluation) -> str:
    low, high = result.range_hu
    return (
        f"Errors are synthetic minus real. Gas is below {GAS_BELOW_HU:g} HU in the real CT, and "
        f"bone above {BONE_ABOVE_HU:g}. PSNR and SSIM are over {low:g} to {high:g} HU."
    )


def _histograms(images: ScoredImages) -> list[Chart]:
    step = 1 + int((images.mask.array.size / _CHART_VOXELS) ** 0.5 / 2)
    subsample = (slice(None), *[slice(None, None, step)] * 2)
    ct, sct = (
        v.array[subsample][images.mask.array[subsample]].astype(float)
        for v in (images.ct, images.sct)
    )

    def histogram_series(name: str, values: np.ndarray, edges: np.ndarray, number: int) -> Series:
        percent = 100 * np.histogram(values, edges)[0] / max(len(values), 1)
        return Series(name, (edges[1:] + edges[:-1]) / 2, percent, colour_of(number))

    edges = np.arange(-305, 306, 10)
    both = [histogram_series("CT", ct, edges, 1), histogram_series("sCT", sct, edges, 3)]
    return [
        Chart("HU", "Voxels per 10 HU (%)", both),
        Chart(
            "sCT minus CT (HU)", "Voxels per 10 HU (%)", [histogram_series("", sct - ct, edges, 4)]
        ),
    ]
