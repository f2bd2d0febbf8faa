"""`synthct evaluate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import synthct
from synthct.cli.options import REPORTING, Reporting
from synthct.cli.output import exit_status, show, show_failures, show_lines, show_table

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
        sct: The synthetic CT, or a folder with one for each case.
        ct: The real CT or a patient's folder. For a cohort, a folder of patients or a CSV of cases.
        mask: The voxels to score. The default is the case's mask, or else the body in the real CT.
        registration: A rigid DICOM REG that links the two frames of reference.
        deform: Score against the CT deformed onto the source, as SynthRAD2025 does.
        source: The MR or CBCT for --deform, if it is not in the patient's folder.
        labels: The label images of the sCT and the CT, or two folders of them, for Dice and HD95.
        segment: Make the label images with TotalSegmentator.
        region: Score only the labels that SynthRAD2025 uses in this region: AB, TH or HN.
        versus: The sCTs of a second method, to compare with case by case.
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
    )
    if _was_seen(result):
        show_lines(f"This case was {_SEEN}.")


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
    for case, found in result.cases.items():
        show_lines(*(f"{case}: {note}" for note in found.notes))
    show_lines(*result.notes)
    if unmasked:
        show_lines(f"Mask of {unmasked} cases: {BODY_MASK}.")
    show_lines(f"Scored {len(result.cases)} of {result.case_count} cases.")
    _show_seen_count(result)
    if result.versus and result.paired:
        show_lines(f"The second method: {len(result.versus.cases)} of {result.case_count} cases.")
        _show_seen_count(result.versus)
        paired = paired_table(result.paired)
        show_table(paired.columns, paired.rows)


def _show_seen_count(result: CohortEvaluation) -> None:
    if seen := sum(map(_was_seen, result.cases.values())):
        show_lines(f"{seen} of them were {_SEEN}.")
