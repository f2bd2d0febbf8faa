"""A cohort's figures, kept in its report as JSON so that a later run can say what changed."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from synthct.core.errors import InputError
from synthct.report.blocks import Section, Table

RECORD_FORMAT = 1
_RECORD = re.compile(rb'<script type="application/json" id="record">(.*?)</script>', re.DOTALL)

Values: TypeAlias = Mapping[str, float | str | None]


@dataclass(frozen=True)
class Record:
    """A cohort's settings and figures, rounded as the page shows them.

    Attributes:
        cases: The figures by case name. None in an anonymous report, so that no name leaks.
    """

    title: str
    made: str
    settings: Values
    summary: Values
    cases: Mapping[str, Values] | None
    format_version: int = RECORD_FORMAT


def read_record(report: Path) -> Record | None:
    """Return the record in a report, if it has one."""
    found = _RECORD.search(report.read_bytes())
    if not found:
        return None

    import pydantic  # It is slow to load.

    from synthct.storage.versions import require_known_format

    try:
        values = dict(json.loads(found[1]))
        require_known_format(values.get("format_version"), newest=RECORD_FORMAT, name=report)
        return pydantic.TypeAdapter(Record).validate_python(values)
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"{report} has a damaged record. Move it away, or restore it.") from error


def changes(earlier: Record, now: Record) -> Section:
    """List every setting and figure that differs."""
    rows = [("Settings", *row) for row in _differences(earlier.settings, now.settings)]
    rows += [("Cohort", *row) for row in _differences(earlier.summary, now.summary)]
    remark = "Cases are not compared one by one, as one of the reports is anonymous."
    if earlier.cases is not None and now.cases is not None:
        for name in {**now.cases, **earlier.cases}:
            if name in earlier.cases and name in now.cases:
                rows += [(name, *row) for row in _differences(earlier.cases[name], now.cases[name])]
            else:
                listed = ("yes", "no") if name in earlier.cases else ("no", "yes")
                rows.append((name, "Listed", *listed, None))
        same = sum(earlier.cases.get(name) == values for name, values in now.cases.items())
        remark = f"{same} of {len(now.cases)} cases are unchanged."
    table = Table(("Where", "What", "Before", "Now", "Change"), rows)
    return Section(f"Changes since {earlier.made}", [remark, table if rows else "Nothing changed."])


def _differences(before: Values, now: Values) -> Iterator[tuple[object, ...]]:
    for name in {**now, **before}:
        old, new = before.get(name), now.get(name)
        if old == new:
            continue
        if isinstance(old, int | float) and isinstance(new, int | float):
            yield name, f"{old:g}", f"{new:g}", f"{new - old:+g}"
        else:
            yield name, old, new, None
