"""Score one method's synthetic CTs over a cohort, and compare them with a second's."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.progress import Progress
from synthct.io.cases import find_cases, is_cohort
from synthct.io.images import ImageSource
from synthct.metrics.evaluation import Evaluation
from synthct.metrics.statistics import PairedDifference, paired_difference, summarise
from synthct.workflows.batch import require_some_result, run_batch
from synthct.workflows.evaluate.report import evaluation_page, evaluation_row
from synthct.workflows.evaluate.results import CohortEvaluation
from synthct.workflows.inputs import outputs_in
from synthct.workflows.outputs import Outputs


def evaluate_cohort(
    methods: Sequence[ImageSource],
    cohort: Path,
    cases: Sequence[Case],
    score: Callable[[Case, Path], Evaluation],
    *,
    outputs: Outputs,
    progress: Progress,
) -> CohortEvaluation:
    """Score the sCTs of one or two methods. The report shows the cases of the first."""

    def job(case: Case, *, find_sct: Callable[[str], Path], in_report: bool) -> Evaluation:
        found = score(case, find_sct(case.name))
        if in_report:
            outputs.add_case(evaluation_row(case.name, found), partial(evaluation_page, found))
        return replace(found, images=None)

    results: list[CohortEvaluation] = []
    for find_sct, notes in [_sct_finder(scts, cohort, cases) for scts in methods]:
        own_job = partial(job, find_sct=find_sct, in_report=not results)
        scored, failures = run_batch(cases, own_job, stage="Scoring", progress=progress)
        require_some_result(scored, failures, cohort=cohort)
        figures = [evaluation.figures() for evaluation in scored.values()]
        summary = {name: summarise(f[name] for f in figures) for name in figures[0]}
        results.append(CohortEvaluation(len(cases), scored, failures, summary, notes))
    first, *others = results
    return replace(first, versus=others[0], paired=_paired(first, others[0])) if others else first


def _sct_finder(
    scts: ImageSource, cohort: Path, cases: Sequence[Case]
) -> tuple[Callable[[str], Path], list[str]]:
    """Return a function from a case name to its sCT, and notes on sCTs that match no case."""
    if isinstance(scts, str | os.PathLike) and (
        Path(scts).resolve() == cohort.resolve() or (Path(scts).is_file() and is_cohort(Path(scts)))
    ):
        listed = {case.name: case.sct for case in find_cases(Path(scts))}

        def find(name: str) -> Path:
            if path := listed.get(name):
                return path
            raise InputError(f"{scts} has no sct for it.")

        return find, []
    folder = outputs_in(scts, "sCT")
    unmatched = folder.unclaimed([case.name for case in cases])
    return folder.of, [f"{path} belongs to no case, and is not scored." for path in unmatched]


def _paired(first: CohortEvaluation, second: CohortEvaluation) -> dict[str, PairedDifference]:
    both = [
        (evaluation.figures(), second.cases[name].figures())
        for name, evaluation in first.cases.items()
        if name in second.cases
    ]
    return {name: paired_difference((a[name], b[name]) for a, b in both) for name in first.summary}
