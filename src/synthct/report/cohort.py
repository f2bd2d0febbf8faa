"""The report of a cohort. It lists the worst cases first, and includes every failure."""

import bisect
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from synthct.core.provenance import Provenance
from synthct.core.verdict import Check, Verdict, overall, reasons
from synthct.core.version import __version__
from synthct.metrics.statistics import Summary, summarise
from synthct.report.blocks import (
    Badge,
    Banner,
    Checks,
    Facts,
    Notes,
    Picture,
    Section,
    Table,
    number,
    summary_table,
)
from synthct.report.changes import Record, Values, changes
from synthct.report.page import Page, timestamp
from synthct.report.redaction import Redactor
from synthct.report.views import Views

Figures: TypeAlias = Mapping[tuple[str, str], float]
"""Values by heading and format."""

_MAX_VIEWERS = 3
_SEEN_IN_TRAINING = {True: Badge("review", "yes"), False: "no", None: "unknown"}


@dataclass(frozen=True)
class CaseRow:
    """One case that has a result.

    Attributes:
        severity: Sorts cases that have the same verdict. Higher is worse.
        provenance: The provenance of the case's sCT, if synthct made it.
        labels: Extra text columns. They must not identify a patient.
        details: Extra metrics, which are summarised, and shown under the case's picture.
    """

    name: str
    figures: Figures = field(default_factory=dict)
    severity: float = 0.0
    checks: Sequence[Check] = ()
    notes: Sequence[str] = ()
    provenance: Provenance | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    details: Figures = field(default_factory=dict)

    @property
    def verdict(self) -> Verdict | None:
        return overall(self.checks) if self.checks else None

    @property
    def trained_on(self) -> bool | None:
        return self.provenance.trained_on if self.provenance else None

    @property
    def rank(self) -> tuple[int, float, str]:
        """A sort key that puts the worst first. A NaN metric counts as the worst."""
        severity = math.inf if math.isnan(self.severity) else self.severity
        return ("fail", "review", "pass", None).index(self.verdict), -severity, self.name


@dataclass
class Gallery:
    """The row and picture of each case. To bound memory, only the worst few keep their voxels."""

    rows: list[CaseRow] = field(default_factory=list)
    pictures: dict[str, Picture] = field(default_factory=dict)
    viewers: dict[str, Views] = field(default_factory=dict)
    private: list[str] = field(default_factory=list)

    def add(self, row: CaseRow, own: Page) -> None:
        """Add a case, given its row and its own report page."""
        from synthct.report.pictures import still  # Pillow is slow to load.

        self.pictures[row.name] = still(own.views[0])
        self.private += [row.name, *own.identifying]
        bisect.insort(self.rows, row, key=lambda case: case.rank)
        candidates = {**self.viewers, row.name: own.views[0]}
        self.viewers = {case.name: candidates[case.name] for case in self.rows[:_MAX_VIEWERS]}


@dataclass(frozen=True)
class Cohort:
    """The parts of a cohort's report other than the rows of its cases.

    Attributes:
        failures: The reason for each case that has no result, by case name.
        findings: Sections to show under the table of cases.
        has_scts: Whether to report which cases the model was trained on.
    """

    title: str
    banner: Banner
    subject: Mapping[str, object]
    failures: Mapping[str, str]
    settings: Facts
    findings: Sequence[Section] = ()
    has_scts: bool = True


def cohort_page(
    cohort: Cohort, gallery: Gallery, *, earlier: Record | None, anonymous: bool
) -> Page:
    """Return the commissioning record of a cohort."""
    rows = gallery.rows
    listed = [*cohort.failures, *(row.name for row in rows)]
    names = {name: f"Case {n}" if anonymous else name for n, name in enumerate(listed, 1)}
    counts = _counts(cohort, rows)
    settings = {
        **cohort.settings.values,
        **_provenance_settings(rows),
        "Report by synthct": __version__,
    }
    private = [*gallery.private, *cohort.failures, *((earlier and earlier.cases) or ())]
    if anonymous:  # The record holds the settings too, and an alias or an arc may name a patient.
        redact = Redactor(private)
        settings = {redact(name): redact(value) for name, value in settings.items()}
    statistics = summary_table(_summaries(rows))
    record = _record(cohort, rows, counts, settings, anonymous=anonymous)
    sections = [
        Section("Summary", [Facts.of(counts), statistics if statistics.rows else None]),
        Section("Cases, worst first", [_case_table(cohort, rows, names, anonymous=anonymous)]),
        *cohort.findings,
        *([changes(earlier, record)] if earlier and earlier.title == cohort.title else []),
        Section("Settings", [Facts(settings)]),
    ]
    for row in rows:
        picture = gallery.viewers.get(row.name) or gallery.pictures[row.name]
        details = {name: format(value, form) for (name, form), value in row.details.items()}
        blocks = [picture, details and Facts(details), row.checks and Checks(row.checks)]
        sections.append(Section(names[row.name], [*blocks, Notes(row.notes)]))
    banner = replace(cohort.banner, reasons=[*cohort.banner.reasons, *_warnings(cohort, rows)])
    return Page(cohort.title, banner, cohort.subject, sections, private, vars(record))


def verdicts_banner(rows: Sequence[CaseRow], *, failures: int) -> Banner:
    """Return the worst verdict among the cases, with how many have each."""
    counts = Counter(row.verdict for row in rows)
    status: Verdict = "review" if counts["review"] or failures else "pass"
    headline = f"{counts['pass']} pass, {counts['review']} to review, {counts['fail']} fail"
    return Banner("fail" if counts["fail"] else status, headline)


def _warnings(cohort: Cohort, rows: Sequence[CaseRow]) -> list[str]:
    of_all = f"of {len(rows) + len(cohort.failures)} cases"
    warnings = []
    if failed := len(cohort.failures):
        warnings.append(f"{failed} {of_all} have no result: a file is missing, or was refused.")
    if seen := sum(bool(row.trained_on) for row in rows):
        warnings.append(f"{seen} {of_all} were seen by the model in training, and flatter it.")
    return warnings


def _counts(cohort: Cohort, rows: Sequence[CaseRow]) -> dict[str, int]:
    counts = {
        "Cases listed": len(rows) + len(cohort.failures),
        "With a result": len(rows),
        "Missing or refused": len(cohort.failures),
    }
    if any(row.verdict for row in rows):
        for verdict in ("pass", "review", "fail"):
            counts[f"Verdict {verdict}"] = sum(row.verdict == verdict for row in rows)
    if cohort.has_scts:
        counts["Seen in training"] = sum(bool(row.trained_on) for row in rows)
        counts["Not known if seen in training"] = sum(row.trained_on is None for row in rows)
    return counts


def _provenance_settings(rows: Sequence[CaseRow]) -> dict[str, str]:
    """Return each method, model and setting that made any of the sCTs."""
    found: dict[str, set[str]] = {}
    for row in rows:
        for key, value in Facts.of(row.provenance).values.items() if row.provenance else ():
            if key not in ("verdict", "trained_on"):
                found.setdefault(f"sCT {key}", set()).add(value)
    return {key: "; ".join(sorted(values)) for key, values in found.items()}


def _summaries(rows: Sequence[CaseRow]) -> dict[tuple[str, str], Summary]:
    cases = [{**row.figures, **row.details} for row in rows]
    keys = dict.fromkeys(key for figures in cases for key in figures)
    return {key: summarise(figures.get(key, math.nan) for figures in cases) for key in keys}


def _case_table(
    cohort: Cohort, rows: Sequence[CaseRow], names: Mapping[str, str], *, anonymous: bool
) -> Table:
    lines: list[dict[str, object]] = [
        {"Case": names[name], "Result": Badge("fail", "none")} for name in cohort.failures
    ]
    for row in rows:
        line: dict[str, object] = {"Case": names[row.name]}
        line["Result"] = Badge(row.verdict) if row.verdict else "scored"
        if cohort.has_scts:
            line["Seen in training"] = _SEEN_IN_TRAINING[row.trained_on]
        line |= row.labels
        line |= {heading: number(value, form) for (heading, form), value in row.figures.items()}
        lines.append(line)
    columns = [*dict.fromkeys(key for line in lines for key in line)]
    why = ["" if anonymous else reason for reason in cohort.failures.values()]
    why += [" ".join(reasons(row.checks)) for row in rows]
    return Table(columns, [[line.get(name) for name in columns] for line in lines], remarks=why)


def _record(
    cohort: Cohort,
    rows: Sequence[CaseRow],
    counts: Mapping[str, int],
    settings: Mapping[str, str],
    *,
    anonymous: bool,
) -> Record:
    means = {(f"{name}, mean", form): s.mean for (name, form), s in _summaries(rows).items()}
    cases: dict[str, Values] = {name: {"Result": "none"} for name in cohort.failures}
    for row in rows:
        cases[row.name] = {"Result": row.verdict or "scored", **row.labels, **_rounded(row.figures)}
    summary = {"Verdict": cohort.banner.headline, **counts, **_rounded(means)}
    return Record(cohort.title, timestamp(), settings, summary, None if anonymous else cases)


def _rounded(figures: Figures) -> Values:
    return {
        heading: float(format(value, form)) if math.isfinite(value) else None
        for (heading, form), value in figures.items()
    }
