"""The options of every command that has a report."""

from dataclasses import dataclass
from pathlib import Path

from cyclopts import Parameter

from synthct.core.errors import InputError


@Parameter(name="*", group="Report")
@dataclass(frozen=True)
class Reporting:
    """Where the report goes, and what it may say.

    Attributes:
        report: Write the HTML report to this file. By default it goes with what -o names.
        no_report: Write no report.
        anonymous: Leave patients, case names and files out of the report.
    """

    report: Path | None = None
    no_report: bool = False
    anonymous: bool = False

    @property
    def choice(self) -> bool | Path:
        """What the workflows take as `report`."""
        if self.report and self.no_report:
            raise InputError("--report and --no-report contradict each other. Leave one out.")
        return self.report or not self.no_report


USUAL_REPORT = Reporting()
