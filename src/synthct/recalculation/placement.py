"""Put a plan on a CT: by a shared frame, a registration or an isocentre, never by a guess."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks, frame_change
from synthct.core.grid import AXIAL_DIRECTIONS, Floats, transform_points
from synthct.core.plan import AnyBeam, Plan
from synthct.core.scan import Scan
from synthct.core.structures import Structure, StructureSet
from synthct.dosimetry.arc import conformal_arc
from synthct.dosimetry.delivery import COUCH_TO_PATIENT, Delivery
from synthct.dosimetry.machines import Machine, MachineSource, load_machine
from synthct.sampling.rasterise import rasterise

_AIMING_MM = 2.0


@dataclass(frozen=True, eq=False)
class PlacedPlan:
    """A plan in which every beam has an isocentre and a patient position.

    Attributes:
        placement: The rigid 4 x 4 matrix from the plan's coordinates to the CT's.
        isocentre_mm: The first beam's, in the CT.
    """

    plan: Plan
    placement: Floats
    isocentre_mm: Floats
    notes: Sequence[str]


@dataclass(frozen=True, eq=False)
class Treatment(PlacedPlan):
    """A placed photon plan, and its machine."""

    machine_name: str
    machine: Machine

    @cached_property
    def delivery(self) -> Delivery:
        return Delivery(self.plan, self.machine, self.placement)


def place_plan(
    plan: Plan,
    ct: Scan,
    *,
    links: FrameLinks | None = None,
    isocentre_mm: Sequence[float] | None = None,
) -> PlacedPlan:
    """Find where the plan lies in the CT.

    With `isocentre_mm`, the plan is shifted so that its first isocentre lands there.
    """
    known = [beam.isocentre_mm[0] for beam in plan.all_beams if beam.isocentre_mm is not None]
    if len(known) < len(plan.all_beams) and (known or isocentre_mm is None):
        raise InputError(f"{plan.name} lacks an isocentre. Give one with --isocentre X Y Z.")
    filled = replace(
        plan,
        beams=tuple(_filled_in(beam, plan, ct) for beam in plan.beams),
        proton_beams=tuple(_filled_in(beam, plan, ct) for beam in plan.proton_beams),
    )
    first_mm = known[0] if known else np.zeros(3)
    if isocentre_mm is None:
        placement = _frame_change(plan, ct, links)
    else:
        placement = np.eye(4)
        placement[:3, 3] = np.subtract(isocentre_mm, first_mm)
    placed_mm = transform_points(placement, first_mm)
    index = ct.grid.indices(placed_mm)
    if not ((index >= -0.5) & (index <= np.subtract(ct.grid.shape, 0.5))).all():
        raise InputError(
            f"The isocentre of {plan.name}, {placed_mm.round(1).tolist()} mm, lies outside "
            f"{ct.name} ({ct.grid}). Check that they belong together, or pass --isocentre X Y Z."
        )
    notes = [*plan.notes, *_assumptions(plan, ct, moved=isocentre_mm is not None)]
    return PlacedPlan(filled, placement, placed_mm, notes)


def on_machine(placed: PlacedPlan, name: str, machine: Machine) -> Treatment:
    """Add the machine, and notes on what is assumed where the plan is silent."""
    beams, notes = placed.plan.beams, list(placed.notes)
    if modes := {str(machine.mode_for(beam)) for beam in beams if beam.fluence is None}:
        notes.append(f"The plan states no fluence mode; used: {', '.join(sorted(modes))}.")
    if any(wedge.factor is None for beam in beams for wedge in beam.wedges):
        notes.append("The plan states no wedge factor; a typical one is used.")
    return Treatment(placed.plan, placed.placement, placed.isocentre_mm, notes, name, machine)


def aim_arc(structure: Structure, ct: Scan, *, machine: MachineSource | None) -> Treatment:
    """Plan a conformal arc on a structure, by default for the linac without a field."""
    name, model = load_machine(machine or "linac")
    grid = ct.grid.enclosing(_AIMING_MM, directions=AXIAL_DIRECTIONS)
    mask = rasterise(structure, grid)
    if not mask.array.any():
        raise InputError(
            f"{structure.name} lies outside {ct.name}. Check that they belong together."
        )
    stated = ct.acquisition.patient_position
    position = stated if stated in COUCH_TO_PATIENT else "HFS"
    arc = conformal_arc(mask, model, name=structure.name, patient_position=position)
    notes = [f"The plan is a conformal arc on {structure.name}, with the patient {position}."]
    return on_machine(replace(place_plan(arc, ct), notes=notes), name, model)


def with_frame_of(plan: Plan, structures: StructureSet | None) -> Plan:
    """Give a plan that names no frame, as Monaco's do, that of a structure set of its study."""
    if plan.frame_uid or not (plan.identity and structures and structures.identity):
        return plan
    frames = {structure.frame_uid for structure in structures.structures}
    if len(frames) == 1 and structures.identity.study_uid == plan.identity.study_uid:
        return replace(plan, frame_uid=frames.pop())
    return plan


def require_frame(frame_uid: str | None, name: str, links: FrameLinks | None) -> None:
    """Refuse a registration that would silently have no effect."""
    if links and not frame_uid:
        raise InputError(
            f"{name} names no frame of reference, so the registration cannot be applied. Pass "
            "images as DICOM, and a plan with its RTSTRUCT."
        )


def _filled_in(beam: AnyBeam, plan: Plan, ct: Scan) -> AnyBeam:
    position = beam.patient_position or ct.acquisition.patient_position
    if position not in COUCH_TO_PATIENT:
        raise InputError(
            f"The patient position of {plan.name} is {position or 'not stated'}. "
            f"Only {', '.join(COUCH_TO_PATIENT)} can be calculated."
        )
    isocentre_mm = beam.isocentre_mm
    if isocentre_mm is None:
        isocentre_mm = np.zeros((len(beam.gantry_deg), 3))
    return replace(beam, patient_position=position, isocentre_mm=isocentre_mm)


def _frame_change(plan: Plan, ct: Scan, links: FrameLinks | None) -> Floats:
    remedy = "Pass the treatment's REG as --registration, or place it with --isocentre X Y Z."
    require_frame(plan.frame_uid, plan.name, links)
    require_frame(ct.grid.frame_uid, ct.name, links)
    studies = {identity.study_uid for identity in (plan.identity, ct.identity) if identity}
    if plan.frame_uid is None and len(studies) > 1:
        raise InputError(
            f"{plan.name} names no frame of reference, and is of another study than "
            f"{ct.name}. Pass its RTSTRUCT as --structures, or give --isocentre X Y Z."
        )
    try:
        return frame_change(
            plan.frame_uid, ct.grid.frame_uid, names=(plan.name, ct.name), links=links
        )
    except InputError as error:
        raise InputError(f"{error} {remedy}") from None


def _assumptions(plan: Plan, ct: Scan, *, moved: bool) -> list[str]:
    notes = []
    if moved:
        notes.append("The plan is placed at the isocentre given.")
    elif not (plan.frame_uid and ct.grid.frame_uid):
        notes.append("No frame of reference links plan and image; coordinates are taken as given.")
    scanned = ct.acquisition.patient_position
    if scanned and (others := {b.patient_position or scanned for b in plan.all_beams} - {scanned}):
        notes.append(f"The scan is {scanned}, but the plan's {min(others)} is used.")
    return notes
