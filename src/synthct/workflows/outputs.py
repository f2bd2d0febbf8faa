"""Where a command's report goes, and when it is written. The rule is the same for all."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from synthct.core.errors import InputError
from synthct.report.changes import Record, read_record
from synthct.report.cohort import CaseRow, Cohort, Gallery, cohort_page
from synthct.report.page import Page
from synthct.storage.safe_write import remove, require_free_file, write_text
from synthct.workflows.batch import Failure

ReportChoice: TypeAlias = bool | str | os.PathLike[str]
"""True for the usual place, if the command has an output; False for no report; or a file."""

REPORT_NAME = "report.html"
_SIGNATURE = b'<meta name="generator" content="synthct '


@dataclass(frozen=True)
class Reporter:
    """One command's report. Make it before long work, as it refuses a place that is taken.

    Attributes:
        path: None if no report is wanted.
        usual: The place that goes with the output. A report there is part of that output.
        earlier: The figures of the report that this one replaces.
    """

    path: Path | None
    usual: Path | None = None
    anonymous: bool = False
    overwrite: bool = False
    earlier: Record | None = None
    gallery: Gallery = field(default_factory=Gallery)

    @classmethod
    def of(
        cls,
        choice: ReportChoice,
        output: str | os.PathLike[str] | None = None,
        *,
        inside: bool = False,
        anonymous: bool,
        overwrite: bool,
    ) -> "Reporter":
        """Choose the place: by default beside `output`, or `inside` it."""
        usual = None if output is None else _usual_place(Path(output), inside=inside)
        path = (usual if choice else None) if isinstance(choice, bool) else Path(choice)
        if path is None:
            return cls(None, usual, anonymous)
        if path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"The report {path} is an HTML file. End its name with .html.")
        is_usual = usual is not None and path.resolve() == usual.resolve()
        if output and not is_usual and path.resolve().is_relative_to(Path(output).resolve()):
            raise InputError(
                f"The report {path} would lie in {output}, which holds the result alone. "
                f"Put it elsewhere, or leave out --report to get {usual}."
            )
        ours = _is_report(path)
        require_free_file(path, overwrite=overwrite or (is_usual and ours))
        earlier = read_record(path) if ours else None
        return cls(path, usual, anonymous, overwrite or is_usual, earlier)

    def withdraw(self) -> None:
        """Remove the reports of an earlier result. Call it just before that result is replaced."""
        for path in (self.usual, self.path):
            if path and _is_report(path):
                remove(path)

    def write(self, compose: Callable[[], Page]) -> Path | None:
        """Write the page if a report is wanted, and return where."""
        if self.path:
            write_page(self.path, compose(), anonymous=self.anonymous, overwrite=self.overwrite)
        return self.path

    def add_case(self, row: CaseRow, compose: Callable[[], Page]) -> None:
        """Keep what a cohort's report needs of a case, so that its volumes can be let go."""
        if self.path:
            self.gallery.add(row, compose())

    def write_cohort(self, cohort: Cohort) -> Path | None:
        """Write the report of the cases that were added."""
        options = (cohort, self.gallery)
        return self.write(
            lambda: cohort_page(*options, earlier=self.earlier, anonymous=self.anonymous)
        )


def write_page(path: Path, page: Page, *, anonymous: bool, overwrite: bool) -> None:
    """Write a page as HTML."""
    from synthct.report.render import render  # Jinja and Pillow are slow to load.

    # A file name that is not valid text must not cost the report.
    html = render(page, anonymous=anonymous).encode(errors="backslashreplace").decode()
    write_text(path, html, overwrite=overwrite)


def failure_reasons(failures: Sequence[Failure]) -> dict[str, str]:
    """Return a batch's failures as `Cohort` takes them."""
    return {failure.case: failure.reason for failure in failures}


def _usual_place(output: Path, *, inside: bool) -> Path:
    if inside:
        return output / REPORT_NAME
    named = output.resolve() if output.name in ("", "..") else output
    return named.with_name(f"{named.name}.{REPORT_NAME}")


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _SIGNATURE in file.read(512)
