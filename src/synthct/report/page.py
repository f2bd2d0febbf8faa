"""The content of a report. `synthct.report.render` turns it into HTML."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from synthct.core.scan import Identity
from synthct.report.blocks import Banner, Section
from synthct.report.views import Views

_PATIENT = {"patient_name": "Patient", "patient_id": "Patient ID", "birth_date": "Born"}
_PATH_LIKE = re.compile(r"[\\/.\d_]")


@dataclass(frozen=True)
class Page:
    """A report.

    Attributes:
        subject: The patient and the files that the report is about. An anonymous page omits
            these, and redacts their values and those of `private` from all other text.
        record: Figures for a later run to compare with; see `synthct.report.changes`.
    """

    title: str
    banner: Banner
    subject: Mapping[str, object]
    sections: Sequence[Section]
    private: Sequence[str] = ()
    record: Mapping[str, Any] = field(default_factory=dict)

    @property
    def identifying(self) -> list[str]:
        """The texts to redact. Paths that are plain words, such as `cases`, are not included."""
        shown = {name: str(value) for name, value in self.subject.items() if value}
        specific = (v for k, v in shown.items() if k in _PATIENT.values() or _PATH_LIKE.search(v))
        name_parts = re.findall(r"[^\W\d_]+", shown.get(_PATIENT["patient_name"], ""))
        return [*specific, *name_parts, *self.private]

    @property
    def views(self) -> list[Views]:
        return [block for s in self.sections for block in s.blocks if isinstance(block, Views)]


def timestamp() -> str:
    """Return the local time, with its zone."""
    return f"{datetime.now().astimezone():%Y-%m-%d %H:%M %z}"


def patient_facts(*identities: Identity | None) -> dict[str, object]:
    """Return the patient's name, ID and birth date. If the files disagree, show each value."""
    facts: dict[str, object] = {}
    for name, heading in _PATIENT.items():
        values = (getattr(identity, name) for identity in identities if identity)
        facts[heading] = " | ".join(dict.fromkeys(filter(None, values)))
    return facts
