"""`synthct dose range`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import synthct
from synthct.cli.dose.calculate import Isocentre
from synthct.cli.dose.compare import Alias, Tolerances, parse_aliases, show_checks
from synthct.cli.options import REPORTING, OptionalOutput, Reporting
from synthct.cli.output import exit_status, show, show_lines, show_table

if TYPE_CHECKING:
    from synthct.workflows.dose.results import RangeCheck


def range(
    ct: Path,
    sct: Path,
    plan: Path | None = None,
    /,
    *,
    structures: Path | None = None,
    target: str | None = None,
    stopping_curve: Path | None = None,
    registration: Path | None = None,
    isocentre: Isocentre = None,
    alias: Alias = None,
    tolerances: Tolerances = None,
    whole_image: bool = False,
    ignore_overrides: bool = False,
    output: OptionalOutput = None,
    common: Reporting = REPORTING,
) -> int:
    """Compare proton range, or water-equivalent depth. This is a range check, not a proton dose.

    Args:
        ct: The real CT.
        sct: The synthetic CT.
        plan: An RT Ion Plan of scanned protons, whose spots are traced. With a photon plan or
            none, the target's depth is compared from all round.
        structures: An RTSTRUCT, a mask or a folder of masks.
        target: The structure whose depth is compared. By default every PTV.
        stopping_curve: A TOML file with the site's curve from HU to stopping power.
        registration: The treatment's rigid REG, where the images or the plan differ in frame.
        whole_image: Treat the whole image as the body, as for a slab phantom.
        ignore_overrides: Report the structure set's density overrides without applying them.
        output: A folder for the result and a table of all rays.
    """
    given = dict(locals())
    given |= {"isocentre_mm": given.pop("isocentre"), "aliases": parse_aliases(given.pop("alias"))}
    result = common.run(synthct.dose.range, given)
    show(result, _describe, json=common.json)
    return exit_status([], [result.verdict])


def _describe(result: RangeCheck) -> None:
    from synthct.workflows.dose.range_report import beam_table

    table = beam_table(result)
    rows = [(*row[:-1], beam.verdict) for row, beam in zip(table.rows, result.beams, strict=True)]
    show_table(table.columns, rows)
    show_lines(table.caption, result.method, *result.notes)
    show_checks(result)
