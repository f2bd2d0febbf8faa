"""Read one beam of scanned protons from an RT Ion Plan (PS3.3 C.8.8.25)."""

from collections.abc import Sequence

import numpy as np
from pydicom.dataset import Dataset

from synthct.core.grid import Floats
from synthct.core.plan import ProtonBeam
from synthct.io.dicom.files import items, number, text, value
from synthct.io.rt.control_points import (
    DAMAGED,
    UNSUPPORTED,
    BeamError,
    angles,
    bolus_numbers,
    counted,
    isocentres,
    require_supported,
    values,
)

_NOT_MODELLED = {
    "a wedge": ("IonWedgeSequence", "NumberOfWedges"),
    "a compensator": ("IonRangeCompensatorSequence", "NumberOfCompensators"),
    "a block or aperture": ("IonBlockSequence", "NumberOfBlocks"),
    "an applicator": ("ApplicatorSequence",),
    "a range modulator": ("RangeModulatorSequence", "NumberOfRangeModulators"),
}
_ENERGIES_MEV = (10.0, 350.0)


def read_proton_beam(item: Dataset, *, name: str, position: str | None) -> ProtonBeam:
    """Return the spots that have a weight."""
    points = items(item, "IonControlPointSequence")
    if (radiation := text(item, "RadiationType")) != "PROTON":
        raise BeamError(f"is of {radiation or 'unstated'} radiation. Only protons can be traced.")
    if not (mode := text(item, "ScanMode")).startswith("MODULATED"):
        raise BeamError(f"has the scan mode '{mode}'. Only scanned spots can be traced.")
    require_supported(item, points, _NOT_MODELLED)
    devices = items(item, "IonBeamLimitingDeviceSequence")
    if kinds := [text(device, "RTBeamLimitingDeviceType") for device in devices]:
        raise BeamError(f"has jaws or leaves ({', '.join(kinds)}), {UNSUPPORTED}")
    distances_mm = _floats(item, "VirtualSourceAxisDistances")
    if len(distances_mm) != 2 or not (distances_mm > 0).all():
        raise BeamError(f"has no usable VirtualSourceAxisDistances. {DAMAGED}")
    places = [_floats(point, "ScanSpotPositionMap") for point in points]
    weights = [_floats(point, "ScanSpotMetersetWeights") for point in points]
    if any(len(own) != 2 * len(its) for own, its in zip(places, weights, strict=True)):
        raise BeamError(f"has spot positions that do not fit its spot weights. {DAMAGED}")
    spots_mm, weight = np.concatenate(places).reshape(-1, 2), np.concatenate(weights)
    if not (np.isfinite(spots_mm).all() and (weight >= 0).all() and 0 < weight.sum() < np.inf):
        raise BeamError(f"has no usable spots. {DAMAGED}")
    point = np.repeat(range(len(points)), [*map(len, weights)])[weight > 0]
    energy_mev, isocentre_mm = values(points, "NominalBeamEnergy")[point], isocentres(points)
    low, high = _ENERGIES_MEV
    if energy_mev.min() < low or energy_mev.max() > high:
        raise BeamError(f"has energies outside {low:g} to {high:g} MeV, {UNSUPPORTED}")
    return ProtonBeam(
        name=name,
        patient_position=position,
        source_distances_mm=(float(distances_mm[0]), float(distances_mm[1])),
        spots_mm=spots_mm[weight > 0],
        weights=weight[weight > 0],
        energy_mev=energy_mev,
        upstream_mm=_upstream_mm(item, points)[point],
        gantry_deg=angles(item, points, "Gantry", rising="CW")[point],
        couch_deg=angles(item, points, "PatientSupport", rising="CC")[point],
        isocentre_mm=None if isocentre_mm is None else isocentre_mm[point],
        bolus=bolus_numbers(item),
    )


def _upstream_mm(item: Dataset, points: Sequence[Dataset]) -> Floats:
    """Return the water-equivalent thickness in the beam at each control point."""
    shifters = counted(item, "range shifter", "RangeShifterSequence", "NumberOfRangeShifters")
    if len(items(points[0], "RangeShifterSettingsSequence")) < len(shifters):
        raise BeamError(f"does not say whether its range shifter is in the beam. {DAMAGED}")
    stated: dict[tuple[str, float | None], float] = {}
    thickness: dict[tuple[str, float | None], float] = {}
    totals = []
    for point in points:
        for device in ("RangeShifter", "LateralSpreadingDevice"):
            for entry in items(point, f"{device}SettingsSequence"):
                key = (device, number(entry, f"Referenced{device}Number"))
                for mm in _floats(entry, f"{device}WaterEquivalentThickness"):
                    stated[key] = mm
                setting = text(entry, f"{device}Setting").upper()
                is_in = setting != "OUT" and set(setting) != {"0"}
                if is_in and device == "RangeShifter" and not stated.get(key, -1) >= 0:
                    raise BeamError(
                        "has a range shifter without its water-equivalent thickness. Export the "
                        "plan with RangeShifterWaterEquivalentThickness."
                    )
                thickness[key] = stated.get(key, 0.0) * is_in
        totals.append(sum(thickness.values()))
    return np.array(totals, float)


def _floats(dataset: Dataset, keyword: str) -> Floats:
    """Return the values of a binary attribute."""
    found = value(dataset, keyword)
    return np.atleast_1d(np.array([] if found is None else found, float))
