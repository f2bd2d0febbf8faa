"""Draw the moments and places at which photons get past a beam's jaws and leaves."""

from typing import NamedTuple

import numpy as np

from synthct.core.plan import Beam
from synthct.core.volume import Array
from synthct.dosimetry.kernels import fraction, helper, kernel, random_bits
from synthct.dosimetry.machines import Machine

_FAR_MM = 1e9
_MOST_TRIES_PER_PHOTON = 2000


class Apertures(NamedTuple):
    """A beam's collimators, padded to one size. Jaws count as one very wide pair of leaves.

    Attributes:
        exposure: The running sum, from 0, of each interval's monitor units times its window's area.
        window_mm: By interval: the low and high X and Y of a rectangle that holds its aperture.
        axis: By collimator: 0 if it opens along X, 1 along Y.
        transmission: By collimator.
        boundaries_mm: By collimator: where each pair begins. Closed pairs lie beyond both ends.
        positions_mm: By collimator, control point, pair and bank.
    """

    exposure: Array
    window_mm: Array
    axis: Array
    transmission: Array
    boundaries_mm: Array
    positions_mm: Array


def apertures_of(beam: Beam, machine: Machine) -> Apertures:
    """Lay a beam out for `draw_through`."""
    count, points = len(beam.collimators), len(beam.monitor_units)
    pairs = max(collimator.positions_mm.shape[2] for collimator in beam.collimators) + 2
    boundaries, positions = np.full((count, pairs), _FAR_MM), np.zeros((count, points, pairs, 2))
    axes, transmission = np.array(["XY".index(c.axis) for c in beam.collimators]), np.zeros(count)
    low = np.tile(np.divide(machine.largest_field_mm, -2), (points - 1, 1))
    high = -low
    for index, (collimator, axis) in enumerate(zip(beam.collimators, axes, strict=True)):
        own = collimator.positions_mm
        positions[index, :, 1 : own.shape[2] + 1] = own.swapaxes(1, 2)
        if collimator.boundaries_mm is None:
            boundaries[index, :2] = -_FAR_MM
            low[:, axis] = np.maximum(low[:, axis], np.minimum(own[:-1, 0, 0], own[1:, 0, 0]))
            high[:, axis] = np.minimum(high[:, axis], np.maximum(own[:-1, 1, 0], own[1:, 1, 0]))
        else:
            boundaries[index, : own.shape[2] + 2] = [-_FAR_MM, *collimator.boundaries_mm]
            transmission[index] = machine.leaf_transmission
    exposure = np.diff(beam.monitor_units) * np.maximum(high - low, 0).prod(axis=1)
    window = np.stack([low, high], axis=1)
    return Apertures(np.cumsum([0, *exposure]), window, axes, transmission, boundaries, positions)


@kernel
def draw_through(apertures: Apertures, key: int, passed: Array) -> tuple[int, int]:
    """Fill rows with a fractional control point, X and Y; return how many, and how many tries."""
    count = tries = 0
    while count < len(passed) and tries < _MOST_TRIES_PER_PHOTON * len(passed):
        own = random_bits(key, tries)
        tries += 1
        point = _bin_of(apertures.exposure, fraction(own) * apertures.exposure[-1])
        low, high = apertures.window_mm[point, 0], apertures.window_mm[point, 1]
        x = low[0] + fraction(random_bits(own, 0)) * (high[0] - low[0])
        y = low[1] + fraction(random_bits(own, 1)) * (high[1] - low[1])
        moment = fraction(random_bits(own, 2))
        chance = 1.0
        for index in range(len(apertures.axis)):
            along, across = (y, x) if apertures.axis[index] else (x, y)
            pair = _bin_of(apertures.boundaries_mm[index], across)
            before = apertures.positions_mm[index, point, pair]
            after = apertures.positions_mm[index, point + 1, pair]
            opens = before[0] + moment * (after[0] - before[0])
            closes = before[1] + moment * (after[1] - before[1])
            if not opens < along < closes:
                chance *= apertures.transmission[index]
        if fraction(random_bits(own, 3)) < chance:
            passed[count, 0], passed[count, 1], passed[count, 2] = point + moment, x, y
            count += 1
    return count, tries


@helper
def _bin_of(edges: Array, value: float) -> int:
    """Return the index of the last edge at or below a value; it compiles faster than numpy's."""
    low, count = 0, len(edges)
    while count > 1:
        half = count >> 1
        low += half * (edges[low + half] <= value)
        count -= half
    return low
