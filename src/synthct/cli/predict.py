"""`synthct predict`."""

from __future__ import annotations

import re
from collections.abc import Iterable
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
from synthct.core.errors import InputError

if TYPE_CHECKING:
    from synthct.workflows.predict.results import CohortPrediction, Prediction


def predict(
    source: Path,
    /,
    *,
    output: Output,
    model: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    bulk: bool = False,
    assign: list[str] | None = None,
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
        output: An image file, or a folder in which the sCT is written in the input's format.
        model: A model's folder or name, or a folder of models. Several make an ensemble.
        bulk: Give an MR bulk densities, with no model or CT: water, and fat and gas where clear.
        assign: NAME=HU: give this structure a CT number, on any route. May be repeated.
        planning_ct: The patient's planning CT, or `own` for the CT of each case. Without a model,
            it is deformed to match the scan. With one, it fills in what the scan does not show.
        registration: The treatment's DICOM REG, which links the scan to the planning CT.
        frame: The sCT's frame of reference. `planning` places it relative to the plan, as treated.
        structures: The structures of the planning CT, to propagate to the sCT. Without a planning
            CT, those of the scan, for --assign.
        couch: Keep the planning CT's couch.
        export_registration: Write the deformation field and the rigid REG to this folder.
        origins: Write an image of where each voxel came from: 1 for the planning CT, 2 for the
            daily scan, 3 for an estimate, and 0 outside the patient.
        uncertainty: Write an image of the half-width of each voxel's 90% interval, in HU.
        modality: The modality of the scan, if neither its header nor a model states it.
        mask: Write air outside this mask. The default is the case's mask, or the body in the scan.
        series: The DICOM series to read, as `synthct inspect` lists them.
        region: The body region, which selects among models trained per region.
        steps: The number of flow integration steps. With patch-flow, 1 gives the best estimate and
            more steps add CT texture.
        changes: Change another prediction setting of the method, as KEY=VALUE.
        mirror: Average over the scan and its left-right mirror image, in twice the time.
        seed: The seed of the method's random noise.
        reference: A DICOM series in the scan's coordinates, for DICOM output from another format.
        patient_id: The patient ID for DICOM output, if there is no --reference.
        patient_name: The patient's name, as Family^Given. Use it with --patient-id.
        patient_position: The patient position, such as HFS, if no header states it.
        equipment: A TOML file with your site's equipment attributes for DICOM output.
        force: Write the sCT even if its verdict is fail. It is marked as failed.
    """
    given = dict(locals())
    given["settings"] = parse_changes(given.pop("changes"), steps=given.pop("steps"))
    given["assign"] = _parse_assignments(assign or ())
    facts = [given.pop(n) for n in ("reference", "patient_id", "patient_name", "patient_position")]
    given["patient"] = synthct.Patient(*facts) if any(facts) else None
    result = common.run(synthct.predict, given)
    if isinstance(result, synthct.CohortPrediction):
        show(result, _show_cohort, json=common.json)
        show_failures(result.failures)
        return exit_status(result.failures, (case.verdict for case in result.cases.values()))
    show(result, show_prediction, json=common.json)
    return exit_status([], [result.verdict])


def _parse_assignments(options: Iterable[str]) -> dict[str, float]:
    values_hu: dict[str, float] = {}
    for option in options:
        name, _, hu = (part.strip() for part in option.rpartition("="))
        if not (name and re.fullmatch(r"[+-]?\d+(\.\d{1,2})?", hu)) or name in values_hu:
            raise InputError(
                f"--assign '{option}' is unclear. Name each structure once, as Bone=350."
            )
        values_hu[name] = float(hu)
    return values_hu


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
