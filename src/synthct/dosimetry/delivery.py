"""Turn a plan into photons in patient coordinates."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from synthct.core.errors import InputError
from synthct.core.grid import Floats
from synthct.core.plan import Beam, Plan
from synthct.dosimetry.apertures import EVEN_STEPS, apertures_of, draw_through
from synthct.dosimetry.engine import Photons
from synthct.dosimetry.machines import Machine
from synthct.dosimetry.physics import GY_PER_MEV_PER_MG, water_kerma_mev_per_mm

# From the couch's IEC 61217 axes to the patient's LPS.
COUCH_TO_PATIENT = {
    "HFS": np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "HFP": np.array([[-1, 0, 0], [0, 0, 1], [0, 1, 0]]),
    "FFS": np.array([[-1, 0, 0], [0, 0, -1], [0, -1, 0]]),
    "FFP": np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]),
}
_TRIAL_TRIES = 20_000


def to_couch(
    vectors: Floats, gantry_deg: ArrayLike, collimator_deg: ArrayLike, couch_deg: ArrayLike
) -> Floats:
    """Rotate vectors, whose first axis is (X, Y, Z), from the collimator's axes to the couch's."""
    x, y, z = vectors
    x, y = _rotated(x, y, collimator_deg)
    z, x = _rotated(z, x, gantry_deg)
    x, y = _rotated(x, y, np.negative(couch_deg))
    return np.array([x, y, z])


class Delivery:
    """A plan as a source for the engine.

    Attributes:
        photons: How many leave the machine in the whole course, counted as if the profile were
            flat. Each history stands for an equal share of them.
    """

    def __init__(self, plan: Plan, machine: Machine, placement: Floats) -> None:
        """`placement` is the rigid 4 x 4 matrix from the plan's coordinates to the image's."""
        beams = (_BeamSource(beam, machine, placement) for beam in plan.beams)
        self._beams = [beam for beam in beams if beam.photons > 0]
        self.photons = sum(beam.photons for beam in self._beams)
        if not self.photons:
            raise InputError(f"The jaws or leaves of {plan.name} never open. Check the export.")

    def __call__(self, histories: int, random: np.random.Generator) -> Iterator[Photons]:
        for beam in self._beams:
            yield beam.draw(histories * beam.photons / self.photons, random)


class _BeamSource:
    def __init__(self, beam: Beam, machine: Machine, placement: Floats) -> None:
        mode = machine.mode_for(beam)
        if mode is None or beam.isocentre_mm is None or beam.patient_position is None:
            raise ValueError(f"Beam '{beam.name}' needs a mode, an isocentre and a position.")
        if machine.field_tesla and np.ptp(beam.couch_deg):
            raise InputError(
                f"The couch turns during beam '{beam.name}', which cannot be followed in a "
                "magnetic field. Check the plan and --machine."
            )
        self._beam, self._machine, self._mode = beam, machine, mode
        self._mev = mode.equally_likely_mev()
        self._apertures = apertures_of(beam, machine, mode)
        self._to_patient = placement[:3, :3] @ COUCH_TO_PATIENT[beam.patient_position]
        self._isocentre_mm = placement[:3, :3] @ beam.isocentre_mm.T + placement[:3, 3:]
        room_field = np.array([0.0, machine.field_tesla, 0.0])
        self._field_tesla = self._to_patient @ to_couch(room_field, 0, 0, beam.couch_deg[0])

        exposure = self._apertures.exposure[-1]
        passed = self._through(_TRIAL_TRIES, key=0) if exposure else ()
        self._open_share = len(passed) / _TRIAL_TRIES
        gy_per_photon_per_mm2 = water_kerma_mev_per_mm(self._mev[4::8]).mean() * GY_PER_MEV_PER_MG
        self.photons = float(exposure * self._open_share * mode.gy_per_mu / gy_per_photon_per_mm2)

    def draw(self, histories: float, random: np.random.Generator) -> Photons:
        # The trial only shares the histories out. Its error cancels, as the count is not fixed.
        wanted = histories / self._open_share
        tries, key = math.ceil(wanted), int(random.integers(2**63))
        passed = self._through(tries, key=key)
        count, (moment, x, y) = len(passed), passed.T
        weights = wanted / tries * self._mode.relative_fluence(np.hypot(x, y))

        blur = self._machine.penumbra_sigma_mm * random.standard_normal((2, count))
        distance_mm = self._machine.source_distance_mm
        source = np.broadcast_to([[0], [0], [distance_mm]], (3, count))
        ray = np.array([x + blur[0], y + blur[1], -source[2]])
        beam = self._beam
        angles = [
            _interpolated(moment, a) for a in (beam.gantry_deg, beam.collimator_deg, beam.couch_deg)
        ]
        on_couch = to_couch(np.stack([source, ray / np.linalg.norm(ray, axis=0)], axis=1), *angles)
        start, direction = np.einsum("ij,jkn->kni", self._to_patient, on_couch)
        start += np.transpose([_interpolated(moment, values) for values in self._isocentre_mm])
        quantile = (np.arange(count) * EVEN_STEPS[-1] + random.random()) % 1
        mev = self._mev[(quantile * len(self._mev)).astype(int)]
        return Photons(start, direction, mev, weights, self._field_tesla, beam.bolus)

    def _through(self, tries: int, *, key: int) -> Floats:
        passed = np.empty((tries, 3))
        return passed[: draw_through(self._apertures, key, passed)]


def _interpolated(moments: Floats, values: Floats) -> Floats:
    """Interpolate between control points."""
    point = np.minimum(moments.astype(int), len(values) - 2)
    return np.asarray(values[point] + (moments - point) * np.diff(values)[point])


def _rotated(first: Floats, second: Floats, degrees: ArrayLike) -> tuple[Floats, Floats]:
    radians = np.radians(degrees, dtype=np.float32)  # Single precision has far faster sines.
    cosine, sine = np.cos(radians), np.sin(radians)
    return cosine * first - sine * second, sine * first + cosine * second
