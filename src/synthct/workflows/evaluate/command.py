"""`synthct evaluate`: score synthetic CTs against real ones."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from synthct.core.arguments import checked_arguments
from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks
from synthct.core.progress import Progress, silent
from synthct.core.scan import Scan
from synthct.io.cases import find_cases, is_cohort
from synthct.io.images import ImageSource, read_scan
from synthct.io.segmentation import require_totalsegmentator
from synthct.metrics.evaluation import Evaluation
from synthct.metrics.geometry import SCORED_REGIONS, region_labels
from synthct.storage.paths import PathLike
from synthct.workflows.evaluate.case import evaluate_case
from synthct.workflows.evaluate.cohort import evaluate_cohort
from synthct.workflows.evaluate.report import evaluation_cohort, evaluation_page
from synthct.workflows.evaluate.results import CohortEvaluation
from synthct.workflows.inputs import (
    optional_registration,
    outputs_in,
    patient_folder,
    require_not_swapped,
)
from synthct.workflows.outputs import Outputs, Place, ReportChoice


@checked_arguments
def evaluate(
    sct: ImageSource,
    ct: ImageSource,
    *,
    mask: ImageSource | None = None,
    registration: PathLike | FrameLinks | None = None,
    deform: bool = False,
    source: ImageSource | None = None,
    labels: tuple[ImageSource, ImageSource] | None = None,
    segment: bool = False,
    region: str | None = None,
    versus: PathLike | None = None,
    csv: PathLike | None = None,
    report: ReportChoice = True,
    anonymous: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Evaluation | CohortEvaluation:
    """Score one synthetic CT, or those of a cohort, against the real CT.

    For a cohort, `mask` and `labels` are folders with an image per case.

    Args:
        sct: An image, a folder with one image per case, or a case list that names the images.
        ct: An image, a patient's folder, a folder of patients, or a case list.
        mask: The voxels to score. By default the case's mask, or else the body in the real CT.
        registration: A rigid REG that links the two images' frames of reference.
        deform: Score against the CT deformed onto the source, as SynthRAD2025 does.
        source: The MR or CBCT for `deform`, if `ct` is not a patient's folder or a cohort.
        labels: Label images of the sCT and of the CT, for Dice and HD95.
        segment: Make those labels with TotalSegmentator.
        region: `AB`, `TH` or `HN` scores only SynthRAD2025's labels; by default the case's own.
        versus: A second method's sCTs for the cohort, to compare with case by case.
        csv: A CSV file to write, with one row per case.
        report: An HTML file to write.
        anonymous: Leave patients, case names and files out of the report.

    Example:
        >>> synthct.evaluate("ct.nii.gz", "ct.nii.gz").mae
        0.0
    """
    require_not_swapped(cases=ct, scts=sct)
    inputs = (sct, ct, mask, registration, source, versus, *(labels or ()))
    outputs = Outputs(overwrite=overwrite, inputs=inputs)
    if csv is not None:
        outputs.claim(Place(Path(csv)))
    outputs.claim_report(report, anonymous=anonymous)
    if region:
        region_labels(region)
    if segment and not labels:
        require_totalsegmentator()
    if source is not None and not deform:
        raise InputError("--source is only used to deform the CT. Add --deform, or leave it out.")
    if labels and versus is not None:
        raise InputError(
            "--labels are those of one method's sCTs, so they cannot score a second. "
            "Pass --segment in their place, or score each method alone."
        )

    scoring = _Scoring(deform, segment, region)
    result: Evaluation | CohortEvaluation
    if isinstance(ct, str | os.PathLike) and is_cohort(Path(ct)):
        if source is not None or registration is not None:
            raise InputError("A cohort's sources and registrations belong in its folders or list.")
        methods = [sct] if versus is None else [sct, versus]
        # The source is read only for `deform`. Otherwise a case may have both an MR and a CBCT.
        cases = find_cases(Path(ct), modality=None if deform else "MR")
        score = scoring.for_cohort(mask, labels)
        result = evaluate_cohort(
            methods, Path(ct), cases, score, outputs=outputs, progress=progress
        )
    elif versus is not None:
        raise InputError("--versus compares two methods over a cohort. Pass a cohort as the CT.")
    else:
        case = patient_folder(ct, None if deform else "MR", needs="ct")
        result = scoring.run(case, sct, case.ct or ct, mask, labels, registration, source)
    with outputs:
        if csv is not None:
            outputs.write_csv(Path(csv), _rows(result))
        if isinstance(result, Evaluation):
            outputs.write_report(partial(evaluation_page, result))
        else:
            subject = {"sCTs": sct, "CTs": ct, "Masks": mask, "Second method": versus}
            outputs.write_cohort_report(evaluation_cohort(result, subject, scoring))
    return replace(result, report=outputs.report)


@dataclass(frozen=True)
class _Scoring:
    """The options that hold for every case."""

    deform: bool
    segment: bool
    region: str | None

    def run(
        self,
        case: Case,
        sct: ImageSource,
        ct: ImageSource,
        mask: ImageSource | None,
        labels: Sequence[ImageSource] | None,
        registration: PathLike | FrameLinks | None = None,
        source: ImageSource | None = None,
    ) -> Evaluation:
        """Score one case. Arguments that are None are taken from the case."""
        return evaluate_case(
            sct,
            ct,
            mask=case.mask if mask is None else mask,
            links=optional_registration(registration or case.registration),
            deform_onto=_source(source, case) if self.deform else None,
            labels=(labels[0], labels[1]) if labels else None,
            segment=self.segment,
            region=self.region or (case.region if case.region in SCORED_REGIONS else None),
        )

    def for_cohort(
        self, mask: ImageSource | None, labels: Sequence[ImageSource] | None
    ) -> Callable[[Case, Path], Evaluation]:
        """Return a function that scores a case's sCT, with masks and labels from these folders."""
        masks = None if mask is None else outputs_in(mask, "mask")
        label_folders = [outputs_in(folder, "labels") for folder in labels or ()]

        def score(case: Case, sct: Path) -> Evaluation:
            if case.ct is None:
                raise InputError("It has no real CT to score against.")
            own_labels = [folder.of(case.name) for folder in label_folders]
            return self.run(case, sct, case.ct, masks.of(case.name) if masks else None, own_labels)

        return score


def _source(source: ImageSource | None, case: Case) -> Scan:
    if source is None and not case.source:
        raise InputError("--deform needs the MR or CBCT that the sCT came from. Pass --source.")
    return read_scan(case.source if source is None else source, modality=case.modality)


def _rows(result: Evaluation | CohortEvaluation) -> list[dict[str, object]]:
    if isinstance(result, Evaluation):
        return [{**result.figures(), "mask": result.mask, "notes": " ".join(result.notes)}]
    rows = [{"case": name, **_rows(evaluation)[0]} for name, evaluation in result.cases.items()]
    rows += [{"case": failure.case, "error": failure.reason} for failure in result.failures]
    if result.versus is None:
        return rows
    methods = {"first": rows, "versus": _rows(result.versus)}
    return [{"method": method, **row} for method, own in methods.items() for row in own]
