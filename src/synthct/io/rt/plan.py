"""Read a photon RTPLAN, or refuse it by naming what cannot be calculated."""

from os import PathLike
from pathlib import Path
from typing import TypeAlias

from pydicom.dataset import Dataset

from synthct.core.errors import InputError
from synthct.core.plan import Beam, Plan
from synthct.io.dicom.files import items, number, open_dicom, refusing_damage, text
from synthct.io.dicom.identity import read_identity
from synthct.io.rt.beams import BeamError, read_beam
from synthct.io.rt.objects import open_rt_object

PlanSource: TypeAlias = str | PathLike[str] | Plan

_TREATING = ("", "TREATMENT", "CONTINUATION")


def read_plan(source: PlanSource) -> Plan:
    """Return the beams that deliver dose, with the monitor units of all fractions."""
    if isinstance(source, Plan):
        return source
    path = Path(source)
    dataset = open_rt_object(path, "plan") if path.is_dir() else open_dicom(path)
    with refusing_damage(path):
        _require_photon_plan(dataset, path)
        beams, notes = _beams(dataset, path)
        prescriptions = [
            number(reference, "TargetPrescriptionDose") or 0.0
            for reference in items(dataset, "DoseReferenceSequence")
        ]
        return Plan(
            beams=tuple(beams),
            frame_uid=text(dataset, "FrameOfReferenceUID") or None,
            uid=text(dataset, "SOPInstanceUID") or None,
            prescription_gy=max(prescriptions, default=0.0) or None,
            identity=read_identity(dataset),
            name=str(path),
            notes=tuple(notes),
        )


def _require_photon_plan(dataset: Dataset, path: Path) -> None:
    if ion_beams := items(dataset, "IonBeamSequence"):
        kind = text(ion_beams[0], "RadiationType") or "ION"
        raise InputError(f"{path} is a {kind} plan. Only photon plans can be calculated.")
    if items(dataset, "ApplicationSetupSequence"):
        raise InputError(f"{path} is a brachytherapy plan. Only photon beams can be calculated.")
    if (modality := text(dataset, "Modality")) != "RTPLAN":
        raise InputError(f"{path} is {modality or 'another object'}, not RTPLAN. Pass the plan.")


def _beams(dataset: Dataset, path: Path) -> tuple[list[Beam], list[str]]:
    totals = _monitor_units(dataset, path)
    positions = {
        number(setup, "PatientSetupNumber"): text(setup, "PatientPosition")
        for setup in items(dataset, "PatientSetupSequence")
    }
    usual_position = next(iter(positions.values())) if len({*positions.values()}) == 1 else None
    listed = items(dataset, "BeamSequence")
    numbers = [number(item, "BeamNumber") for item in listed]
    if unclear := [n for n, total in totals.items() if total and numbers.count(n) != 1]:
        raise InputError(
            f"{path} has monitor units for beam number {unclear[0]}, but not exactly one beam of "
            "that number. Export it again."
        )
    beams, skipped = [], []
    for beam_number, item in zip(numbers, listed, strict=True):
        name = text(item, "BeamName") or text(item, "BeamNumber")
        total = totals.get(beam_number, 0.0)
        if text(item, "TreatmentDeliveryType") not in _TREATING or total == 0:
            skipped.append(name)
            continue
        position = positions.get(number(item, "ReferencedPatientSetupNumber")) or usual_position
        try:
            beams.append(read_beam(item, name=name, monitor_units=total, position=position or None))
        except BeamError as error:
            raise InputError(f"{path}: beam '{name}' {error}") from None
    if not beams:
        raise InputError(f"{path} has no treatment beam with monitor units. Export the final plan.")
    notes = []
    if skipped:
        notes.append(f"Set-up beams and beams without dose are left out: {', '.join(skipped)}.")
    if (groups := len(items(dataset, "FractionGroupSequence"))) > 1:
        notes.append(f"The plan's {groups} fraction groups are added up.")
    return beams, notes


def _monitor_units(dataset: Dataset, path: Path) -> dict[float | None, float | None]:
    """Return the whole course's by beam number; None where the plan does not state them."""
    totals: dict[float | None, float | None] = {}
    for group in items(dataset, "FractionGroupSequence"):
        fractions = number(group, "NumberOfFractionsPlanned")
        if fractions is None or fractions < 0:
            raise InputError(f"{path} has no number of fractions. Set it and export again.")
        for reference in items(group, "ReferencedBeamSequence"):
            beam = number(reference, "ReferencedBeamNumber")
            each, earlier = number(reference, "BeamMeterset"), totals.get(beam, 0.0)
            totals[beam] = None if each is None or earlier is None else earlier + each * fractions
    return totals
