"""The reports of `synthct prepare` and `synthct train`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from synthct.core.hounsfield import AIR_HU
from synthct.core.scan import Acquisition, Scan
from synthct.core.structures import Structure
from synthct.core.verdict import overall, reasons
from synthct.report.blocks import Badge, Banner, Facts, Notes, Section, Table, number
from synthct.report.charts import Chart, Series, colour_of
from synthct.report.cohort import CaseRow, Cohort, verdicts_banner
from synthct.report.page import Page
from synthct.report.scales import BONE, HOUNSFIELD
from synthct.report.views import Layer, Views
from synthct.synthesis.prepared import PreparedCase, PreparedData
from synthct.workflows.outputs import failure_reasons
from synthct.workflows.predict.report import source_layers

if TYPE_CHECKING:
    from synthct.workflows.prepare.command import Prepared
    from synthct.workflows.train.command import Trained, TrainedModel

_NOT_COMMISSIONED = (
    "Validation guided the training. Commission the model on other patients, with "
    "synthct evaluate and synthct dose check."
)


def pair_row(case: PreparedCase) -> CaseRow:
    """Return a pair's line in the report of its preparation."""
    labels = {"Used for": str(case.split), "Modality": case.modality}
    return CaseRow(case.name, badness=len(reasons(case.checks)), checks=case.checks, labels=labels)


def pair_page(case: PreparedCase, prepared: PreparedData) -> Page:
    """Show how a registered CT lies on its source."""
    pair = prepared.read_pair(case)
    body = pair.source.body
    ct = body.with_array(np.where(pair.measured, pair.ct_hu, np.int16(AIR_HU)))
    source = Scan(pair.source.channels, Acquisition(pair.source.modality))
    views = Views.of(
        [Layer("Registered CT", ct, HOUNSFIELD), *source_layers(source)],
        [Layer("The CT's bone", ct, BONE)],
        like=body.grid,
        structures=[
            Structure("Metal, or gas in one scan only", body.with_array(pair.disputed)),
            Structure("Body", body),
        ],
        caption="Red: metal, or gas in one scan only. Blue: the body.",
    )
    return Page(case.name, Banner.of(overall(case.checks), []), {}, [Section("Pair", [views])])


def preparation_cohort(result: Prepared, rows: Sequence[CaseRow], cases: Path) -> Cohort:
    """Compose the report of `prepare`."""
    splits = ", ".join(f"{count} {split}" for split, count in sorted(result.counts.items()))
    banner = verdicts_banner(rows, failures=len(result.failures))
    return Cohort(
        "Prepared pairs",
        replace(banner, reasons=[f"Pairs: {splits}."]),
        {"Cases": cases, "Prepared data": result.output},
        failure_reasons(result.failures),
        Facts.of(result.preparation),
        has_scts=False,
    )


def training_page(
    result: Trained, cases: Sequence[PreparedCase], source: object, *, anonymous: bool
) -> Page:
    """Compose the report of `train`."""
    scores = [model.validation.mae for model in result.models if model.validation]
    headline = f"validation MAE {np.mean(scores):.1f} HU" if scores else "not validated"
    failures = result.prepared.failures if result.prepared else ()
    remarks = [f"{len(failures)} cases gave no pair."] * bool(failures) + [_NOT_COMMISSIONED]
    notes = [*result.notes, *(f"{failure.case}: {failure.reason}" for failure in failures)]
    numbered = dict(enumerate(result.models, 1))
    sections = [
        *(_model_section(f"Model {n}", model) for n, model in numbered.items()),
        Section("Cases, worst first", [_cases(cases, anonymous=anonymous)]),
        Section("Notes", [Notes(notes)]),
        Section("Recipe", [Facts.of({"parameters": result.parameters, **dict(result.recipe)})]),
    ]
    subject = {"Cases": source} | {f"Model {n}": model.folder for n, model in numbered.items()}
    banner = Banner("not checked", f"No verdict: {headline}", remarks)
    return Page("Training", banner, subject, sections, [case.name for case in cases])


def _model_section(title: str, model: TrainedModel) -> Section:
    scores = model.validation
    errors = {}
    if scores:
        named = {"MAE": scores.mae, "RMSE": scores.rmse, "bone MAE": scores.bone_mae}
        errors = {f"Validation {name} (HU)": number(hu, ".1f") for name, hu in named.items()}
    facts = {"Validation cases": scores.cases if scores else 0, **errors, **dict(model.effort)}
    points = [point.figures() for point in model.curve]

    def curve(name: str, key: str, colour: int) -> list[Series]:
        steps = [point["step"] for point in points]
        values = [point.get(key, np.nan) for point in points]
        line = Series(name, steps, values, colour_of(colour))
        return [line, replace(line, name="", style="dots")]

    validation = [*curve("MAE", "mae", 1), *curve("RMSE", "rmse", 2), *curve("Bone", "bone_mae", 3)]
    charts = [
        Chart("Step", "Training loss", curve("", "loss", 4)),
        Chart("Step", "Validation error (HU)", validation) if scores else None,
    ]
    return Section(title, [Facts.of(facts), *charts])


def _cases(cases: Sequence[PreparedCase], *, anonymous: bool) -> Table:
    rows = sorted(map(pair_row, cases), key=lambda row: row.rank)
    lines = [
        (
            f"Case {order}" if anonymous else row.name,
            Badge(row.verdict or "not checked"),
            *row.labels.values(),
            " ".join(reasons(row.checks)),
        )
        for order, row in enumerate(rows, 1)
    ]
    return Table(("Case", "Pair", *rows[0].labels, "Why"), lines)
