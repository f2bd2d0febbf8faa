"""`synthct challenge zip` and `synthct challenge container`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from synthct import challenge
from synthct.cli.options import Changes, Device, Output, Precision, Writing, parse_changes
from synthct.cli.output import (
    exit_status,
    show,
    show_failures,
    show_lines,
    show_superseded,
    show_table,
)

if TYPE_CHECKING:
    from synthct.workflows.challenge.case import Entry


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options(Writing):
    """The options of both challenge commands.

    Attributes:
        model: A model's folder or name, or a folder of models. Several make an ensemble.
        steps: The number of flow integration steps.
        changes: Change another prediction setting of the method, as KEY=VALUE.
        mirror: Average over the scan and its left-right mirror image, in twice the time.
    """

    model: Annotated[list[str], Parameter(consume_multiple=True)]
    steps: int | None = None
    changes: Changes = None
    mirror: bool = False
    device: Device = "auto"
    precision: Precision = "auto"


def zip(cases: Path, /, *, output: Output, options: Options) -> int:
    """Write the zip for SynthRAD's validation phase, with every case whatever its verdict.

    Args:
        cases: The validation data of one task, in the folders in which it was downloaded.
        output: The zip file to write.
    """
    return _enter(challenge.zip, locals(), options)


def container(
    inputs: Path = Path("/input"), /, *, output: Output = Path("/output"), options: Options
) -> int:
    """Predict through SynthRAD2025's container interface, and write the sCT whatever its verdict.

    Args:
        inputs: The folder that holds images/mri or images/cbct, images/body and region.json.
        output: The folder in which to write images/synthetic-ct and results.json.
    """
    return _enter(challenge.container, locals(), options)


def _enter(workflow: Callable[..., Entry], paths: dict[str, Any], options: Options) -> int:
    """Return 0 if every case was written: the platform takes anything else for a crash."""
    given = {name: getattr(options, name) for name in ("model", "mirror", "device", "precision")}
    given["settings"] = parse_changes(options.changes, steps=options.steps)
    entry = options.run(workflow, paths | given)
    show(entry, _show_entry, json=options.json)
    show_failures(entry.failures)
    return exit_status(entry.failures)


def _show_entry(entry: Entry) -> None:
    rows = ((name, case.verdict, " ".join(case.reasons)) for name, case in entry.cases.items())
    show_table(("Case", "Verdict", "Reasons"), rows)
    total = len(entry.cases) + len(entry.failures)
    show_lines(f"Wrote {entry.output}, with {len(entry.cases)} of {total} case(s).")
    show_superseded(entry.superseded)
