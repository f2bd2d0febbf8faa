"""Compare a scan's header with the headers of the training scans."""

from collections.abc import Sequence

import numpy as np

from synthct.core.card import Card, Range
from synthct.core.grid import Floats
from synthct.core.scan import Acquisition
from synthct.core.verdict import Check

_TEXT_FIELDS = {"sequence": "scanning_sequence", "body part": "body_part"}
# Each number's attribute, its unit, and the factor by which it may lie beyond the training range.
_NUMERIC_FIELDS = {
    "field strength": ("field_strength_tesla", "T", 1.1),
    "repetition time": ("repetition_time_ms", "ms", 1.5),
    "echo time": ("echo_time_ms", "ms", 1.5),
}
SPACINGS = ("head-foot spacing", "front-back spacing", "left-right spacing")
_SPACING_MARGIN = 1.15


def stated_words(headers: Sequence[Acquisition]) -> dict[str, tuple[str, ...]]:
    """Return the values that some headers give for the sequence and the body part."""
    found = {
        name: {getattr(header, key).upper() for header in headers if getattr(header, key)}
        for name, key in _TEXT_FIELDS.items()
    }
    return {name: tuple(sorted(words)) for name, words in found.items() if words}


def stated_ranges(headers: Sequence[Acquisition]) -> dict[str, Range]:
    """Return the lowest and the highest of each number that some headers give."""
    found = {
        name: [getattr(header, key) for header in headers if getattr(header, key)]
        for name, (key, _, _) in _NUMERIC_FIELDS.items()
    }
    return {name: (min(numbers), max(numbers)) for name, numbers in found.items() if numbers}


def header_checks(header: Acquisition, spacing_mm: Floats, card: Card) -> list[Check]:
    """Examine a header and the spacing, which is in axial order."""
    checks = [_spacing_check(spacing_mm, card), _text_check("body part", header, card)]
    if card.modality == "MR":
        checks += [_text_check("sequence", header, card), _distortion_check(header)]
        checks += [_number_check(name, header, card) for name in _NUMERIC_FIELDS]
    return checks


def _spacing_check(spacing_mm: Floats, card: Card) -> Check:
    if not all(name in card.scope.ranges for name in SPACINGS):
        return _not_stated("spacing", "The model's card")
    lowest, highest = np.array([card.scope.ranges[name] for name in SPACINGS]).T
    fine = _within(spacing_mm, lowest, highest, _SPACING_MARGIN)
    own = " x ".join(_range_text(step, step) for step in spacing_mm[::-1])
    trained = " x ".join(map(_range_text, lowest[::-1], highest[::-1]))
    message = f"The voxels are {own} mm; the model was trained on {trained} mm."
    if fine:
        return Check("spacing", "pass", message)
    return Check("spacing", "review", f"{message} Check that the stated size is right.")


def _text_check(name: str, header: Acquisition, card: Card) -> Check:
    own, trained = getattr(header, _TEXT_FIELDS[name]), card.scope.stated.get(name)
    if not (own and trained):
        return _not_stated(name, "The model's card" if own else "The scan's header")
    message = f"The {name} is {own}; the model was trained on {', '.join(trained)}."
    return Check(name, "pass" if own.upper() in trained else "review", message)


def _number_check(name: str, header: Acquisition, card: Card) -> Check:
    key, unit, margin = _NUMERIC_FIELDS[name]
    own, trained = getattr(header, key), card.scope.ranges.get(name)
    if not (own and trained):
        return _not_stated(name, "The model's card" if own else "The scan's header")
    message = (
        f"The {name} is {own:g} {unit}; the model was trained on {_range_text(*trained)} {unit}."
    )
    return Check(name, "pass" if _within(own, *trained, margin) else "review", message)


def _distortion_check(header: Acquisition) -> Check:
    name = "distortion correction"
    if header.distortion_corrected is None:
        return _not_stated(name, "The scan's header")
    if header.distortion_corrected:
        return Check(name, "pass", "The scanner corrected gradient distortion.")
    message = "Gradient distortion was not corrected: the outline may be off by millimetres."
    return Check(name, "review", message)


def _not_stated(name: str, where: str) -> Check:
    return Check(name, "not checked", f"{where} does not state the {name}.")


def _within(
    value: Floats | float, lowest: Floats | float, highest: Floats | float, margin: float
) -> bool:
    return bool(np.all((lowest / margin <= value) & (value <= highest * margin)))


def _range_text(lowest: float, highest: float) -> str:
    return "-".join(dict.fromkeys(f"{round(value, 2):g}" for value in (lowest, highest)))
