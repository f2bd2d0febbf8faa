"""`synthct inspect`."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import synthct
from synthct.cli.options import WRITING, Writing
from synthct.cli.output import show, show_lines

if TYPE_CHECKING:
    from synthct.workflows.inspect import ImageEntry, Inventory


def inspect(path: Path, /, *, cases: Path | None = None, common: Writing = WRITING) -> None:
    """List the images, structures, plans, doses and registrations found, and their problems.

    Args:
        path: A folder, with any number of patients and subfolders, or one file.
        cases: Write a case list to this CSV file, pairing each MR or CBCT with a CT and RT objects.
    """
    result = common.run(synthct.inspect, locals())
    show(result, lambda found: show_lines("\n".join(_lines(found, cases))), json=common.json)


def _lines(found: Inventory, cases: Path | None) -> list[str]:
    from synthct.io.dicom.survey import skipped_notes

    by_patient: dict[str, list[str]] = defaultdict(list)
    for image in found.images:
        by_patient[image.patient_id] += _entry(
            _image_title(image), image.geometry, image.path, *image.notes, problem=image.problem
        )
    for item in (*found.structures, *found.plans, *found.doses, *found.registrations):
        title = f"{item.kind.capitalize()} '{item.label}'"
        by_patient[item.patient_id] += _entry(title, item.summary, item.path, problem=item.problem)
    lines = []
    for patient_id, entries in sorted(by_patient.items()):
        lines += [f"Patient {patient_id}" if patient_id else "No patient ID", *entries, ""]
    lines += [f"Problem: {item.reason}" for item in found.damaged]
    lines += skipped_notes(found.skipped)
    if found.cases is not None:
        marked = [row for row in found.cases if row["problem"]]
        lines.append(f"Wrote {len(found.cases)} cases to {cases}; {len(marked)} have a problem.")
        for row in marked:
            about = ", ".join(filter(None, [row["patient"], row["source_description"]]))
            lines.append(f"  {row['name']} ({about}): {row['problem']}")
        if marked:
            lines.append("Resolve each problem and empty its `problem` cell, or delete its row.")
    return lines


def _image_title(image: ImageEntry) -> str:
    words = [
        f"Synthetic {image.modality}" if image.is_synthetic else image.modality or "Image",
        image.description and f"'{image.description}'",
        image.channel,
        image.date,
        image.patient_position,
        image.series and f"[--series {image.series}]",
    ]
    return "  ".join(filter(None, words))


def _entry(title: str, *details: object, problem: str | None) -> list[str]:
    details += (problem and f"Problem: {problem}",)
    return [f"  {title}", *(f"      {detail}" for detail in details if detail)]
