"""Everything that is printed: results on stdout, progress and errors on stderr."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from synthct.core.errors import CheckError
from synthct.core.progress import Progress

if TYPE_CHECKING:
    from rich.console import Console

    from synthct.workflows.batch import Failure

Result = TypeVar("Result")


def _console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    # Users' text, such as a file name with brackets, must not be read as markup.
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def show(result: Result, describe: Callable[[Result], None], *, json: bool) -> None:
    """Print a result as JSON, or let `describe` print it for a person."""
    if json:
        from synthct.core.results import to_json

        print(to_json(result))
    else:
        describe(result)
        if report := getattr(result, "report", None):
            show_lines(f"Report: {report}")


def show_lines(*lines: str) -> None:
    for line in lines:
        _console().print(line)


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. Format numbers first; None is shown as a dash."""
    from rich import box
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in columns), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*("-" if cell is None else str(cell) for cell in row))
    console = _console()
    if not console.is_terminal:
        console.width = 10_000  # A log file has no width limit, so do not wrap the cells.
    console.print(table, soft_wrap=False)


def show_error(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)


def show_failures(failures: Iterable[Failure]) -> None:
    for failure in failures:
        show_error(f"{failure.case}: {failure.reason}")


def exit_status(failures: Iterable[Failure], verdicts: Iterable[str] = ()) -> int:
    """Return the highest status among the cases that gave no result or failed their checks."""
    failed = [CheckError.exit_status for verdict in verdicts if verdict == "fail"]
    return max([0, *failed, *(failure.exit_status for failure in failures)])


def show_superseded(folder: Path | None) -> None:
    if folder:
        show_lines(f"Earlier results that have no new counterpart were moved to {folder}.")


@contextlib.contextmanager
def log_to_stderr(name: str | None) -> Iterator[None]:
    """Print the messages of a logger and its children. With None, print nothing."""
    logger, handler = logging.getLogger(name or __name__), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextlib.contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a callback that draws a bar per stage or, without a terminal, prints every 10%."""
    if not sys.stderr.isatty():
        tenths: dict[str, int] = {}

        def log(stage: str, done: float, remark: str) -> None:
            if tenths.get(stage) != int(done * 10):
                tenths[stage] = int(done * 10)
                print(f"{stage}: {done:.0%} {remark}".rstrip(), file=sys.stderr, flush=True)

        yield log
        return

    import rich.progress as bars

    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[remark]}", markup=False),
        console=_console(stderr=True),
    )
    tasks: dict[str, bars.TaskID] = {}

    def draw(stage: str, done: float, remark: str) -> None:
        if stage not in tasks:
            tasks[stage] = display.add_task(stage, total=1.0, remark=remark)
        display.update(tasks[stage], completed=done, remark=remark)

    with display:
        yield draw
