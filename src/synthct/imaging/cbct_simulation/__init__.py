"""Simulate a cone-beam CT from a CT, for training without real pairs."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from synthct.core.errors import InputError
from synthct.core.grid import Floats, Grid, bounding_box
from synthct.core.hounsfield import AIR_HU, BONE_ABOVE_HU, GAS_BELOW_HU, METAL_ABOVE_HU
from synthct.core.scan import Scan
from synthct.core.volume import Array, Volume
from synthct.imaging.cbct_simulation.artefacts import (
    measured_integrals,
    shift_soft_tissue,
    views_in_motion,
)
from synthct.imaging.cbct_simulation.cone_beam import SOURCE_MM, Detector, project, reconstruct
from synthct.imaging.morphology import axial, on_axes_of
from synthct.imaging.smoothing import smooth
from synthct.sampling.resample import resample

__all__ = ["simulate_cbct"]

_WATER_PER_MM = 0.02
_VIEWS = 180
_PIXELS_ACROSS = 170
_MAX_EXTRAPOLATION_MM = 130.0


def simulate_cbct(
    ct: Volume, *, seed: int, diameter_mm: float | None = None, centre_mm: ArrayLike | None = None
) -> Scan:
    """Return a simulated CBCT on the CT's grid, with a random scanner and patient set-up.

    It has scatter, beam hardening, noise, motion streaks, crescents, rings, truncation, the
    streaks and dark bands of metal, and an uncalibrated grey scale. Air is near -1000, or for one
    seed in five near 0, and the image is padded with that beyond its `field_of_view`.

    Args:
        ct: The patient's CT, in HU.
        seed: The same seed gives the same image.
        diameter_mm: The field of view's diameter. The random default often truncates the body.
        centre_mm: The (x, y, z) of the isocentre; random by default.
    """
    rng = np.random.default_rng(seed)
    image = axial(ct)
    tissue = image.array > GAS_BELOW_HU
    if not tissue.any() or min(image.grid.shape) < 2:
        raise InputError("Simulating a CBCT needs a CT in HU with several slices of tissue.")
    centre, radius_mm, half_length_mm = _random_geometry(image.with_array(tissue), rng)
    radius_mm = radius_mm if diameter_mm is None else diameter_mm / 2
    centre = centre if centre_mm is None else image.grid.indices(centre_mm)

    reach = np.ceil(1.3 * half_length_mm / image.grid.spacing_mm[0])
    slab = slice(max(int(centre[0] - reach), 0), int(centre[0] + reach) + 1)
    part = image.crop((slab, slice(None), slice(None)))
    density = part.with_array(np.maximum(part.array, AIR_HU).astype(np.float32) / 1000 + 1)
    isocentre_mm = image.grid.points_mm(centre)
    z, y, x = _axes_mm(part.grid, isocentre_mm)
    radial = np.hypot(y[:, None], x)
    in_cone = np.abs(z)[:, None, None] <= half_length_mm * (1 - radial / SOURCE_MM)
    seen = (radial <= radius_mm) & in_cone

    # Artefacts are smooth enough to reconstruct on a coarser grid. The detail is the CT's own.
    error = _reconstruction_error(density, isocentre_mm, radius_mm, half_length_mm, rng)
    values = _with_cbct_texture(density, rng) + resample(error, part.grid, fill=None).array
    soft = seen & (np.abs(density.array - 1) < 0.15)
    if soft.any():
        values *= rng.uniform(0.75, 1.1) / max(float(np.median(values[soft])), 0.3)
    air = AIR_HU if rng.random() < 0.8 else 0.0
    result, measured = np.full(image.grid.shape, air, np.float32), np.zeros(image.grid.shape, bool)
    result[slab] += 1000 * np.maximum(values, 0) * seen
    measured[slab] = seen
    scan = Scan.of(on_axes_of(image.with_array(result), ct.grid), modality="CBCT")
    return replace(scan, field_of_view=on_axes_of(image.with_array(measured), ct.grid))


def _random_geometry(tissue: Volume, rng: np.random.Generator) -> tuple[Floats, float, float]:
    """Draw the isocentre's indices, and the field's radius and half length."""
    spacing_mm = tissue.grid.spacing_mm
    half_length_mm = rng.uniform(80, 130)
    used = np.flatnonzero(tissue.array.any(axis=(1, 2)))
    margin = min(0.8 * half_length_mm / spacing_mm[0], (len(used) - 1) / 2)
    level = used[round(rng.uniform(margin, len(used) - 1 - margin))]
    pixels = np.argwhere(tissue.array[level])
    width_mm = 2 * np.sqrt(len(pixels) * spacing_mm[1:].prod() / np.pi)
    middle = pixels.mean(axis=0) + rng.normal(0, 0.11 * width_mm, 2) / spacing_mm[1:]
    # A centred detector sees about 26 cm, a shifted one about 45. A narrow field is scaled down
    # for small bodies, so that heads and limbs show truncation too.
    narrow_mm = min(rng.uniform(230, 280), rng.uniform(0.85, 1.5) * width_mm)
    diameter_mm = max(narrow_mm, 60.0) if rng.random() < 0.6 else rng.uniform(400, 470)
    return np.array([level, *middle]), diameter_mm / 2, half_length_mm


def _axes_mm(grid: Grid, isocentre_mm: Floats) -> tuple[Floats, ...]:
    centre = grid.indices(isocentre_mm)
    return tuple(
        (np.arange(size) - at) * step
        for size, at, step in zip(grid.shape, centre, grid.spacing_mm, strict=True)
    )


def _reconstruction_error(
    density: Volume,
    isocentre_mm: Floats,
    radius_mm: float,
    half_length_mm: float,
    rng: np.random.Generator,
) -> Volume:
    """Return the FDK reconstruction of the measured minus the ideal projections."""
    matter = density.crop(bounding_box(density.array > 0.2, margin=(2, 16, 16)))
    extent_mm = matter.grid.spacing_mm * matter.grid.shape
    step_mm = max(1.5, float(max(extent_mm[1:])) / _PIXELS_ACROSS)
    steps_mm = np.minimum([3.0, step_mm, step_mm], extent_mm / 2)
    grid = matter.grid.enclosing(steps_mm)

    def per_mm(values: Array) -> Array:
        coarse = smooth(matter.with_array(values), 0.4 * steps_mm, onto=grid)
        return _WATER_PER_MM * coarse.array.transpose(1, 2, 0)

    in_metal = np.where(matter.array > 1 + METAL_ABOVE_HU / 1000, matter.array - 1, 0)
    attenuation = per_mm(matter.array - in_metal)
    z, y, x = _axes_mm(grid, isocentre_mm)

    outermost_mm = float(np.hypot(np.abs(y).max(), np.abs(x).max()))
    radius_mm = min(radius_mm, outermost_mm)
    half_width_mm = radius_mm / np.sqrt(1 - (radius_mm / SOURCE_MM) ** 2) + step_mm
    widest_mm = max(1.1 * outermost_mm, half_width_mm + _MAX_EXTRAPOLATION_MM)
    rows_mm = np.clip([1.3 * z[0], 1.3 * z[-1]], -half_length_mm, half_length_mm)
    detector = Detector(
        np.arange(-widest_mm, widest_mm, step_mm), np.arange(rows_mm[0] - 3, rows_mm[1] + 6, 3.0)
    )
    angles = 2 * np.pi * np.arange(_VIEWS) / _VIEWS
    ideal = project(attenuation, (y, x, z), angles, detector)
    actual, disturbed = ideal.copy(), views_in_motion(_VIEWS, rng)
    bone = _WATER_PER_MM * (1 + BONE_ABOVE_HU / 2000)
    other_state = shift_soft_tissue(attenuation, steps_mm[[1, 2, 0]], bone, rng)
    actual[disturbed] = project(other_state, (y, x, z), angles[disturbed], detector)
    metal = np.zeros_like(ideal)
    if in_metal.any():
        metal = project(per_mm(in_metal), (y, x, z), angles, detector)
    difference = measured_integrals(actual, metal, detector, half_width_mm, rng) - ideal - metal
    error = reconstruct(difference, (y, x, z), detector, radius_mm=radius_mm + 2 * step_mm)
    return Volume(error.transpose(2, 0, 1) / _WATER_PER_MM, grid)


def _with_cbct_texture(density: Volume, rng: np.random.Generator) -> Array:
    """Give the CT a CBCT's blur, its fine noise, and the bone contrast of another spectrum."""
    values = density.array + rng.uniform(-0.1, 0.3) * np.maximum(density.array - 1.1, 0)
    values += rng.uniform(0.005, 0.05) * rng.standard_normal(values.shape, np.float32)
    sigma_voxels = rng.uniform(0.4, 1) / density.grid.spacing_mm
    return np.asarray(ndimage.gaussian_filter(values, sigma_voxels))
