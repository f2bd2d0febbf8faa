"""Trace proton spots, or rays to a target, through two images of stopping power."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from synthct.core.grid import Floats
from synthct.core.plan import ProtonBeam
from synthct.core.volume import Array, Volume
from synthct.dosimetry.delivery import COUCH_TO_PATIENT, to_couch
from synthct.dosimetry.density import AIR_DENSITY
from synthct.dosimetry.protons import spot_rays, water_range_mm
from synthct.recalculation.densities import DoseGridImages
from synthct.sampling.rays import trace

_AIR = 2 * AIR_DENSITY  # A machine's ranges are measured through the air before the patient.
_STEP_DEG = 15
_UNTESTED_MM = 5.0


@dataclass(frozen=True, eq=False)
class Rays:
    """The rays of one beam that meet the patient. Each array has a value for each.

    Attributes:
        view_mm: X and Y in the beam's-eye view.
        end_mm: The patient (x, y, z) at which it stops or leaves the body, on the reference.
        depth_mm: For a spot, from the skin to where it stops on the reference. For a ray to a
            target, the water-equivalent depth there.
        shift_mm: How much deeper that is on the synthetic CT.
        is_tested: False if it crosses a part that only one image shows, or an override.
        leaves_body: For a spot, whether it goes right through the patient on the reference.
        shared_mm: The water that it crosses outside the body, where only one image shows any.
    """

    name: str
    gantry_deg: float
    couch_deg: float
    view_mm: Floats
    weights: Floats
    end_mm: Floats
    depth_mm: Floats
    shift_mm: Floats
    is_tested: Array
    leaves_body: Array
    shared_mm: Floats


class Tracer:
    """Follows rays through both images of a patient."""

    def __init__(self, patient: DoseGridImages) -> None:
        self._patient = patient
        untested = patient.body & (~patient.covered | patient.overridden)
        # Beyond its first and last slice, an image shows nothing of a patient who goes on there.
        ends = np.zeros(patient.grid.shape, bool)
        ends[[0, -1]] = patient.body[[0, -1]]
        cut_off = np.float32(2 * _UNTESTED_MM / patient.grid.spacing_mm[0])
        self._untested = Volume(untested + ends * cut_off, patient.grid)
        self._body = Volume(patient.body.astype(np.float32), patient.grid)

    def spots(self, beam: ProtonBeam, placement: Floats) -> Rays:
        """Find where each spot stops. Behind the last matter, it goes on as if in water."""
        starts, directions = spot_rays(beam, placement)
        range_mm = water_range_mm(beam.energy_mev) - beam.upstream_mm
        stops_mm = []
        for image in self._patient.densities:
            if (bolus := self._patient.bolus.get(beam.bolus)) is not None:
                image = image.with_array(np.maximum(image.array, bolus))
            found = trace(image, starts, directions, limit_mm=range_mm, least=_AIR)
            stops_mm.append(found.reached_mm + range_mm - found.integral_mm)
        before, after = stops_mm
        skin_mm = trace(self._body, starts, directions, limit_mm=1e-6).reached_mm
        exit_mm = trace(self._body, starts, directions).reached_mm
        untested_mm = trace(self._untested, starts, directions, length_mm=before).integral_mm
        # A spot that only one image stops has no end in the other, and counts as a large shift.
        used = (skin_mm > 0) & (np.maximum(before, after) > skin_mm)
        columns: tuple[Array, ...] = (
            *(
                beam.spots_mm,
                beam.weights,
                starts + np.minimum(before, exit_mm)[:, None] * directions,
            ),
            *(before - skin_mm, np.clip(after - before, -range_mm, range_mm)),
            *(untested_mm < _UNTESTED_MM, before > exit_mm),
            self._shared_mm(starts, directions, before),
        )
        angles = float(beam.gantry_deg[0] % 360), float(beam.couch_deg[0] % 360)
        return Rays(beam.name, *angles, *(column[used] for column in columns))

    def all_round(self, points_mm: Floats, *, patient_position: str) -> Iterator[Rays]:
        """Find the water-equivalent depth of points along parallel rays, for each gantry angle."""
        ones = np.ones(len(points_mm))
        for gantry_deg in range(0, 360, _STEP_DEG):
            axes = COUCH_TO_PATIENT[patient_position] @ to_couch(np.eye(3), gantry_deg, 0, 0)
            outward = np.round(axes[:, 2], 6)
            before, after = (
                trace(image, points_mm, outward, least=_AIR).integral_mm
                for image in self._patient.densities
            )
            is_tested = trace(self._untested, points_mm, outward).integral_mm < _UNTESTED_MM
            view_mm = (points_mm - points_mm.mean(axis=0)) @ axes[:, :2]
            yield Rays(
                *(f"Gantry {gantry_deg}", gantry_deg, 0, view_mm, ones, points_mm),
                *(before, after - before, is_tested, ones < 0, self._shared_mm(points_mm, outward)),
            )

    def _shared_mm(
        self, starts: Floats, directions: Floats, length_mm: ArrayLike = math.inf
    ) -> Floats:
        if (shared := self._patient.shared) is None:
            return np.zeros(len(starts))
        return trace(shared.density, starts, directions, length_mm=length_mm).integral_mm
