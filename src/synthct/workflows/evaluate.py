"""`synthct evaluate`: score synthetic CTs against real ones."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks
from synthct.core.paths import PathLike
from synthct.core.progress import Progress, silent
from synthct.core.safe_write import require_free_file
from synthct.core.scan import Scan
from synthct.io.case_outputs import CaseOutputs
from synthct.io.cases import case_in_folder, find_cases, is_cohort
from synthct.io.images import ImageSource, read_scan
from synthct.io.segmentation import require_totalsegmentator
from synthct.io.tables import write_csv
from synthct.metrics.evaluation import Evaluation
from synthct.metrics.geometry import SCORED_REGIONS, region_labels
from synthct.metrics.statistics import PairedDifference, Summary, paired_difference, summarise
from synthct.workflows.batch import Failure, run_batch
from synthct.workflows.evaluate_case import evaluate_case
from synthct.workflows.reports.evaluation import evaluation_cohort, evaluation_page, evaluation_row
from synthct.workflows.reports.reporter import ReportChoice, Reporter


@dataclass(frozen=True)
class CohortEvaluation:
    """One method's scores over a cohort.

    Attributes:
        case_count: All the cases listed. Each is in `cases` or in `failures`.
        summary: By the names of `Evaluation.figures`, over the cases that were scored.
        versus: The second method's scores, if one was given.
        paired: This method minus the second, over the cases that both have.
    """

    case_count: int
    cases: Mapping[str, Evaluation]
    failures: Sequence[Failure]
    summary: Mapping[str, Summary]
    notes: Sequence[str]
    versus: "CohortEvaluation | None" = None
    paired: Mapping[str, PairedDifference] | None = None
    report: Path | None = None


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
    """Score one synthetic CT, or those of a cohort.

    Args:
        sct: An image; or a folder with one per case; or a case list that names them.
        ct: An image or a patient's folder; or a folder of patients or a case list.
        mask: The voxels to score. By default the case's mask, or else the body in the real CT.
        registration: A rigid REG that links the two images' frames of reference.
        deform: Score against the CT deformed onto the source, as SynthRAD2025 does.
        source: The MR or CBCT for `deform`, if `ct` is not a patient's folder or a cohort.
        labels: Label images of the sCT and of the CT, for Dice and HD95.
        segment: Make those labels with TotalSegmentator.
        region: `AB`, `TH` or `HN` scores only SynthRAD2025's labels; by default the case's own.
        versus: A second method's sCTs for the cohort, to compare with case by case.
        csv: Where to write a row per case.
        report: An HTML file to write.
        anonymous: Leave patients, case names and files out of the report.

    For a cohort, `mask` and `labels` are folders with an image per case.
    """
    if csv is not None:
        require_free_file(Path(csv), overwrite=overwrite)
    reporter = Reporter.of(report, anonymous=anonymous, overwrite=overwrite)
    if region:
        region_labels(region)
    if segment and not labels:
        require_totalsegmentator()
    if source is not None and not deform:
        raise InputError("--source is only used to deform the CT. Add --deform, or leave it out.")

    scoring = _Scoring(deform, segment, region)
    result: Evaluation | CohortEvaluation
    if isinstance(ct, str | os.PathLike) and is_cohort(Path(ct)):
        if source is not None or registration is not None:
            raise InputError("A cohort's sources and registrations belong in its folders or list.")
        methods = [sct] if versus is None else [sct, versus]
        result = _evaluate_cohort(methods, Path(ct), mask, labels, scoring, reporter, progress)
        subject = {"sCTs": sct, "CTs": ct, "Masks": mask, "Second method": versus}
        written = reporter.write_cohort(evaluation_cohort(result, subject, scoring))
    elif versus is not None:
        raise InputError("--versus compares two methods over a cohort. Pass a cohort as the CT.")
    else:
        case = _patient(ct, deform=deform)
        result = scoring.run(case, sct, case.ct or ct, mask, labels, registration, source)
        written = reporter.write(partial(evaluation_page, result))
    if csv is not None:
        write_csv(Path(csv), _rows(result), overwrite=overwrite)
    return replace(result, report=written)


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
        """Score one case, taking from its listing whatever is not given."""
        return evaluate_case(
            sct,
            ct,
            mask=case.mask if mask is None else mask,
            links=_links(registration or case.registration),
            deform_onto=_source(source, case) if self.deform else None,
            labels=(labels[0], labels[1]) if labels else None,
            segment=self.segment,
            region=self.region or (case.region if case.region in SCORED_REGIONS else None),
        )


def _evaluate_cohort(
    methods: Sequence[ImageSource],
    cohort: Path,
    mask: ImageSource | None,
    labels: Sequence[ImageSource] | None,
    scoring: _Scoring,
    reporter: Reporter,
    progress: Progress,
) -> CohortEvaluation:
    # Unless the CT is deformed the source is not read, and a case may have both kinds.
    cases = find_cases(cohort, modality=None if scoring.deform else "MR")
    masks = None if mask is None else _outputs(mask, "mask")
    label_folders = [_outputs(folder, "labels") for folder in labels or ()]

    def score(case: Case, sct: Path, *, shown: bool) -> Evaluation:
        if case.ct is None:
            raise InputError("It has no real CT to score against.")
        own_labels = [folder.of(case.name) for folder in label_folders]
        own_mask = masks.of(case.name) if masks else None
        found = scoring.run(case, sct, case.ct, own_mask, own_labels)
        if shown:
            reporter.add_case(evaluation_row(case.name, found), partial(evaluation_page, found))
        return found.without_images()

    finders = [_sct_finder(scts, cohort, cases) for scts in methods]
    first, *others = (
        _score_method(cases, *finder, partial(score, shown=finder is finders[0]), progress)
        for finder in finders
    )
    return replace(first, versus=others[0], paired=_paired(first, others[0])) if others else first


def _patient(ct: ImageSource, *, deform: bool) -> Case:
    """Return what lies beside the CT if it is given as a patient's folder."""
    if isinstance(ct, str | os.PathLike) and Path(ct).is_dir():
        case = case_in_folder(Path(ct), modality=None if deform else "MR")
        if case.ct and case.problem:
            raise InputError(case.problem)
        if case.ct:
            return case
    return Case("")


def _links(registration: PathLike | FrameLinks | None) -> FrameLinks | None:
    if registration is None:
        return None

    from synthct.io.rt.registration import read_registration

    return read_registration(registration)


def _source(source: ImageSource | None, case: Case) -> Scan:
    if source is None and not case.source:
        raise InputError("--deform needs the MR or CBCT that the sCT came from. Pass --source.")
    return read_scan(case.source if source is None else source, modality=case.modality)


def _outputs(folder: ImageSource, role: str) -> CaseOutputs:
    if not (isinstance(folder, str | os.PathLike) and Path(folder).is_dir()):
        raise InputError(f"For a cohort, the {role} must be a folder with an image per case.")
    return CaseOutputs(Path(folder), role=role)


def _sct_finder(
    scts: ImageSource, cohort: Path, cases: Sequence[Case]
) -> tuple[Callable[[str], Path], list[str]]:
    """Return what gives a case's sCT, and notes on sCTs that belong to no case."""
    if isinstance(scts, str | os.PathLike) and (
        Path(scts).resolve() == cohort.resolve() or (Path(scts).is_file() and is_cohort(Path(scts)))
    ):
        listed = {case.name: case.sct for case in find_cases(Path(scts))}

        def find(name: str) -> Path:
            if path := listed.get(name):
                return path
            raise InputError(f"{scts} has no sct for it.")

        return find, []
    outputs = _outputs(scts, "sCT")
    spare = outputs.unclaimed([case.name for case in cases])
    return outputs.of, [f"{path} belongs to no case, and is not scored." for path in spare]


def _score_method(
    cases: Sequence[Case],
    find_sct: Callable[[str], Path],
    notes: Sequence[str],
    score: Callable[[Case, Path], Evaluation],
    progress: Progress,
) -> CohortEvaluation:
    scored, failures = run_batch(
        cases, lambda case: score(case, find_sct(case.name)), stage="Scoring", progress=progress
    )
    figures = [evaluation.figures() for evaluation in scored.values()]
    summary = {name: summarise(f[name] for f in figures) for name in next(iter(figures), {})}
    return CohortEvaluation(len(cases), scored, failures, summary, notes)


def _paired(first: CohortEvaluation, second: CohortEvaluation) -> dict[str, PairedDifference]:
    both = [
        (evaluation.figures(), second.cases[name].figures())
        for name, evaluation in first.cases.items()
        if name in second.cases
    ]
    return {name: paired_difference((a[name], b[name]) for a, b in both) for name in first.summary}


def _rows(result: Evaluation | CohortEvaluation) -> list[dict[str, object]]:
    if isinstance(result, Evaluation):
        return [{**result.figures(), "mask": result.mask, "notes": " ".join(result.notes)}]
    rows = [{"case": name, **_rows(evaluation)[0]} for name, evaluation in result.cases.items()]
    rows += [{"case": failure.case, "error": failure.reason} for failure in result.failures]
    if result.versus is None:
        return rows
    methods = {"first": rows, "versus": _rows(result.versus)}
    return [{"method": method, **row} for method, own in methods.items() for row in own]
