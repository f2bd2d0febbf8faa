"""Write the outputs of one run. None appears under its final name until all are complete."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

from synthct.core.errors import InputError, OutputError
from synthct.io.tables import write_csv
from synthct.report.changes import Record, read_record
from synthct.report.cohort import CaseRow, Cohort, Gallery, cohort_page
from synthct.report.files import REPORT_NAME, is_report, report_beside, write_page
from synthct.report.page import Page
from synthct.storage import ownership, paths
from synthct.storage.paths import PathLike
from synthct.storage.staging import Stage, delete, put_in_place, writing

ReportChoice: TypeAlias = bool | PathLike
"""True for the usual place, if the command has an output; False for no report; or a file."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Place:
    """A file or folder that a run will write, and what it may replace there.

    Attributes:
        holds: For a folder, glob patterns for the files that it may contain. None for a file.
        recognise: A function that says whether synthct wrote a file of which there is no record.
            By default the name decides, since a table or a converted image is not marked.
        always_replace: Whether an earlier result is replaced even without `--overwrite`.
        recorded: False if the file's content proves its origin, so that it needs no record.
    """

    path: Path
    holds: Sequence[str] | None = None
    recognise: Callable[[Path], bool] | None = None
    always_replace: bool = False
    recorded: bool = True

    def is_proven(self) -> bool:
        """Say whether a record or the content, not just the name, shows that synthct wrote this."""
        has_proof = self.recognise or ownership.read_record(_resolved(self.path))
        return bool(has_proof) and not self.obstacle()

    def obstacle(self) -> InputError | None:
        """Return the error that forbids replacing the files here, or None if synthct wrote them."""
        record = ownership.read_record(_resolved(self.path)) if self.recorded else None
        for name, file in ownership.files_of(self.path):
            paths.require_unprotected(file)  # Windows marks a folder as read-only on its files.
            if self.holds is not None and not paths.matches(name, self.holds):
                return paths.foreign_file_error(self.path, name)
            if record is None:
                is_empty = not (name or file.stat().st_size)
                is_ours = is_empty or not self.recognise or self.recognise(file)
            else:
                is_ours = ownership.checksum(name, file) in record
            if not is_ours:
                return InputError(
                    f"{file} already exists, and synthct did not write it, or it has been changed "
                    "since. Move or delete it, or choose another name."
                )
        return None


class Outputs:
    """Claim each place before the slow work, and write to it inside a `with` block.

    When the block ends, all staged files are moved into place together. If it raises, none is.

    Attributes:
        report: The path of the run's report, or None if it has none.
        superseded: The folder for earlier files that are set aside, or None if there are none.
        gallery: The rows and pictures of the cases, for a cohort's report.
    """

    def __init__(self, *, overwrite: bool, inputs: Iterable[object] = ()) -> None:
        self.overwrite, self.anonymous, self.gallery = overwrite, False, Gallery()
        self.report: Path | None = None
        self._earlier_report: Record | None = None
        self._inputs: list[Path] = []
        self._places: dict[Path, Place] = {}
        self._stages: dict[Path, Stage] = {}
        self._removed: list[Path] = []
        self._set_aside: list[Path] = []
        self.superseded: Path | None = None
        self._locks = contextlib.ExitStack()
        self.protect(inputs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._locks:
            if kind is None:
                self._commit()

    def protect(self, inputs: Iterable[object]) -> None:
        """Keep outputs from replacing these inputs. Images in memory are skipped."""
        given = (Path(item) for item in inputs if isinstance(item, str | os.PathLike))
        self._inputs += (path.resolve() for path in given if os.access(path, os.F_OK))

    def require_no_input_in(self, path: Path) -> None:
        """Refuse a place that is an input or holds one."""
        resolved = path.resolve()
        if given := next((own for own in self._inputs if own.is_relative_to(resolved)), None):
            raise _replaces_input_error(path, given)

    def claim(self, *places: Place) -> None:
        """Reserve places, or refuse them. Paths inside a claimed folder need no claim."""
        for place in places:
            self.require_no_input_in(place.path)
            resolved = _resolved(place.path)
            in_input = resolved.is_file() and not set(resolved.parents).isdisjoint(self._inputs)
            if in_input and not place.is_proven():  # It may be a slice of a series.
                raise _replaces_input_error(place.path, resolved)
            for other in self._places:
                if resolved.is_relative_to(other) or other.is_relative_to(resolved):
                    raise InputError(
                        f"{place.path} and {self._places[other].path} are two outputs that "
                        "overlap. Give each its own place."
                    )
            self._require_replaceable(place)
            self._places[resolved] = place

    def claim_report(
        self,
        choice: ReportChoice,
        output: PathLike | None = None,
        *,
        inside: bool = False,
        anonymous: bool,
    ) -> None:
        """Choose the report's place: by default beside `output`, or `inside` it."""
        usual = None
        if output is not None:
            usual = Path(output) / REPORT_NAME if inside else report_beside(Path(output))
        path = (usual if choice else None) if isinstance(choice, bool) else Path(choice)
        self.report, self.anonymous = path, anonymous
        is_usual = bool(path and usual and path.resolve() == usual.resolve())
        if path and path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"The report {path} is an HTML file. End its name with .html.")
        is_in_output = path and output and path.resolve().is_relative_to(Path(output).resolve())
        if is_in_output and not is_usual:
            raise InputError(
                f"The report {path} would lie in {output}, which holds the result alone. "
                f"Put it elsewhere, or leave out --report to get {usual}."
            )
        if path and path.is_file():
            self._earlier_report = read_record(path)
        if path and not (is_usual and self._owner(path)):
            self.claim(Place(path, None, is_report, always_replace=is_usual, recorded=False))
        # An earlier result's report must not stay beside a new result.
        if usual and not self._owner(usual) and is_report(usual):
            self.claim(Place(usual, None, is_report, always_replace=True, recorded=False))
            self.remove(usual)

    @contextlib.contextmanager
    def staged(self, path: Path) -> Iterator[Path]:
        """Yield the hidden path to write for a claimed place, or for a path within one."""
        partial = self._partial(path)
        try:
            with writing(partial):
                partial.parent.mkdir(parents=True, exist_ok=True)
                yield partial
        except OutputError as error:  # The message names the final place, not the hidden one.
            if not error.path.is_relative_to(partial):
                raise
            final = _resolved(path) / error.path.relative_to(partial)
            raise OutputError(final, error.cause) from error

    def remove(self, path: Path) -> None:
        """Remove the earlier result at a claimed place, even if nothing is written there."""
        self._removed.append(_resolved(path))

    def set_aside(self, unwritten: Iterable[Path], *, beside: Path) -> Path | None:
        """Move away earlier files that this run failed to replace, so that they do not look new.

        Return the folder that they will be moved to, or None if there are none.
        """
        earlier = []
        for path in unwritten:
            if self._owner(path) in self._stages:
                delete(self._partial(path))
            if path.exists():
                earlier.append(_resolved(path))
        if earlier and not self.superseded:
            named = beside.resolve() if beside.name in ("", "..") else beside
            self.superseded = paths.unused_path(named.parent, named.name, paths.SUPERSEDED_SUFFIX)
        self._set_aside += earlier
        return self.superseded if earlier else None

    def write_text(self, path: Path, text: str) -> None:
        with self.staged(path) as partial:
            partial.write_text(text, encoding="utf-8", newline="")

    def write_csv(self, path: Path, rows: Iterable[Mapping[str, object]]) -> None:
        with self.staged(path) as partial:
            write_csv(partial, rows)

    def write_report(self, compose: Callable[[], Page], path: Path | None = None) -> None:
        """Write a page to the run's report, or to a case's own, unless no report is wanted."""
        if self.report:
            page = compose()
            with self.staged(path or self.report) as partial:
                write_page(partial, page, anonymous=self.anonymous)

    def add_case(self, row: CaseRow, compose: Callable[[], Page]) -> None:
        """Keep what a cohort's report needs of a case, so that its images can be freed."""
        if self.report:
            self.gallery.add(row, compose())

    def write_cohort_report(self, cohort: Cohort) -> None:
        """Write the report of the cases that were added."""
        earlier, anonymous = self._earlier_report, self.anonymous
        self.write_report(
            lambda: cohort_page(cohort, self.gallery, earlier=earlier, anonymous=anonymous)
        )

    def is_claimed(self, path: Path) -> bool:
        return self._owner(path) is not None

    def _owner(self, path: Path) -> Path | None:
        resolved = _resolved(path)
        return next((own for own in (resolved, *resolved.parents) if own in self._places), None)

    def _partial(self, path: Path) -> Path:
        owner = self._owner(path)
        assert owner, "Claim a place before writing to it."
        new = self._stage(owner).new
        if self._places[owner].holds is not None:
            with writing(owner):
                new.mkdir(exist_ok=True)
        return new / _resolved(path).relative_to(owner)

    def _stage(self, owner: Path) -> Stage:
        if owner not in self._stages:
            self._stages[owner] = self._locks.enter_context(Stage(owner).claimed())
        return self._stages[owner]

    def _require_replaceable(self, place: Place) -> None:
        path = place.path
        paths.require_writable(path, is_folder=place.holds is not None)
        is_taken = next(ownership.files_of(path), None) is not None
        may_replace = self.overwrite or place.always_replace
        if path.is_file() and not may_replace:
            raise InputError(f"{path} already exists. Choose another name, or pass --overwrite.")
        if is_taken and (obstacle := place.obstacle()):
            raise obstacle
        if is_taken and not may_replace:
            raise InputError(f"{path} holds a result. Choose another folder, or pass --overwrite.")
        if path.is_dir() and (path.samefile(Path.cwd()) or os.path.ismount(path)):
            raise InputError(
                f"{path} is the current folder or a drive, and cannot be replaced in one step. "
                f"Name a new folder in it, such as {path / 'result'}."
            )

    def _commit(self) -> None:
        written = [stage for stage in self._stages.values() if stage.new.exists()]
        removed = [self._stage(path) for path in self._removed if path.exists()]
        for path in self._set_aside:
            self._stage(self._owner(path) or path)
        for owner in self._stages:  # Somebody may have saved a file there in the meantime.
            self._require_replaceable(self._places[owner])
        for stage in written:
            if self._places[stage.path].recorded:
                ownership.write_record(stage.path, staged=stage.new)
        for path in self._set_aside:
            assert self.superseded
            with writing(self.superseded):
                self.superseded.mkdir(exist_ok=True)
                path.replace(paths.unused_path(self.superseded, path.name))
        put_in_place(list(dict.fromkeys(written + removed)))
        logger.info("Wrote %d outputs, and set aside %d.", len(written), len(self._set_aside))


def _replaces_input_error(path: Path, given: Path) -> InputError:
    return InputError(
        f"Writing {path} could replace the input itself, {given}. Choose another name."
    )


def _resolved(path: Path) -> Path:
    """Resolve a path, but not a link to a file: that link is replaced, not followed."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name
