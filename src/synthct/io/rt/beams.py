"""Read one photon beam of an RTPLAN (PS3.3 C.8.8.14)."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydicom.dataset import Dataset

from synthct.core.grid import Floats
from synthct.core.plan import Beam, Block, Collimator, Wedge
from synthct.io.dicom.files import items, number, numbers, text
from synthct.io.rt.control_points import (
    DAMAGED,
    UNSUPPORTED,
    BeamError,
    angles,
    bolus_numbers,
    carried,
    counted,
    isocentres,
    require_supported,
    values,
)

_JAWS, _LEAVES = re.compile(r"(?:ASYM)?([XY])"), re.compile(r"MLC([XY])[12]?")
_NOT_MODELLED = {
    "a compensator": ("CompensatorSequence", "NumberOfCompensators"),
    "an applicator or cone": ("ApplicatorSequence",),
    "an enhanced beam limiting device": ("EnhancedRTBeamLimitingDeviceSequence",),
}
_MOTORISED_DEG, _STEEPEST_WEDGE_DEG = 60.0, 70.0
_BLOCK_TRANSMISSION = 0.03  # Five half-value layers, the usual thickness.


def read_beam(
    item: Dataset, *, name: str, monitor_units: float, position: str | None, maker: str
) -> Beam:
    """Return a beam with what its control points leave out carried forward.

    Args:
        maker: That of the plan, for a beam that names none.
    """
    points = items(item, "ControlPointSequence")
    if (radiation := text(item, "RadiationType")) != "PHOTON":
        kind = radiation or "unstated"
        raise BeamError(f"is of {kind} radiation. Only photon beams can be calculated.")
    if (unit := text(item, "PrimaryDosimeterUnit")) not in ("", "MU"):
        raise BeamError(f"has the dosimeter unit {unit}, {UNSUPPORTED}")
    require_supported(item, points, _NOT_MODELLED)
    energy_mv = values(points, "NominalBeamEnergy")
    if np.ptp(energy_mv):
        raise BeamError(f"has a changing NominalBeamEnergy, {UNSUPPORTED}")
    labels = [text(item, label) for label in ("ManufacturerModelName", "TreatmentMachineName")]
    collimators = _collimators(item, points)
    return Beam(
        name=name,
        energy_mv=float(energy_mv[0]),
        fluence=_fluence(item),
        source_distance_mm=float(values([item], "SourceAxisDistance")[0]),
        machine_name=" ".join(filter(None, [text(item, "Manufacturer") or maker, *labels])),
        patient_position=position,
        monitor_units=monitor_units * _shares_delivered(item, points),
        # Angles rise clockwise seen from the isocentre, and anticlockwise seen from above.
        gantry_deg=angles(item, points, "Gantry", rising="CW"),
        collimator_deg=angles(item, points, "BeamLimitingDevice", rising="CC"),
        couch_deg=angles(item, points, "PatientSupport", rising="CC"),
        isocentre_mm=isocentres(points),
        collimators=collimators,
        wedges=tuple(
            _wedge(wedge, points, collimators)
            for wedge in counted(item, "wedge", "WedgeSequence", "NumberOfWedges")
        ),
        blocks=tuple(map(_block, counted(item, "block", "BlockSequence", "NumberOfBlocks"))),
        bolus=bolus_numbers(item),
    )


def _wedge(wedge: Dataset, points: Sequence[Dataset], collimators: Sequence[Collimator]) -> Wedge:
    kind, factor = text(wedge, "WedgeType"), number(wedge, "WedgeFactor")
    angle_deg = number(wedge, "WedgeAngle") or _MOTORISED_DEG * (kind == "MOTORIZED")
    orientation_deg = number(wedge, "WedgeOrientation")
    if kind not in ("STANDARD", "MOTORIZED", "DYNAMIC"):
        raise BeamError(f"has a wedge of the type '{kind}', {UNSUPPORTED}")
    if orientation_deg is None or not 0 < angle_deg <= _STEEPEST_WEDGE_DEG:
        raise BeamError(f"has a wedge without a usable angle and orientation. {DAMAGED}")
    if factor and not 0.05 < factor < 1.2:
        raise BeamError(f"has the implausible WedgeFactor {factor:g}. {DAMAGED}")
    jaws_move = any(
        c.boundaries_mm is None and np.ptp(c.positions_mm, 0).any() for c in collimators
    )
    if kind == "DYNAMIC" and jaws_move:
        raise BeamError(f"has a dynamic wedge together with moving jaws, {UNSUPPORTED}")
    stated = [
        tuple(
            float(text(entry, "WedgePosition") == "IN")
            for entry in items(point, "WedgePositionSequence")
            if number(entry, "ReferencedWedgeNumber") == number(wedge, "WedgeNumber")
        )
        for point in points
    ]
    if kind != "MOTORIZED":  # Only that one moves, so the others need not state a position.
        stated[0] = stated[0] or (1.0,)
    is_in = carried(stated, "WedgePosition", 1)[:, 0] > 0
    return Wedge(angle_deg, orientation_deg, is_in, kind == "DYNAMIC", factor or None)


def _block(block: Dataset) -> Block:
    kind, corners = text(block, "BlockType"), numbers(block, "BlockData")
    stated = number(block, "BlockTransmission")
    transmission = _BLOCK_TRANSMISSION if stated is None else stated
    if kind not in ("SHIELDING", "APERTURE") or len(corners) < 6 or len(corners) % 2:
        raise BeamError(f"has a block without a type and an outline (BlockData). {DAMAGED}")
    if not 0 <= transmission <= 1:
        raise BeamError(f"has a block with the transmission {transmission:g}. {DAMAGED}")
    return Block(np.reshape(corners, (-1, 2)), transmission, kind == "APERTURE")


def _fluence(item: Dataset) -> str | None:
    for mode in items(item, "PrimaryFluenceModeSequence"):
        kind = text(mode, "FluenceMode").upper()
        if kind != "NON_STANDARD":
            return kind or None
        return text(mode, "FluenceModeID").upper() or kind
    return None


def _shares_delivered(item: Dataset, points: Sequence[Dataset]) -> Floats:
    weights = values(points, "CumulativeMetersetWeight")
    final = number(item, "FinalCumulativeMetersetWeight") or weights[-1]
    if final <= 0 or (np.diff(weights) < 0).any() or abs(np.ptp(weights) / final - 1) > 1e-3:
        raise BeamError(f"has meterset weights that do not rise from 0 to {final:g}. {DAMAGED}")
    return np.asarray(weights / final)


def _collimators(item: Dataset, points: Sequence[Dataset]) -> tuple[Collimator, ...]:
    devices = items(item, "BeamLimitingDeviceSequence")
    kinds = [text(device, "RTBeamLimitingDeviceType") for device in devices]
    axes = [_axis(kind) for kind in kinds]
    if not devices:
        raise BeamError(f"has no jaws or leaves. {DAMAGED}")
    pairs = [int(values([device], "NumberOfLeafJawPairs")[0]) for device in devices]
    stated = [_positions_at(point, list(zip(kinds, pairs, strict=True))) for point in points]
    collimators = []
    for index, (device, kind, count) in enumerate(zip(devices, kinds, pairs, strict=True)):
        rows = [point.get(index, ()) for point in stated]
        positions = carried(rows, f"{kind} positions", 2 * count).reshape(-1, 2, count)
        boundaries = np.array(numbers(device, "LeafPositionBoundaries"))
        if _JAWS.fullmatch(kind) and count == 1:
            collimators.append(Collimator(axes[index], positions))
        elif len(boundaries) == count + 1 and (np.diff(boundaries) > 0).all():
            collimators.append(Collimator(axes[index], positions, boundaries))
        else:
            raise BeamError(f"lacks {count + 1} rising leaf boundaries for {kind}. {DAMAGED}")
    return tuple(collimators)


def _axis(kind: str) -> Literal["X", "Y"]:
    if known := _JAWS.fullmatch(kind) or _LEAVES.fullmatch(kind):
        return "X" if known[1] == "X" else "Y"
    raise BeamError(f"has the unknown beam limiting device '{kind}', {UNSUPPORTED}")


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
                f"declares. {DAMAGED}"
            )
        found[free[0]] = positions
    if any(n not in found and devices[n] == devices[m] for m in found for n in range(len(devices))):
        raise BeamError(f"moves one of two layers of leaves without saying which. {DAMAGED}")
    return found
