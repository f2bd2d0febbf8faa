"""A simple conformal arc, for when there is no plan yet."""

from functools import partial

import numpy as np

from synthct.core.errors import InputError
from synthct.core.grid import Floats
from synthct.core.plan import Beam, Collimator, Plan
from synthct.core.volume import Volume
from synthct.dosimetry.delivery import COUCH_TO_PATIENT, to_couch
from synthct.dosimetry.machines import Machine

_MARGIN_MM = 5.0
_LEAF_MM = 5.0
_STEP_DEG = 10
_MONITOR_UNITS = 300.0


def conformal_arc(target: Volume, machine: Machine, *, name: str, patient_position: str) -> Plan:
    """Return a full arc in the machine's first mode, with leaves that follow a mask."""
    points_mm = target.grid.points_mm(np.argwhere(target.array))
    isocentre_mm = (points_mm.min(axis=0) + points_mm.max(axis=0)) / 2
    on_couch = (points_mm - isocentre_mm) @ COUCH_TO_PATIENT[patient_position]
    gantry_deg = np.arange(-180.0, 181.0, _STEP_DEG)
    view_at = partial(_beams_eye_view, on_couch, machine.source_distance_mm)
    reach_mm = _MARGIN_MM + float(target.grid.spacing_mm.mean()) / 2
    half_mm = (
        np.max([np.abs(view_at(angle)).max(axis=1) for angle in gantry_deg], axis=0) + reach_mm
    )
    if (2 * half_mm > machine.largest_field_mm).any():
        raise InputError(
            f"An arc on {name} needs a field of {2 * half_mm[0]:.0f} x {2 * half_mm[1]:.0f} mm, "
            "more than the machine has. Choose a smaller structure."
        )
    rows = np.ceil(half_mm[1] / _LEAF_MM)
    boundaries_mm = np.arange(-rows, rows + 1) * _LEAF_MM
    leaves = np.array([_leaves_round(view_at(a), boundaries_mm, reach_mm) for a in gantry_deg])
    count, mode = len(gantry_deg), machine.modes[0]
    x_jaws, y_jaws = (np.tile([[-half], [half]], (count, 1, 1)) for half in half_mm)
    beam = Beam(
        name=f"Arc on {name}",
        energy_mv=mode.energy_mv,
        fluence=mode.fluence.upper(),
        source_distance_mm=machine.source_distance_mm,
        machine_name="",
        patient_position=patient_position,
        monitor_units=np.linspace(0, _MONITOR_UNITS, count),
        gantry_deg=gantry_deg,
        collimator_deg=np.zeros(count),
        couch_deg=np.zeros(count),
        isocentre_mm=np.tile(isocentre_mm, (count, 1)),
        collimators=(
            Collimator("X", x_jaws),
            Collimator("Y", y_jaws),
            Collimator("X", leaves, boundaries_mm),
        ),
    )
    return Plan((beam,), frame_uid=target.grid.frame_uid, name=f"the arc on {name}")


def _beams_eye_view(on_couch: Floats, source_distance_mm: float, gantry_deg: float) -> Floats:
    """Return the X and Y of points, projected from the source to the isocentre's plane."""
    x, y, z = (on_couch @ to_couch(np.eye(3), gantry_deg, 0, 0)).T
    return np.asarray(np.array([x, y]) * source_distance_mm / (source_distance_mm - z))


def _leaves_round(view: Floats, boundaries_mm: Floats, reach_mm: float) -> Floats:
    x, y = view
    positions = np.zeros((2, len(boundaries_mm) - 1))
    for pair, middle_mm in enumerate(boundaries_mm[:-1] + _LEAF_MM / 2):
        near = x[np.abs(y - middle_mm) <= reach_mm + _LEAF_MM / 2]
        if len(near):
            positions[:, pair] = near.min() - reach_mm, near.max() + reach_mm
    return positions
