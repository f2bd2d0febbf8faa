"""What photon and ion beams state in the same way (PS3.3 C.8.8.14 and C.8.8.25)."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydicom.dataset import Dataset

from synthct.core.errors import InputError
from synthct.core.grid import Floats
from synthct.io.dicom.files import items, number, numbers, text, value

UNSUPPORTED = "which synthct cannot calculate. Use a plan without it."
DAMAGED = "Export the plan again."
_MUST_BE_ZERO = (
    "TableTopEccentricAngle",
    "TableTopPitchAngle",
    "TableTopRollAngle",
    "GantryPitchAngle",
)
_TABLE = ("TableTopVerticalPosition", "TableTopLongitudinalPosition", "TableTopLateralPosition")
_IMAGING_AIDS = ("GRATICULE", "IMAGE_DETECTOR", "RETICLE")
_SAME_DEG = 0.01


class BeamError(InputError):
    """Its message continues a sentence that begins with the plan's and the beam's names."""


def require_supported(
    item: Dataset, points: Sequence[Dataset], devices: Mapping[str, Sequence[str]]
) -> None:
    """Refuse missing control points, a tilted or travelling table, and any of `devices`."""
    for device, keywords in devices.items():
        if any(items(item, keyword) or number(item, keyword) for keyword in keywords):
            raise BeamError(f"has {device}, {UNSUPPORTED}")
    for accessory in items(item, "GeneralAccessorySequence"):
        if text(accessory, "GeneralAccessoryType") not in _IMAGING_AIDS:
            label = text(accessory, "GeneralAccessoryID")
            raise BeamError(f"has the accessory '{label}', {UNSUPPORTED}")
    if len(points) < 2 or number(item, "NumberOfControlPoints") not in (None, len(points)):
        raise BeamError(f"has {len(points)} control points, not all that it needs. {DAMAGED}")
    for keyword in _MUST_BE_ZERO:
        for angle in filter(None, (value(point, keyword) for point in points)):  # Some are binary.
            if abs(_wrapped(angle)) > _SAME_DEG:
                raise BeamError(f"has a {keyword} of {angle:g} degrees, {UNSUPPORTED}")
    for keyword in _TABLE:
        # After an empty first value, the others are relative to it (C.8.8.14.6).
        first, *others = (number(point, keyword) for point in points)
        if set(others) - {None, first or 0.0}:
            raise BeamError(f"has a changing {keyword}, {UNSUPPORTED}")


def counted(item: Dataset, device: str, sequence: str, count: str) -> list[Dataset]:
    """Return a sequence's items, if there are as many as the beam says."""
    found = items(item, sequence)
    if (number(item, count) or 0) > len(found):
        raise BeamError(f"has a {device} that it does not describe. {DAMAGED}")
    return found


def isocentres(points: Sequence[Dataset]) -> Floats | None:
    stated = [numbers(point, "IsocenterPosition") for point in points]
    return carried(stated, "IsocenterPosition", 3) if stated[0] else None


def bolus_numbers(item: Dataset) -> frozenset[int]:
    listed = counted(item, "bolus", "ReferencedBolusSequence", "NumberOfBoli")
    return frozenset(int(values([bolus], "ReferencedROINumber")[0]) for bolus in listed)


def angles(item: Dataset, points: Sequence[Dataset], part: str, *, rising: str) -> Floats:
    """Return angles that follow the stated direction of rotation across 0 and 360."""
    stated = values(points, f"{part}Angle")
    may_circle = len(points) == 2 and text(item, "BeamType") == "DYNAMIC"
    steps, direction = [], ""
    for point, change in zip(points, np.diff(stated), strict=False):
        direction = text(point, f"{part}RotationDirection") or direction
        sign = 1 if direction == rising else -1
        if direction not in ("CW", "CC"):
            steps.append(_wrapped(change))
        elif abs(_wrapped(change)) < _SAME_DEG:
            steps.append(360.0 * sign * may_circle)
        else:
            steps.append(sign * (sign * change % 360))
    unwrapped = np.cumsum([stated[0], *steps])
    if np.ptp(unwrapped) > 360 + _SAME_DEG and max(map(abs, steps)) > 180:
        raise BeamError(f"has a {part}Angle that runs against its rotation direction. {DAMAGED}")
    return unwrapped


def values(points: Sequence[Dataset], keyword: str) -> Floats:
    if any(text(point, keyword) and not numbers(point, keyword) for point in points):
        raise BeamError(f"has a {keyword} that is not a number. {DAMAGED}")
    return carried([numbers(point, keyword) for point in points], keyword, 1)[:, 0]


def carried(rows: Sequence[tuple[float, ...]], what: str, size: int) -> Floats:
    """Fill each empty row with the one before."""
    if not rows[0] or any(len(row) not in (0, size) for row in rows):
        raise BeamError(f"has no usable {what}. {DAMAGED}")
    last = rows[0]
    return np.array([last := row or last for row in rows])


def _wrapped(degrees: float) -> float:
    return (degrees + 180) % 360 - 180
