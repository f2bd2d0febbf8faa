"""The report of `synthct train`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from synthct.core.verdict import reasons
from synthct.report.blocks import Badge, Banner, Facts, Notes, Section, Table, number
from synthct.report.charts import Chart, Series, colour_of
from synthct.report.page import Page
from synthct.synthesis.prepared import PreparedCase
from synthct.workflows.prepare.report import pair_row
from synthct.workflows.train.results import Trained, TrainedModel

_NOT_COMMISSIONED = (
    "Validation guided the training. Commission the model on other patients, with "
    "synthct evaluate and synthct dose check."
)


def training_page(
    result: Trained, cases: Sequence[PreparedCase], source: object, *, anonymous: bool
) -> Page:
    scores = [model.validation.mae for model in result.models if model.validation]
    headline = f"validation MAE {np.mean(scores):.1f} HU" if scores else "not validated"
    failures = result.prepared.failures if result.prepared else ()
    remarks = [f"{len(failures)} cases gave no pair."] if failures else []
    notes = [*result.notes, *(f"{failure.case}: {failure.reason}" for failure in failures)]
    numbered = dict(enumerate(result.models, 1))
    sections = [
        *(_model_section(f"Model {n}", model) for n, model in numbered.items()),
        Section("Cases, worst first", [_case_table(cases, anonymous=anonymous)]),
        Section("Notes", [Notes(notes)]),
        Section("Recipe", [Facts.of({"parameters": result.parameters, **dict(result.recipe)})]),
    ]
    subject = {"Cases": source} | {f"Model {n}": model.folder for n, model in numbered.items()}
    banner = Banner("not checked", f"No verdict: {headline}", [*remarks, _NOT_COMMISSIONED])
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


def _case_table(cases: Sequence[PreparedCase], *, anonymous: bool) -> Table:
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
