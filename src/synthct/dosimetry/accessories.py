"""What wedges and blocks let through, in the collimator's X and Y at the isocentre."""

import math
from collections.abc import Sequence

import numpy as np

from synthct.core.grid import Floats
from synthct.core.plan import Beam, Block
from synthct.core.volume import Array
from synthct.dosimetry.machines import Mode
from synthct.dosimetry.physics import WATER, coefficients, water_kerma_mev_per_mm
from synthct.sampling.rasterise import fill_loops

BLOCK_PIXEL_MM = 0.5
_DEFINING_DEPTH_MM = 100.0
# In a 10 x 10 cm field, scatter makes up for some of the attenuation, and flattens the tilt.
_NET_ATTENUATION, _TILT_KEPT = 0.72, 0.93
_THIN_END_MM = 130.0  # Gives a 60 degree wedge the usual factor of 0.27 at 6 MV.
_LAST_GAP_MM = 5.0  # A dynamic wedge's jaw stops this short of the other.


def wedge_terms(beam: Beam, mode: Mode, jaws_mm: Floats) -> Floats:
    """Return a, b and c for each interval, such that the wedges transmit exp(a + b X + c Y).

    A wedge's angle is the tilt of the isodoses at 10 cm depth (IEC 60976), so the fluence must
    rise across the beam by its tangent times the rate at which dose falls there.

    Args:
        jaws_mm: By interval: the low and high X and Y of the opening.
    """
    terms = np.zeros((len(jaws_mm), 3))
    for wedge in beam.wedges:
        slope = math.tan(math.radians(wedge.angle_deg)) * _fall_per_mm(beam, mode) / _TILT_KEPT
        turn = math.radians(wedge.orientation_deg)
        to_thin_end = np.array([-math.sin(turn), math.cos(turn)])
        own = np.tile([-slope * _THIN_END_MM, *slope * to_thin_end], (len(terms), 1))
        if wedge.factor:
            own[:, 0] = math.log(wedge.factor)
        elif wedge.is_dynamic:
            own[:, 0] = -slope * ((jaws_mm * to_thin_end).max(axis=1).sum(axis=1) - _LAST_GAP_MM)
        terms += own * wedge.is_in[:-1, None]
    return terms


def _fall_per_mm(beam: Beam, mode: Mode) -> float:
    """Return the relative fall of dose along the axis, with the isocentre at the defining depth."""
    mev = mode.equally_likely_mev()[16::32]
    attenuation = sum(coefficients(name, mev)[WATER] for name in ("compton", "pair", "photo"))
    kerma = water_kerma_mev_per_mm(mev) * np.exp(-attenuation * _DEFINING_DEPTH_MM)
    mean = float(np.average(attenuation, weights=kerma))
    return _NET_ATTENUATION * mean + 2 / beam.source_distance_mm


def block_map(blocks: Sequence[Block], field_mm: tuple[float, float]) -> Array:
    """Return the transmission by Y and X, in pixels of `BLOCK_PIXEL_MM` centred on the axis."""
    if not blocks:
        return np.ones((1, 1), np.float32)
    size = np.ceil(np.divide(field_mm[::-1], BLOCK_PIXEL_MM)).astype(int)
    transmission, opening = np.ones(size, np.float32), np.zeros(size, bool)
    for block in blocks:
        inside = fill_loops([block.outline_mm[:, ::-1] / BLOCK_PIXEL_MM + (size - 1) / 2], (*size,))
        if block.is_aperture:
            opening |= inside
        else:
            transmission[inside] *= block.transmission
    transmission[~opening] *= min((b.transmission for b in blocks if b.is_aperture), default=1)
    return transmission
