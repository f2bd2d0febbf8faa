"""Electron and positron transport: continuous slowing down along straight segments.

A segment ends at a voxel face, a hinge, a kick or a collision. A hinge lies at a random point in
each stretch of equal scattering strength and gives the whole stretch's deflection. A kick turns
the particle about the magnetic field by a small fixed angle whenever its path has earned one, so
that in gas it follows a polygon with the true circle's length. A collision frees a knock-on
electron; without these, too few fast electrons would cross a gas gap in a field.

Most segments would be spent on the last millimetres, where a track coils up within a voxel. In
uniform matter, one hop to where the remaining energy lands on average replaces them.
"""

import math

from synthct.core.volume import Array
from synthct.dosimetry.kernels import (
    FAR_BIT,
    UNIFORM_BIT,
    WEIGHTS,
    Vector,
    Voxels,
    along,
    deflected,
    fraction,
    helper,
    interpolated,
    load,
    matter_in,
    random_bits,
    scaled,
    store,
)
from synthct.dosimetry.physics import (
    COLLISION_SHARE,
    ELECTRON_MEV,
    HINGE_STRENGTH,
    KNOCK_ON_MEV,
    KNOCK_ON_MEV_PER_MM,
    RANGE_RATE,
    ROWS,
    ROWS_PER_ROOT_MEV,
    ROWS_PER_ROOT_MM,
    SCATTERING,
    Tables,
)

# A particle stops where its range in its own voxel is below this: 150 keV in water.
_LAST_MM = 0.28
_MIN_WATER_RANGE_MM = 0.0025  # 10 keV, for gas.
_HOP_MM, _HOP_VOXELS = 3.0, 1.5  # The longest range that a hop replaces.
_HINGE_COSINE = math.exp(-HINGE_STRENGTH)
# Where energy goes as range to the power p, it lands range / (1 + p + scattering) further on.
_ENERGY_POWER = 0.75
# Without a field, few electrons return from far outside the body, and their paths in air are long.
_FAR_SURVIVAL = 0.1
_COLLISION_MM = KNOCK_ON_MEV / KNOCK_ON_MEV_PER_MM
_KICK_RAD = 0.2
_KICK_COSINE, _KICK_TANGENT = math.cos(_KICK_RAD), math.tan(_KICK_RAD)
_MEV_PER_TESLA_MM = 0.299792458
_NEVER = 1e30


@helper
def follow_electron(
    voxels: Voxels,
    tables: Tables,
    energy_tally: Array,
    image: int,
    stack: Array,
    first_weight: float,
    key: int,
    field_axis: Vector,
    tesla: float,
) -> None:
    """Add the energy of the electron in `stack[0]`, and of its knock-ons, to one image's tally.

    For a positron, reverse `field_axis`; its few knock-ons then turn with it.
    """
    (nx, ny, nz), (dx, dy, dz) = voxels.counts, voxels.size_mm
    bending = _MEV_PER_TESLA_MM * tesla
    hop_mm = min(_HOP_MM, _HOP_VOXELS * min(dx, dy, dz))
    stack[0, WEIGHTS], waiting = first_weight, 1
    while waiting:
        waiting -= 1
        weight = stack[waiting, WEIGHTS]
        may_die = weight == first_weight and not tesla
        position, direction, mev = load(stack[waiting])
        key = random_bits(key, 0)
        i, j, k = int(position[0] / dx), int(position[1] / dy), int(position[2] / dz)
        range_mm = _water_range_mm(tables, mev)
        momentum = _momentum(mev)
        row = math.sqrt(range_mm) * ROWS_PER_ROOT_MM
        hinges, collisions = 0, 0
        hinge_at = fraction(random_bits(key, 1))
        scattering_left = HINGE_STRENGTH * hinge_at
        turn_left = _KICK_RAD * fraction(random_bits(key, 2))
        collide_at_mm = range_mm - _COLLISION_MM * fraction(random_bits(key, 3))

        while 0 <= i < nx and 0 <= j < ny and 0 <= k < nz:
            voxel = (k * ny + j) * nx + i
            cell = voxels.cells[voxel, image]
            density, material = matter_in(cell)
            if cell & FAR_BIT and may_die:
                if fraction(random_bits(key, 2)) > _FAR_SURVIVAL:
                    break
                weight, may_die = weight / _FAR_SURVIVAL, False
            if range_mm < max(_LAST_MM * density, _MIN_WATER_RANGE_MM):
                energy_tally[voxel, image] += weight * mev
                break
            rate = density * tables.electron[material, int(row), RANGE_RATE]
            scattering = tables.electron[material, int(row), SCATTERING]
            deposited_share = tables.electron[material, int(row), COLLISION_SHARE]
            to_hop = (range_mm - hop_mm * density) / rate if cell & UNIFORM_BIT else _NEVER
            if to_hop < 1e-6:
                mean_mm = range_mm / ((1 + _ENERGY_POWER + scattering) * rate)
                if tesla:
                    turn = mean_mm * bending / momentum
                    direction = _turned(direction, field_axis, 1 / (1 + turn * turn), turn)
                direction = _hinged(tables, direction, random_bits(key, 1))
                line = scaled(direction, 2 * mean_mm / _HINGE_COSINE)
                left_mev = weight * mev * (1 + deposited_share) / 2
                _spread(voxels, energy_tally, image, position, (i, j, k), line, left_mev)
                break

            to_x = _to_face(position[0], direction[0], i, dx)
            to_y = _to_face(position[1], direction[1], j, dy)
            to_z = _to_face(position[2], direction[2], k, dz)
            to_hinge = range_mm * scattering_left / ((scattering + scattering_left / 2) * rate)
            to_kick = turn_left * momentum / bending if tesla else _NEVER
            to_collision = min(range_mm - collide_at_mm, range_mm / 2) / rate
            to_event = min(min(to_kick, to_hop), min(to_hinge, to_collision))
            step = min(min(to_x, to_y), min(to_z, to_event))

            position = along(position, direction, step)
            scattering_left -= scattering * step * rate / (range_mm - step * rate / 2)
            range_mm -= step * rate
            row = math.sqrt(range_mm) * ROWS_PER_ROOT_MM
            mev, earlier_mev = interpolated(tables.energy_mev, row), mev
            energy_tally[voxel, image] += weight * deposited_share * (earlier_mev - mev)
            if tesla:
                momentum, earlier_momentum = _momentum(mev), momentum
                turn_left -= 2 * step * bending / (momentum + earlier_momentum)

            if step == to_hinge:
                hinges += 1
                bits = random_bits(key, 3 + hinges)
                direction = _hinged(tables, direction, bits)
                scattering_left = HINGE_STRENGTH * (1 - hinge_at + fraction(bits))
                hinge_at = fraction(bits)
            elif step == to_x:
                i += 1 if direction[0] > 0 else -1
            elif step == to_y:
                j += 1 if direction[1] > 0 else -1
            elif step == to_z:
                k += 1 if direction[2] > 0 else -1
            elif range_mm < collide_at_mm + 1e-9:
                collisions += 1
                bits = random_bits(key, -collisions)
                handed_mev = KNOCK_ON_MEV / fraction(bits)
                if handed_mev < mev / 2:
                    cosine = handed_mev * _momentum(mev) / (mev * _momentum(handed_mev))
                    sine = math.sqrt(1 - cosine * cosine)
                    heading = deflected(direction, cosine, sine, tables.azimuth, bits)
                    store(stack[waiting], position, heading, handed_mev)
                    stack[waiting, WEIGHTS] = weight
                    waiting += 1
                    mev -= handed_mev
                    range_mm, momentum = _water_range_mm(tables, mev), _momentum(mev)
                    row = math.sqrt(range_mm) * ROWS_PER_ROOT_MM
                collide_at_mm = range_mm - _COLLISION_MM
            if turn_left < 1e-6:
                direction = _turned(direction, field_axis, _KICK_COSINE, _KICK_TANGENT)
                turn_left += _KICK_RAD


@helper
def _spread(
    voxels: Voxels,
    energy_tally: Array,
    image: int,
    start: Vector,
    index: tuple[int, int, int],
    line: Vector,
    mev: float,
) -> None:
    """Deposit evenly by mass along a line, which stretches where the matter gets lighter.

    Unlike a point, a line changes little between similar images.
    """
    (nx, ny, nz), (dx, dy, dz), (i, j, k) = voxels.counts, voxels.size_mm, index
    per_density = 1 / matter_in(voxels.cells[(k * ny + j) * nx + i, image])[0]
    done, left = 0.0, 1.0
    while left > 0 and 0 <= i < nx and 0 <= j < ny and 0 <= k < nz:
        to_x = _to_face(start[0], line[0], i, dx)
        to_y = _to_face(start[1], line[1], j, dy)
        to_z = _to_face(start[2], line[2], k, dz)
        reached, voxel = min(to_x, to_y, to_z), (k * ny + j) * nx + i
        share = min((reached - done) * matter_in(voxels.cells[voxel, image])[0] * per_density, left)
        energy_tally[voxel, image] += mev * share
        done, left = reached, left - share
        i += (reached == to_x) * (1 if line[0] > 0 else -1)
        j += (reached == to_y) * (1 if line[1] > 0 else -1)
        k += (reached == to_z) * (1 if line[2] > 0 else -1)


@helper
def _water_range_mm(tables: Tables, mev: float) -> float:
    return interpolated(tables.range_mm, math.sqrt(mev) * ROWS_PER_ROOT_MEV)


@helper
def _momentum(mev: float) -> float:
    return math.sqrt(mev * (mev + 2 * ELECTRON_MEV))


@helper
def _to_face(position: float, direction: float, index: int, size_mm: float) -> float:
    ahead_mm = (index + (direction > 0)) * size_mm - position
    return (abs(ahead_mm) + 1e-9) / abs(direction)


@helper
def _hinged(tables: Tables, direction: Vector, bits: int) -> Vector:
    angle = (bits >> 16) & (ROWS - 1)
    cosine, sine = tables.hinge[angle, 0], tables.hinge[angle, 1]
    return deflected(direction, cosine, sine, tables.azimuth, bits)


@helper
def _turned(direction: Vector, axis: Vector, kept: float, tangent: float) -> Vector:
    """Turn about the field, keeping a share of the motion across it.

    The force on an electron is along axis x direction.
    """
    (x, y, z), (a, b, c) = direction, axis
    force = (b * z - c * y, c * x - a * z, a * y - b * x)
    turned = along(scaled(direction, kept), force, kept * tangent)
    return along(turned, axis, (a * x + b * y + c * z) * (1 - kept))
