"""Photon transport through several images at once.

A photon interacts at regular sites along its ray, each weighted by the attenuation there and the
transmission so far. The sites, the scattering angles and every particle's random stream are the
same in all images; only the weights and the electrons' paths differ. So the difference between
two images' doses converges long before either dose does.
"""

import math
from typing import TypeAlias

from synthct.core.volume import Array
from synthct.dosimetry.electrons import follow_electron
from synthct.dosimetry.kernels import (
    WEIGHTS,
    Vector,
    Voxels,
    along,
    deflected,
    fraction,
    helper,
    interpolated,
    kernel,
    load,
    matter_in,
    prefetch,
    random_bits,
    scaled,
    store,
)
from synthct.dosimetry.physics import (
    COMPTON,
    COMPTON_QUANTILES,
    COMPTON_ROW_STEP,
    ELECTRON_MEV,
    KERMA,
    KNOCK_ON_MEV,
    MAX_MEV,
    MIN_MEV,
    PAIR,
    PHOTO,
    PHOTON_ROWS_PER_LOG,
    ROWS_PER_ROOT_MEV,
    TOTAL,
    WATER,
    Tables,
)

Products: TypeAlias = tuple[Vector, float, Vector, float]
"""The direction and energy of the photon that leaves an interaction, then of the electron."""

_SAMPLE_MM = 10.0  # Between the samples of attenuation along a ray.
# Softer photons hand less energy to each electron, so they need fewer sites for the same noise.
_FULLY_SPLIT_MEV, _LEAST_SPLIT = 2.0, 0.3
_SOFT_MEV = 0.4  # Below this, electrons go under 0.7 mm, and a site deposits their mean energy.
# Russian roulette. Photons below _CHEAP_MEV matter less, so they are kept fewer and heavier.
_CHEAP_MEV = 0.6
_LIGHTEST_RAY = 0.4
_LIGHTEST_SITE = 0.02
_EDGE_MM = 1e-6
_SPARE_ROWS = 2 + int(MAX_MEV / KNOCK_ON_MEV)  # The weights, and all the electrons of one site.


@kernel
def transport(
    voxels: Voxels,
    tables: Tables,
    energy_tally: Array,
    photons: Array,
    keys: Array,
    field_axis: Vector,
    tesla: float,
    splitting: int,
    stack: Array,
    stack_keys: Array,
) -> None:
    """Add to the tally, in MeV, what each photon and its descendants deposit in each image.

    A ray has up to `splitting` sites per mean free path of water.
    The stack is scratch space for waiting particles. Its last two rows hold the weights of the
    current ray and of the current site.
    """
    images = voxels.cells.shape[1]
    ray, site = stack[-1, WEIGHTS:], stack[-2, WEIGHTS:]
    for history in range(len(photons)):
        for column in range(WEIGHTS + images):
            stack[0, column] = photons[history, min(column, WEIGHTS)]
        stack_keys[0] = keys[history]
        waiting = 1
        while waiting:
            waiting -= 1
            (start, direction, mev), key = load(stack[waiting]), stack_keys[waiting]
            for image in range(images):
                ray[image] = stack[waiting, WEIGHTS + image]

            attenuation, spacing_mm, leg_mm, phase = _ray(tables, mev, splitting, key)
            # The kind of event is drawn as in water; the weights put that right.
            pair_chance = attenuation[WATER, PAIR] / attenuation[WATER, TOTAL]
            pair_chance *= mev > 2 * ELECTRON_MEV
            lightest_ray = _LIGHTEST_RAY * _usual_weight(mev)
            is_soft = mev < _SOFT_MEV
            local, lightest_site = (
                (KERMA, _usual_weight(mev)) if is_soft else (PHOTO, _LIGHTEST_SITE)
            )
            reached_mm, exit_mm = _span_inside(voxels, start, direction)
            sites = 2
            while reached_mm + leg_mm < exit_mm:
                leg_start = along(start, direction, reached_mm)
                _attenuate(voxels, attenuation, ray, leg_start, direction, leg_mm, phase)
                reached_mm, leg_mm = reached_mm + leg_mm, spacing_mm
                site_key = random_bits(key, sites)
                sites += 1
                if not _survives(ray, lightest_ray, site_key):
                    break
                position = along(start, direction, reached_mm)
                voxel = _voxel_at(voxels, position)
                _prefetch_leg(voxels, energy_tally, position, direction, spacing_mm, phase)

                is_pair = fraction(random_bits(site_key, 0)) < pair_chance
                chance = pair_chance if is_pair else 1 - pair_chance
                for image in range(images):
                    density, material = matter_in(voxels.cells[voxel, image])
                    exposure = ray[image] * spacing_mm * density
                    energy_tally[voxel, image] += exposure * attenuation[material, local] * mev
                    event = attenuation[material, PAIR if is_pair else COMPTON]
                    site[image] = exposure * event / chance
                if not _survives(site, lightest_site, random_bits(site_key, 1)):
                    continue

                event_key = random_bits(site_key, 2)
                if is_pair:
                    out, out_mev, heading, charged_mev = _pair(tables, direction, mev, event_key)
                else:
                    out, out_mev, heading, charged_mev = _compton(tables, direction, mev, event_key)
                # One annihilation photon of double weight, from this site, stands for both.
                copies = 2 if is_pair else 1
                axis, spare = field_axis, stack[waiting:-2]
                for particle in range(0 if is_soft else copies):
                    particle_key = random_bits(site_key, 4 + particle)
                    for image in range(images):
                        store(spare[0], position, heading, charged_mev)
                        follow_electron(
                            voxels, tables, energy_tally, image,
                            spare, site[image], particle_key, axis, tesla,
                        )  # fmt: skip
                    charged_mev, axis = mev - 2 * out_mev - charged_mev, scaled(axis, -1.0)

                lightest = _usual_weight(out_mev) / copies
                wanted = out_mev > MIN_MEV and _survives(site, lightest, random_bits(site_key, 6))
                if wanted and waiting < len(stack) - _SPARE_ROWS:
                    store(stack[waiting], position, out, out_mev)
                    for image in range(images):
                        stack[waiting, WEIGHTS + image] = copies * site[image]
                    stack_keys[waiting] = random_bits(site_key, 7)
                    its = _ray(tables, out_mev, splitting, stack_keys[waiting])
                    _prefetch_leg(voxels, energy_tally, position, out, its[2], its[3])
                    waiting += 1


@helper
def _ray(tables: Tables, mev: float, splitting: int, key: int) -> tuple[Array, float, float, float]:
    """Return the attenuation table, the sites' spacing, the first leg and the samples' phase."""
    attenuation = tables.photon[int(math.log(mev / MIN_MEV) * PHOTON_ROWS_PER_LOG + 0.5)]
    share = min(max(mev / _FULLY_SPLIT_MEV, _LEAST_SPLIT), 1.0)
    spacing_mm = 1 / (attenuation[WATER, TOTAL] * splitting * share)
    first_mm = spacing_mm * fraction(random_bits(key, 0))
    return attenuation, spacing_mm, first_mm, fraction(random_bits(key, 1))


@helper
def _prefetch_leg(
    voxels: Voxels, tally: Array, start: Vector, direction: Vector, length_mm: float, phase: float
) -> None:
    """Ask for what the next leg will read. Addresses beyond the grid do no harm here."""
    images, samples = tally.shape[1], int(length_mm / _SAMPLE_MM) + 1
    for sample in range(samples):
        place = along(start, direction, (sample + phase) * length_mm / samples)
        prefetch(voxels.cells, _voxel_at(voxels, place) * images)
    site = _voxel_at(voxels, along(start, direction, length_mm)) * images
    prefetch(voxels.cells, site)
    prefetch(tally, site)


@helper
def _voxel_at(voxels: Voxels, position: Vector) -> int:
    (nx, ny, _), (dx, dy, dz) = voxels.counts, voxels.size_mm
    x, y, z = position
    return (int(z * (1 / dz)) * ny + int(y * (1 / dy))) * nx + int(x * (1 / dx))


@helper
def _span_inside(voxels: Voxels, start: Vector, direction: Vector) -> tuple[float, float]:
    """Return the distances at which a ray enters and leaves the grid."""
    enters, leaves = 0.0, math.inf
    for axis in range(3):
        per_mm = 1 / (direction[axis] or 1e-30)
        low = (_EDGE_MM - start[axis]) * per_mm
        high = (voxels.counts[axis] * voxels.size_mm[axis] - _EDGE_MM - start[axis]) * per_mm
        enters, leaves = max(enters, min(low, high)), min(leaves, max(low, high))
    return enters, leaves


@helper
def _attenuate(
    voxels: Voxels,
    attenuation: Array,
    weights: Array,
    start: Vector,
    direction: Vector,
    length_mm: float,
    phase: float,
) -> None:
    """Multiply each image's weight by its transmission, from evenly spaced samples."""
    samples = int(length_mm / _SAMPLE_MM) + 1
    step_mm = length_mm / samples
    for image in range(len(weights)):
        total = 0.0
        for sample in range(samples):
            voxel = _voxel_at(voxels, along(start, direction, (sample + phase) * step_mm))
            density, material = matter_in(voxels.cells[voxel, image])
            total += density * attenuation[material, TOTAL]
        weights[image] *= math.exp(-total * step_mm)


@helper
def _usual_weight(mev: float) -> float:
    return max(1.0, _CHEAP_MEV / mev)


@helper
def _survives(weights: Array, lightest: float, bits: int) -> bool:
    """Play Russian roulette, once for all images, if even the largest weight is too light."""
    largest = 0.0
    for image in range(len(weights)):
        largest = max(largest, weights[image])
    if largest >= lightest:
        return True
    if fraction(bits) * lightest >= largest:
        return False
    for image in range(len(weights)):
        weights[image] *= lightest / largest
    return True


@helper
def _compton(tables: Tables, direction: Vector, mev: float, key: int) -> Products:
    row = math.sqrt(mev) * (ROWS_PER_ROOT_MEV / COMPTON_ROW_STEP) + fraction(random_bits(key, 0))
    turn = interpolated(tables.compton[int(row)], fraction(random_bits(key, 1)) * COMPTON_QUANTILES)
    out_mev = mev / (1 + turn * mev / ELECTRON_MEV)
    out = _scattered(tables, direction, 1 - turn, key)
    x, y, z = along(scaled(direction, mev), out, -out_mev)
    heading = scaled((x, y, z), 1 / math.sqrt(x * x + y * y + z * z + 1e-30))
    return out, out_mev, heading, mev - out_mev


@helper
def _pair(tables: Tables, direction: Vector, mev: float, key: int) -> Products:
    out = _scattered(tables, direction, 2 * fraction(random_bits(key, 0)) - 1, key)
    return out, ELECTRON_MEV, direction, (mev - 2 * ELECTRON_MEV) * fraction(random_bits(key, 1))


@helper
def _scattered(tables: Tables, direction: Vector, cosine: float, bits: int) -> Vector:
    sine = math.sqrt(max(1 - cosine * cosine, 0.0))
    return deflected(direction, cosine, sine, tables.azimuth, bits)
