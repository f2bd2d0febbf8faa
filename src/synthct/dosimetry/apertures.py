"""Draw when and where photons get past a beam's jaws, leaves, wedges and blocks."""

import math
from typing import NamedTuple

import numpy as np

from synthct.core.grid import Floats
from synthct.core.plan import Beam
from synthct.core.volume import Array
from synthct.dosimetry.accessories import BLOCK_PIXEL_MM, block_map, wedge_terms
from synthct.dosimetry.kernels import fraction, helper, kernel, random_bits
from synthct.dosimetry.machines import Machine, Mode

_FAR_MM = 1e9
# Multiples of these, modulo 1, fill a cube far more evenly than random points do.
EVEN_STEPS = tuple(1.1673039782614187**-power for power in (1, 2, 3, 4))


class Apertures(NamedTuple):
    """A beam's collimators, padded to one size. Jaws count as one very wide pair of leaves.

    Each interval between control points has two windows. The first surrounds its open leaves. The
    second is the rest of the jaws' opening, where only leakage passes and few tries are needed.

    Attributes:
        exposure: The running sum, from 0, of each window's monitor units, area and ceiling.
        window_mm: By window: its low and high X and Y.
        ceiling: By window: the most that passes anywhere in it.
        axis: By collimator: 0 if it opens along X, 1 along Y.
        transmission: By collimator.
        boundaries_mm: By collimator: where each pair begins. Closed pairs lie beyond both ends.
        positions_mm: By collimator, control point, pair and bank.
        wedge: By interval; see `wedge_terms`.
        blocks: See `block_map`.
    """

    exposure: Array
    window_mm: Array
    ceiling: Array
    axis: Array
    transmission: Array
    boundaries_mm: Array
    positions_mm: Array
    wedge: Array
    blocks: Array


def apertures_of(beam: Beam, machine: Machine, mode: Mode) -> Apertures:
    """Lay a beam out for `draw_through`."""
    count, points = len(beam.collimators), len(beam.monitor_units)
    pairs = max(collimator.positions_mm.shape[2] for collimator in beam.collimators) + 2
    boundaries, positions = np.full((count, pairs), _FAR_MM), np.zeros((count, points, pairs, 2))
    axes, transmission = np.array(["XY".index(c.axis) for c in beam.collimators]), np.zeros(count)
    # By interval, window, low or high end, and axis.
    windows = np.tile(np.outer([-0.5, 0.5], machine.largest_field_mm), (points - 1, 2, 1, 1))
    for index, (collimator, axis) in enumerate(zip(beam.collimators, axes, strict=True)):
        own, edges = collimator.positions_mm, collimator.boundaries_mm
        positions[index, :, 1 : own.shape[2] + 1] = own.swapaxes(1, 2)
        if edges is None:
            boundaries[index, :2] = -_FAR_MM
            _narrow(windows[..., axis], *_swept(own))
            continue
        boundaries[index, : own.shape[2] + 2] = [-_FAR_MM, *edges]
        transmission[index] = machine.leaf_transmission
        is_open = own[:, 1] > own[:, 0]
        is_open = is_open[:-1] | is_open[1:]
        for side, (low, high) in ((axis, _swept(own)), (1 - axis, (edges[:-1], edges[1:]))):
            low = np.where(is_open, low, _FAR_MM).min(axis=1, keepdims=True)
            high = np.where(is_open, high, -_FAR_MM).max(axis=1, keepdims=True)
            _narrow(windows[:, :1, :, side], low, high)
    wedge = wedge_terms(beam, mode, windows[:, 1])
    area_mm2 = np.maximum(windows[:, :, 1] - windows[:, :, 0], 0).prod(axis=-1)
    highest = (windows[:, 1] * wedge[:, None, 1:]).max(axis=1).sum(axis=1)
    ceiling = np.outer(np.exp(wedge[:, 0] + highest), [1, transmission.max()])
    exposure = np.cumsum([0, *(np.diff(beam.monitor_units)[:, None] * area_mm2 * ceiling).ravel()])
    blocks = block_map(beam.blocks, machine.largest_field_mm)
    layout = (axes, transmission, boundaries, positions, wedge, blocks)
    return Apertures(exposure, windows.reshape(-1, 2, 2), ceiling.ravel(), *layout)


def _swept(positions_mm: Floats) -> tuple[Floats, Floats]:
    """Return how far each pair opens on either side during each interval."""
    before, after = positions_mm[:-1], positions_mm[1:]
    return np.minimum(before[:, 0], after[:, 0]), np.maximum(before[:, 1], after[:, 1])


def _narrow(ends_mm: Floats, low_mm: Floats, high_mm: Floats) -> None:
    ends_mm[..., 0] = np.maximum(ends_mm[..., 0], low_mm)
    ends_mm[..., 1] = np.minimum(ends_mm[..., 1], high_mm)


@kernel
def draw_through(apertures: Apertures, key: int, passed: Array) -> int:
    """Try once per row; list the fractional control point, X and Y of those that pass.

    The tries are spread evenly in time. Neighbours then cross the same voxels, which stay cached.
    """
    tries, count, window = len(passed), 0, 0
    rows, columns = apertures.blocks.shape
    for attempt in range(tries):
        own = random_bits(key, attempt)
        while apertures.exposure[window + 1] < (
            (attempt + fraction(own)) / tries * apertures.exposure[-1]
        ):
            window += 1
        point = window // 2
        low, high = apertures.window_mm[window, 0], apertures.window_mm[window, 1]
        x = low[0] + _evenly(key, attempt, 0) * (high[0] - low[0])
        y = low[1] + _evenly(key, attempt, 1) * (high[1] - low[1])
        low, high = apertures.window_mm[2 * point, 0], apertures.window_mm[2 * point, 1]
        if window % 2 and low[0] < x < high[0] and low[1] < y < high[1]:
            continue
        moment = fraction(random_bits(own, 0))
        wedge = apertures.wedge[point]
        chance = math.exp(wedge[0] + wedge[1] * x + wedge[2] * y)
        row = min(max(int(y / BLOCK_PIXEL_MM + rows / 2), 0), rows - 1)
        column = min(max(int(x / BLOCK_PIXEL_MM + columns / 2), 0), columns - 1)
        chance *= apertures.blocks[row, column]
        for index in range(len(apertures.axis)):
            along, across = (y, x) if apertures.axis[index] else (x, y)
            pair = _bin_of(apertures.boundaries_mm[index], across)
            before = apertures.positions_mm[index, point, pair]
            after = apertures.positions_mm[index, point + 1, pair]
            opens = before[0] + moment * (after[0] - before[0])
            closes = before[1] + moment * (after[1] - before[1])
            if not opens < along < closes:
                chance *= apertures.transmission[index]
        if _evenly(key, attempt, 2) * apertures.ceiling[window] < chance:
            passed[count, 0], passed[count, 1], passed[count, 2] = point + moment, x, y
            count += 1
    return count


@helper
def _evenly(key: int, attempt: int, axis: int) -> float:
    """Return a coordinate of an even sequence, whose random start keeps it unbiased."""
    place = attempt * EVEN_STEPS[axis] + fraction(random_bits(key, -1 - axis))
    return place - math.floor(place)


@helper
def _bin_of(edges: Array, value: float) -> int:
    """Return the index of the last edge at or below a value; it compiles faster than numpy's."""
    low, count = 0, len(edges)
    while count > 1:
        half = count >> 1
        low += half * (edges[low + half] <= value)
        count -= half
    return low
