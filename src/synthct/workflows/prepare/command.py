"""`synthct prepare`: pair, check, register, mask and store training cases."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from synthct.core.case import Case
from synthct.core.errors import InputError
from synthct.core.parallel import thread_count
from synthct.core.progress import Progress, silent
from synthct.core.recipe import Preparation, Recipe
from synthct.core.verdict import Verdict, overall, reasons
from synthct.io.cases import find_cases
from synthct.learning.recipe_book import DEFAULT_RECIPE, load_recipe
from synthct.storage.paths import PathLike, require_apart_from_cohort
from synthct.storage.safe_write import remove, require_free_folder, together, writing
from synthct.synthesis.prepared import (
    MANIFEST_NAME,
    PAIRS_FOLDER,
    Manifest,
    PreparedCase,
    PreparedData,
    Split,
)
from synthct.synthesis.splitting import patient_numbers, split_cases
from synthct.workflows.batch import Failure, naming_failures, require_some_result, run_batch
from synthct.workflows.outputs import REPORT_NAME, ReportChoice, Reporter
from synthct.workflows.prepare.case import StoredCase, store_case
from synthct.workflows.prepare.export import (
    CASE_LISTS,
    EXPORT_FOLDER,
    export_references,
    require_free_export,
)
from synthct.workflows.prepare.history import (
    continued_cases,
    continued_test_set,
    earlier_splits,
    with_test_marks,
)
from synthct.workflows.train.report import pair_page, pair_row, preparation_cohort

_MOST_CASES_AT_ONCE = 8
_LOCK_NAME = ".lock"
_UNFINISHED = (PAIRS_FOLDER, _LOCK_NAME)
_FINISHED = (*_UNFINISHED, MANIFEST_NAME, EXPORT_FOLDER, *CASE_LISTS, REPORT_NAME)


@dataclass(frozen=True)
class CaseOutcome:
    """What became of one pair, and why."""

    split: Split
    verdict: Verdict
    reasons: Sequence[str]

    @classmethod
    def of(cls, case: PreparedCase) -> CaseOutcome:
        return cls(case.split, overall(case.checks), reasons(case.checks))


@dataclass(frozen=True)
class Prepared:
    """What `prepare` stored.

    Attributes:
        reused: How many pairs an earlier run had made.
        failures: The cases that gave no pair.
    """

    output: Path
    preparation: Preparation
    counts: Mapping[Split, int]
    cases: Mapping[str, CaseOutcome]
    reused: int
    failures: Sequence[Failure]
    report: Path | None


def prepare(
    cases: PathLike,
    output: PathLike,
    *,
    recipe: PathLike | Recipe = DEFAULT_RECIPE,
    changes: Mapping[str, Any] | None = None,
    test: int | None = None,
    export: bool = False,
    report: ReportChoice = True,
    anonymous: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Prepared:
    """Register each CT onto its MR or CBCT, and split the patients. A second run reuses the work.

    Args:
        cases: A folder with one folder per patient, or a CSV.
        output: The folder for `train`. Patients who are in it already keep their split.
        recipe: Its `[preparation]` is used.
        changes: To the recipe, by dotted key, such as `preparation.bias_correction`.
        test: How many patients nothing may learn from. By default those before, or none.
        export: Also write each registered CT in its source's frame and format. An earlier
            export is always brought up to date.
        overwrite: Allow other settings or another test set than before, and split the other
            patients afresh.
        report: An HTML file to write, in place of the one in `output`; False for none.
        anonymous: Leave patients, case names and files out of the report.
    """
    preparation = load_recipe(recipe, changes=changes).preparation
    if export and preparation.simulated_cbcts:
        raise InputError("A simulated CBCT's reference is the CT itself. Leave out --export.")
    if test is not None and test < 0:
        raise InputError(f"--test is a number of patients, not {test}.")
    listed = find_cases(Path(cases))
    prepared = PreparedData(Path(output))
    require_apart_from_cohort(prepared.folder, Path(cases), listed)
    ours = _FINISHED if prepared.exists() else _UNFINISHED
    require_free_folder(prepared.folder, overwrite=True, ours=ours)
    require_free_export(prepared)
    reporter = Reporter.of(report, output, inside=True, anonymous=anonymous, overwrite=overwrite)
    with writing(prepared.folder):
        prepared.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(prepared.folder / _LOCK_NAME).acquire()
    with lock:
        if overwrite:
            earlier = continued_test_set(prepared, test, listed)
        else:
            earlier = continued_cases(prepared, preparation, test, listed)
        stored, failures = run_batch(
            listed,
            lambda c: store_case(c, preparation, prepared),
            stage="Preparing",
            at_once=_cases_at_once(preparation),
            progress=progress,
        )
        require_some_result(stored, failures, cohort=cases)
        paired = _with_patients([case for case in listed if case.name in stored], stored)
        with naming_failures(failures):
            split = split_cases(
                paired,
                preparation,
                test_patients=0 if earlier else test or 0,
                earlier=earlier_splits(earlier, paired),
            )
        manifest = Manifest(preparation=preparation, cases=tuple(with_test_marks(earlier, split)))
        result = Prepared(
            output=prepared.folder,
            preparation=preparation,
            counts=Counter(case.split for case in split),
            cases={case.name: CaseOutcome.of(case) for case in split},
            reused=sum(case.reused for case in stored.values()),
            failures=failures,
            report=reporter.path,
        )
        with together():
            prepared.write_manifest(manifest)
            reporter.withdraw()
            for name in (EXPORT_FOLDER, *CASE_LISTS):
                remove(prepared.folder / name)
            exported = export or (prepared.folder / EXPORT_FOLDER).exists()
            if exported and not preparation.simulated_cbcts:
                export_references(prepared, split, {case.name: case for case in listed}, progress)
            for case in split:
                reporter.add_case(pair_row(case), partial(pair_page, case, prepared))
            reporter.write_cohort(preparation_cohort(result, reporter.gallery.rows, Path(cases)))
        if overwrite:
            prepared.keep_only(manifest.cases)
    return result


def _cases_at_once(preparation: Preparation) -> int:
    """One case keeps about two cores busy. elastix uses them all, and is not thread-safe."""
    if preparation.registration == "synthrad":
        return 1
    return min(max(thread_count() // 2, 1), _MOST_CASES_AT_ONCE)


def _with_patients(cases: Sequence[Case], stored: Mapping[str, StoredCase]) -> list[PreparedCase]:
    """Cases are of one patient if they are listed so, or share a scan or a DICOM patient ID."""
    pairs = [(case, *pair) for case in cases for pair in stored[case.name].pairs.items()]
    ids = {case.name: stored[case.name].patient_id for case in cases}
    # An anonymiser may have given everyone the same ID.
    telling = len(set(ids.values())) > 1
    labels: list[Sequence[Hashable]] = [
        [("listed", case.patient or case.name), facts.fingerprint, facts.ct_fingerprint]
        + ([("id", ids[case.name])] if telling and ids[case.name] else [])
        for case, _, facts in pairs
    ]
    return [
        PreparedCase(**dict(facts), name=name, patient=patient, region=case.region)
        for (case, name, facts), patient in zip(pairs, patient_numbers(labels), strict=True)
    ]
