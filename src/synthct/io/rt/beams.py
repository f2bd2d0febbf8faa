"""Read one beam of an RTPLAN (PS3.3 C.8.8.14)."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydicom.dataset import Dataset

from synthct.core.errors import InputError
from synthct.core.grid import Floats
from synthct.core.plan import Beam, Collimator
from synthct.io.dicom.files import items, number, numbers, text, value

_JAWS, _LEAVES = re.compile(r"(?:ASYM)?([XY])"), re.compile(r"MLC([XY])[12]?")
_ACCESSORIES = {
    "a wedge": ("WedgeSequence", "NumberOfWedges"),
    "a block": ("BlockSequence", "NumberOfBlocks"),
    "a bolus": ("ReferencedBolusSequence", "NumberOfBoli"),
    "a compensator": ("CompensatorSequence", "NumberOfCompensators"),
    "an applicator or cone": ("ApplicatorSequence",),
    "an enhanced beam limiting device": ("EnhancedRTBeamLimitingDeviceSequence",),
}
_MUST_BE_ZERO = (
    "TableTopEccentricAngle",
    "TableTopPitchAngle",
    "TableTopRollAngle",
    "GantryPitchAngle",
)
_MUST_NOT_CHANGE = (
    "NominalBeamEnergy",
    "TableTopVerticalPosition",
    "TableTopLongitudinalPosition",
    "TableTopLateralPosition",
)
_SAME_DEG = 0.01
_UNSUPPORTED = "which synthct cannot calculate. Use a plan without it."
_DAMAGED = "Export the plan again."


class BeamError(InputError):
    """Its message continues a sentence that begins with the plan's and the beam's names."""


def read_beam(
    item: Dataset, *, name: str, monitor_units: float | None, position: str | None
) -> Beam:
    """Return a beam with what its control points leave out carried forward."""
    points = items(item, "ControlPointSequence")
    _require_supported(item, points)
    if monitor_units is None or monitor_units < 0:
        raise BeamError("has no monitor units (BeamMeterset). Export the calculated plan.")
    if len(points) < 2 or number(item, "NumberOfControlPoints") not in (None, len(points)):
        raise BeamError(f"has {len(points)} control points, not all that it needs. {_DAMAGED}")
    labels = ("Manufacturer", "ManufacturerModelName", "TreatmentMachineName")
    isocentres = [numbers(point, "IsocenterPosition") for point in points]
    return Beam(
        name=name,
        energy_mv=float(_values(points, "NominalBeamEnergy")[0]),
        fluence=_fluence(item),
        source_distance_mm=float(_values([item], "SourceAxisDistance")[0]),
        machine_name=" ".join(filter(None, (text(item, label) for label in labels))),
        patient_position=position,
        monitor_units=monitor_units * _shares_delivered(item, points),
        # Angles rise clockwise seen from the isocentre, and anticlockwise seen from above.
        gantry_deg=_angles(item, points, "Gantry", rising="CW"),
        collimator_deg=_angles(item, points, "BeamLimitingDevice", rising="CC"),
        couch_deg=_angles(item, points, "PatientSupport", rising="CC"),
        isocentre_mm=_carried(isocentres, "IsocenterPosition", 3) if isocentres[0] else None,
        collimators=_collimators(item, points),
    )


def _require_supported(item: Dataset, points: Sequence[Dataset]) -> None:
    if (radiation := text(item, "RadiationType")) != "PHOTON":
        kind = radiation or "unstated"
        raise BeamError(f"is of {kind} radiation. Only photon beams can be calculated.")
    if (unit := text(item, "PrimaryDosimeterUnit")) not in ("", "MU"):
        raise BeamError(f"has the dosimeter unit {unit}, {_UNSUPPORTED}")
    for accessory, keywords in _ACCESSORIES.items():
        if any(items(item, keyword) or number(item, keyword) for keyword in keywords):
            raise BeamError(f"has {accessory}, {_UNSUPPORTED}")
    for keyword in _MUST_BE_ZERO:
        for angle in filter(None, (value(point, keyword) for point in points)):  # Some are binary.
            if abs(_wrapped(angle)) > _SAME_DEG:
                raise BeamError(f"has a {keyword} of {angle:g} degrees, {_UNSUPPORTED}")
    for keyword in _MUST_NOT_CHANGE:
        if len({number(point, keyword) for point in points} - {None}) > 1:
            raise BeamError(f"has a changing {keyword}, {_UNSUPPORTED}")


def _fluence(item: Dataset) -> str | None:
    for mode in items(item, "PrimaryFluenceModeSequence"):
        kind = text(mode, "FluenceMode").upper()
        if kind != "NON_STANDARD":
            return kind or None
        return text(mode, "FluenceModeID").upper() or kind
    return None


def _shares_delivered(item: Dataset, points: Sequence[Dataset]) -> Floats:
    weights = _values(points, "CumulativeMetersetWeight")
    final = number(item, "FinalCumulativeMetersetWeight") or weights[-1]
    if final <= 0 or (np.diff(weights) < 0).any() or abs(np.ptp(weights) / final - 1) > 1e-3:
        raise BeamError(f"has meterset weights that do not rise from 0 to {final:g}. {_DAMAGED}")
    return np.asarray(weights / final)


def _angles(item: Dataset, points: Sequence[Dataset], part: str, *, rising: str) -> Floats:
    """Return angles that follow the stated direction of rotation across 0 and 360."""
    stated = _values(points, f"{part}Angle")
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
    angles = np.cumsum([stated[0], *steps])
    if np.ptp(angles) > 360 + _SAME_DEG and max(map(abs, steps)) > 180:
        raise BeamError(f"has a {part}Angle that runs against its rotation direction. {_DAMAGED}")
    return angles


def _collimators(item: Dataset, points: Sequence[Dataset]) -> tuple[Collimator, ...]:
    devices = items(item, "BeamLimitingDeviceSequence")
    kinds = [text(device, "RTBeamLimitingDeviceType") for device in devices]
    axes = [_axis(kind) for kind in kinds]
    if not devices:
        raise BeamError(f"has no jaws or leaves. {_DAMAGED}")
    pairs = [int(_values([device], "NumberOfLeafJawPairs")[0]) for device in devices]
    stated = [_positions_at(point, list(zip(kinds, pairs, strict=True))) for point in points]
    collimators = []
    for index, (device, kind, count) in enumerate(zip(devices, kinds, pairs, strict=True)):
        rows = [point.get(index, ()) for point in stated]
        positions = _carried(rows, f"{kind} positions", 2 * count).reshape(-1, 2, count)
        boundaries = np.array(numbers(device, "LeafPositionBoundaries"))
        if _JAWS.fullmatch(kind) and count == 1:
            collimators.append(Collimator(axes[index], positions))
        elif len(boundaries) == count + 1 and (np.diff(boundaries) > 0).all():
            collimators.append(Collimator(axes[index], positions, boundaries))
        else:
            raise BeamError(f"lacks {count + 1} rising leaf boundaries for {kind}. {_DAMAGED}")
    return tuple(collimators)


def _axis(kind: str) -> Literal["X", "Y"]:
    if known := _JAWS.fullmatch(kind) or _LEAVES.fullmatch(kind):
        return "X" if known[1] == "X" else "Y"
    raise BeamError(f"has the unknown beam limiting device '{kind}', {_UNSUPPORTED}")


def _positions_at(
    point: Dataset, devices: Sequence[tuple[str, int]]
) -> dict[int, tuple[float, ...]]:
    """Return positions by device. Layers of one type are told apart by leaf count, then order."""
    found: dict[int, tuple[float, ...]] = {}
    for entry in items(point, "BeamLimitingDevicePositionSequence"):
        kind, positions = (
            text(entry, "RTBeamLimitingDeviceType"),
            numbers(entry, "LeafJawPositions"),
        )
        free = [
            n for n, d in enumerate(devices) if d == (kind, len(positions) / 2) and n not in found
        ]
        if not free:
            raise BeamError(
                f"has {len(positions)} positions for '{kind}', which fit no device that it "
                f"declares. {_DAMAGED}"
            )
        found[free[0]] = positions
    if any(n not in found and devices[n] == devices[m] for m in found for n in range(len(devices))):
        raise BeamError(f"moves one of two layers of leaves without saying which. {_DAMAGED}")
    return found


def _values(points: Sequence[Dataset], keyword: str) -> Floats:
    if any(text(point, keyword) and not numbers(point, keyword) for point in points):
        raise BeamError(f"has a {keyword} that is not a number. {_DAMAGED}")
    return _carried([numbers(point, keyword) for point in points], keyword, 1)[:, 0]


def _carried(rows: Sequence[tuple[float, ...]], what: str, size: int) -> Floats:
    """Fill each empty row with the one before."""
    if not rows[0] or any(len(row) not in (0, size) for row in rows):
        raise BeamError(f"has no usable {what}. {_DAMAGED}")
    last = rows[0]
    return np.array([last := row or last for row in rows])


def _wrapped(degrees: float) -> float:
    return (degrees + 180) % 360 - 180
