"""`synthct predict`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import synthct
from synthct.cli.options import (
    REPORTING,
    Changes,
    Device,
    Output,
    Precision,
    Reporting,
    parse_changes,
)
from synthct.cli.output import (
    exit_status,
    show,
    show_failures,
    show_lines,
    show_superseded,
    show_table,
)

if TYPE_CHECKING:
    from synthct.workflows.predict.results import CohortPrediction, Prediction


def predict(
    source: Path,
    /,
    *,
    output: Output,
    model: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    planning_ct: Path | None = None,
    registration: Path | None = None,
    frame: Literal["source", "planning"] = "source",
    structures: Path | None = None,
    couch: bool = False,
    export_registration: Path | None = None,
    origins: Path | None = None,
    uncertainty: Path | None = None,
    modality: Literal["MR", "CBCT"] | None = None,
    mask: Path | None = None,
    series: str | None = None,
    region: str | None = None,
    steps: int | None = None,
    changes: Changes = None,
    mirror: bool = False,
    seed: int = 0,
    reference: Path | None = None,
    patient_id: str | None = None,
    patient_name: str | None = None,
    patient_position: str | None = None,
    equipment: Path | None = None,
    device: Device = "auto",
    precision: Precision = "auto",
    force: bool = False,
    common: Reporting = REPORTING,
) -> int:
    """Turn an MR or CBCT, or a cohort of them, into synthetic CT.

    Args:
        source: A scan, a patient's folder, or a folder or CSV of cases.
        output: An image file; or a folder, which gets the input's format.
        model: A model's folder or name, or a folder of models. Several make an ensemble.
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
        mask: Air is written outside it. By default the case's mask, or the scan's own body.
        series: Which DICOM series to read, as `synthct inspect` lists them.
        region: Picks among models trained per region.
        steps: Of the flow. With patch-flow, 1 is the best estimate and more add CT texture.
        changes: Another of the method's settings for prediction, as KEY=VALUE.
        mirror: Average over the scan and its left-right mirror image, in twice the time.
        seed: Of any noise that the method draws.
        reference: For DICOM output from another format: a series in the same coordinates.
        patient_id: For DICOM output with no reference.
        patient_name: Goes with --patient-id, as Family^Given.
        patient_position: Such as HFS, where no header states it.
        equipment: A TOML file of the site's labels for DICOM output.
        force: Write an sCT whose verdict is fail, marked as such.
    """
    given = dict(locals())
    given["settings"] = parse_changes(given.pop("changes"), steps=given.pop("steps"))
    facts = [given.pop(n) for n in ("reference", "patient_id", "patient_name", "patient_position")]
    given["patient"] = synthct.Patient(*facts) if any(facts) else None
    result = common.run(synthct.predict, given)
    if isinstance(result, synthct.CohortPrediction):
        show(result, _show_cohort, json=common.json)
        show_failures(result.failures)
        return exit_status(result.failures, (case.verdict for case in result.cases.values()))
    show(result, show_prediction, json=common.json)
    return exit_status([], [result.verdict])


def show_prediction(result: Prediction) -> None:
    """Print one scan's verdict."""
    from synthct.report.blocks import not_checked

    show_lines(
        f"Verdict: {result.verdict}",
        *(f"- {reason}" for reason in result.reasons),
        *not_checked(result.checks),
        *result.notes,
        f"Wrote {result.output}" if result.output else "No sCT was written; --force writes it.",
    )
    show_superseded(result.superseded)


def _show_cohort(result: CohortPrediction) -> None:
    show_table(
        ("Case", "Verdict", "Written", "Reasons"),
        ((name, c.verdict, c.output, " ".join(c.reasons)) for name, c in result.cases.items()),
    )
    show_superseded(result.superseded)
