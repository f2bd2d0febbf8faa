"""`synthct evaluate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import synthct
from synthct.cli.options import REPORTING, Reporting
from synthct.cli.output import (
    exit_status,
    show,
    show_failures,
    show_lines,
    show_table,
)

if TYPE_CHECKING:
    from synthct.metrics.evaluation import Evaluation
    from synthct.workflows.evaluate.results import CohortEvaluation

_SEEN = "seen by the model in training, so the scores flatter it"


def evaluate(
    sct: Path,
    ct: Path,
    /,
    *,
    mask: Path | None = None,
    registration: Path | None = None,
    deform: bool = False,
    source: Path | None = None,
    labels: tuple[Path, Path] | None = None,
    segment: bool = False,
    region: str | None = None,
    versus: Path | None = None,
    csv: Path | None = None,
    common: Reporting = REPORTING,
) -> int:
    """Score a synthetic CT against a real one, for a case or a cohort.

    Args:
        sct: An image, or a folder with one per case.
        ct: An image or a patient's folder; or a folder of patients or a CSV of cases.
        mask: The voxels to score. By default the case's mask, or else the body in the real CT.
        registration: A rigid REG that links the two frames of reference.
        deform: Score against the CT deformed onto the source, as SynthRAD2025 does.
        source: The MR or CBCT for --deform, if it is not in the patient's folder.
        labels: Two label images or folders of them, the sCT's and the CT's, for Dice and HD95.
        segment: Make those labels with TotalSegmentator.
        region: AB, TH or HN: score only SynthRAD2025's labels.
        versus: A second method's sCTs, to compare with case by case.
        csv: Write a row per case to this file.
    """

    result = common.run(synthct.evaluate, locals())
    if not isinstance(result, synthct.CohortEvaluation):
        show(result, show_evaluation, json=common.json)
        return 0
    show(result, _show_cohort, json=common.json)
    failures = [*result.failures, *(result.versus.failures if result.versus else ())]
    show_failures(failures)
    return exit_status(failures)


def show_evaluation(result: Evaluation) -> None:
    """Print one case's scores."""
    from synthct.workflows.evaluate.tables import scores, tissue_table

    show_table(("Metric", "Value"), scores(result).items())
    tissues = tissue_table(result)
    show_table(tissues.columns, tissues.rows)
    low, high = result.range_hu
    show_lines(
        f"Mask: {result.mask}; {result.voxels:,} voxels scored.",
        f"Errors are synthetic minus real. PSNR and SSIM are over {low:g} to {high:g} HU.",
        *result.notes,
        *([f"This case was {_SEEN}."] if _was_seen(result) else []),
    )


def _was_seen(result: Evaluation) -> bool:
    return bool(result.provenance and result.provenance.trained_on)


def _show_cohort(result: CohortEvaluation) -> None:
    from synthct.metrics.evaluation import BODY_MASK
    from synthct.report.blocks import number, summary_table
    from synthct.workflows.evaluate.tables import case_figures, headed, paired_table

    cases = {name: case_figures(found) for name, found in result.cases.items()}
    show_table(
        ("Case", *(heading for heading, _ in next(iter(cases.values())))),
        ((name, *(number(v, form) for (_, form), v in own.items())) for name, own in cases.items()),
    )
    summary = summary_table(headed(result.summary))
    show_table(summary.columns, summary.rows)
    unmasked = sum(found.mask == BODY_MASK for found in result.cases.values())
    show_lines(
        *(f"{case}: {note}" for case, found in result.cases.items() for note in found.notes),
        *result.notes,
        *([f"Mask of {unmasked} cases: {BODY_MASK}."] if unmasked else []),
        f"Scored {len(result.cases)} of {result.case_count} cases.",
        *_seen_lines(result),
    )
    if result.versus and result.paired:
        show_lines(
            f"The second method: {len(result.versus.cases)} of {result.case_count} cases.",
            *_seen_lines(result.versus),
        )
        paired = paired_table(result.paired)
        show_table(paired.columns, paired.rows)


def _seen_lines(result: CohortEvaluation) -> list[str]:
    seen = sum(map(_was_seen, result.cases.values()))
    return [f"{seen} of them were {_SEEN}."] if seen else []
