"""A photon treatment plan, with every control point filled in."""

from dataclasses import dataclass
from typing import Literal

from synthct.core.grid import Floats
from synthct.core.scan import Identity


@dataclass(frozen=True, eq=False)
class Collimator:
    """A pair of jaws, or one layer of leaves. Lengths are projected to the isocentre's plane.

    Attributes:
        axis: The axis along which it opens.
        positions_mm: The positions by control point, bank (negative, then positive) and pair.
        boundaries_mm: The leaf boundaries on the other axis, in ascending order. None for jaws.
    """

    axis: Literal["X", "Y"]
    positions_mm: Floats
    boundaries_mm: Floats | None = None


@dataclass(frozen=True, eq=False)
class Beam:
    """One treatment beam. Each array has a value per control point, interpolated linearly.

    Attributes:
        fluence: `STANDARD`, or the name of another mode, such as `FFF`; None if not stated.
        machine_name: The maker, model and name of the machine, as far as stated.
        monitor_units: The cumulative monitor units, summed over all fractions.
        gantry_deg: All angles follow IEC 61217. They are unwrapped, so may pass 0 and 360.
        isocentre_mm: The isocentre in patient (x, y, z), or None if it is not stated.
    """

    name: str
    energy_mv: float
    fluence: str | None
    source_distance_mm: float
    machine_name: str
    patient_position: str | None
    monitor_units: Floats
    gantry_deg: Floats
    collimator_deg: Floats
    couch_deg: Floats
    isocentre_mm: Floats | None
    collimators: tuple[Collimator, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    """The beams that deliver dose.

    Attributes:
        prescription_gy: The highest prescription stated for a target, for the whole course.
        name: The name used in messages, usually the path.
        notes: What was left out during reading.
    """

    beams: tuple[Beam, ...]
    frame_uid: str | None = None
    uid: str | None = None
    prescription_gy: float | None = None
    identity: Identity | None = None
    name: str = "The plan"
    notes: tuple[str, ...] = ()
