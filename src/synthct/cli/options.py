"""Options that several commands share."""

import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from cyclopts import Parameter

from synthct.cli.output import log_to_stderr, progress_bars
from synthct.core.errors import InputError

Result = TypeVar("Result")

Output = Annotated[Path, Parameter(alias="-o")]
OptionalOutput = Annotated[Path | None, Parameter(alias="-o")]
Changes = Annotated[list[str] | None, Parameter(name="--set", json_list=False)]
Device = Annotated[
    Literal["auto", "cpu", "cuda", "mps"], Parameter(help="The device on which networks run.")
]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16"],
    Parameter(help="The networks' floating-point type. auto is bfloat16 if the hardware has it."),
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Printing:
    """The options of every command."""

    json: Annotated[bool, Parameter(help="Print only the result, as JSON.")] = False
    verbose: Annotated[bool, Parameter(help="Log each step. No patient or file is named.")] = False


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Writing(Printing):
    """The options of every command that writes."""

    overwrite: Annotated[bool, Parameter(help="Replace an earlier result of synthct.")] = False

    def run(self, workflow: Callable[..., Result], arguments: dict[str, Any]) -> Result:
        """Call a command's Python function with these options and the command's own arguments."""
        keywords = {name: value for name, value in arguments.items() if value is not self}
        with log_to_stderr("synthct" if self.verbose else None), progress_bars() as progress:
            return workflow(**keywords, **self._keywords(), progress=progress)

    def _keywords(self) -> dict[str, object]:
        return {"overwrite": self.overwrite}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Reporting(Writing):
    """The options of every command that has a report.

    Attributes:
        report: Write the HTML report to this file. By default it is written with the output.
        no_report: Write no report.
        anonymous: Leave patient identity, case names and file names out of the report.
    """

    report: Annotated[Path | None, Parameter(group="Report")] = None
    no_report: Annotated[bool, Parameter(group="Report")] = False
    anonymous: Annotated[bool, Parameter(group="Report")] = False

    def _keywords(self) -> dict[str, object]:
        if self.report and self.no_report:
            raise InputError("--report and --no-report contradict each other. Leave one out.")
        report = self.report or not self.no_report
        return super()._keywords() | {"report": report, "anonymous": self.anonymous}


PRINTING, WRITING, REPORTING = Printing(), Writing(), Reporting()


def parse_changes(assignments: Iterable[str] | None, **named: object) -> dict[str, Any]:
    """Parse `KEY=VALUE` assignments, and add the `named` values that are not None.

    A value is a TOML value or a bare word. An empty value unsets the key.
    """
    changes: dict[str, Any] = {}
    for assignment in assignments or ():
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write it as KEY=VALUE.")
        try:
            changes[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            changes[key] = text or None
    return changes | {key: value for key, value in named.items() if value is not None}
