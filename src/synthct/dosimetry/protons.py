"""Where the spots of a proton beam go, and how far they reach in water."""

import numpy as np
from numpy.typing import ArrayLike

from synthct.core.grid import Floats, transform_points
from synthct.core.plan import ProtonBeam
from synthct.dosimetry.delivery import COUCH_TO_PATIENT, to_couch

# MeV and mm: the CSDA range in water, from NIST PSTAR (Berger et al., doi:10.18434/T4NC7P).
_PSTAR = {
    10: 1.230, 20: 4.260, 30: 8.853, 40: 14.89, 50: 22.27, 60: 30.93, 70: 40.80, 80: 51.84,
    90: 63.98, 100: 77.18, 125: 114.56, 150: 157.75, 175: 206.24, 200: 259.59, 225: 317.42,
    250: 379.39, 275: 445.17, 300: 514.51, 350: 662.81,
}  # fmt: skip
_START_MM = 1000.0  # Before the isocentre, and outside any patient.


def water_range_mm(mev: ArrayLike) -> Floats:
    """Return the mean range, which lies near the distal 80% of the Bragg peak."""
    return np.asarray(np.exp(np.interp(np.log(mev), *np.log([*_PSTAR.items()]).T)))


def spot_rays(beam: ProtonBeam, placement: Floats) -> tuple[Floats, Floats]:
    """Return each spot's start and direction in the image's coordinates."""
    if beam.isocentre_mm is None or beam.patient_position is None:
        raise ValueError(f"Beam '{beam.name}' needs an isocentre and a position.")
    count = len(beam.spots_mm)
    aim = np.vstack([beam.spots_mm.T, np.zeros(count)])
    ray = np.vstack([(beam.spots_mm / beam.source_distances_mm).T, -np.ones(count)])
    ray /= np.linalg.norm(ray, axis=0)
    to_patient = placement[:3, :3] @ COUCH_TO_PATIENT[beam.patient_position]
    aim, ray = (
        (to_patient @ to_couch(v, beam.gantry_deg, 0, beam.couch_deg)).T for v in (aim, ray)
    )
    return transform_points(placement, beam.isocentre_mm) + aim - _START_MM * ray, ray
