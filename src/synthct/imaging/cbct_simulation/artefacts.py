"""Random physical effects that make a CBCT's projections differ from ideal line integrals."""

import numpy as np
from scipy import ndimage

from synthct.core.volume import Array
from synthct.imaging.cbct_simulation.cone_beam import Detector
from synthct.imaging.smoothing import gaussian_rows

_TRUNK_LINE_INTEGRAL = 6.0  # 30 cm of water.
_METAL_HARDENING = 0.08


def measured_integrals(
    integrals: Array, metal: Array, at: Detector, half_width_mm: float, rng: np.random.Generator
) -> Array:
    """Return the line integrals as a scanner with a detector of this half width measures them.

    `metal` is what implants add to the integrals of tissue. It hardens the beam far more, and
    little but scatter and noise is left behind it, which gives the streaks and dark bands.
    """
    thick_integral = max(float(np.percentile(integrals[::8], 95)), 0.1)
    hardened = integrals * (1 - rng.uniform(0, 0.015) * integrals)
    primary = np.exp(-hardened)
    scatter = _scatter(primary, hardened, at, thick_integral, rng)
    primary *= np.exp(-metal / (1 + _METAL_HARDENING * metal))
    signal = np.maximum(primary + scatter, 0.4 * primary)
    photons = np.exp(thick_integral) / rng.uniform(0.004, 0.03) ** 2
    noise = np.sqrt(signal / float(photons)) * rng.standard_normal(signal.shape, np.float32)
    measured = -np.log(np.maximum(signal + noise, 0.3 * signal))
    measured += _calibration_error(len(measured), at.across_mm / half_width_mm, rng)[..., None]
    return _truncated(measured, at, half_width_mm, rng)


def _scatter(
    primary: Array, integrals: Array, at: Detector, thick_integral: float, rng: np.random.Generator
) -> Array:
    """Return the scatter signal. Half of the simulated scanners correct for most of it."""
    sigma_mm = rng.uniform(40, 110)
    across, along = (
        gaussian_rows(np.arange(len(axis)), len(axis), sigma_mm / (axis[1] - axis[0]))
        for axis in (at.across_mm, at.along_mm)
    )
    scatter = across @ (primary * integrals) @ along.T
    behind_patient = integrals >= min(0.8 * thick_integral, integrals.max())
    ratio = float(np.median(scatter[behind_patient] / primary[behind_patient]))
    # Behind a trunk, scatter is of the order of the primary signal, even with a grid.
    wanted = rng.uniform(0.2, 1.5) * np.sqrt(thick_integral / _TRUNK_LINE_INTEGRAL)
    uncorrected = np.ones(len(primary))
    if rng.random() < 0.5:
        uncorrected = rng.uniform(-0.05, 0.3) + 0.15 * _periodic_curve(len(primary), rng)
    gain = (wanted / max(ratio, 1e-9) * uncorrected).astype(np.float32)
    return np.asarray(scatter * gain[:, None, None])


def _calibration_error(views: int, across: Array, rng: np.random.Generator) -> Array:
    """Return the errors that give crescents (a sagging bow-tie filter) and rings (pixel gains)."""
    across = np.clip(across, -1, 1)
    sag = np.outer(_periodic_curve(views, rng), np.sin(rng.uniform(1.5, 4.5) * across))
    profile = rng.normal(0, 0.08) * across**2
    rings = rng.normal(0, rng.uniform(0, 0.002), len(across))
    return np.asarray(rng.uniform(0, 0.5) * sag + profile + rings, dtype=np.float32)


def _periodic_curve(views: int, rng: np.random.Generator) -> Array:
    """Return a smooth periodic curve with values of about -1 to 1."""
    angles = 2 * np.pi * np.arange(views) / views
    harmonics = (np.cos(n * angles + rng.uniform(0, 2 * np.pi)) / (n + 0.5) for n in (1, 2))
    return np.asarray(sum(harmonics))


def _truncated(
    measured: Array, at: Detector, half_width_mm: float, rng: np.random.Generator
) -> Array:
    """Replace rays that miss the detector by an extrapolation that fades at a random rate."""
    seen = np.flatnonzero(np.abs(at.across_mm) <= half_width_mm)
    nearest = np.clip(np.arange(len(at.across_mm)), seen[0], seen[-1])
    beyond_mm = np.abs(at.across_mm - at.across_mm[nearest])
    fade_mm = np.exp(rng.uniform(np.log(6), np.log(130)))
    fade = np.cos(np.pi / 2 * np.minimum(beyond_mm / fade_mm, 1))
    return np.asarray(measured[:, nearest] * fade.astype(np.float32)[:, None])


def shift_soft_tissue(
    attenuation: Array, steps_mm: Array, bone: float, rng: np.random.Generator
) -> Array:
    """Return the patient in another state of breathing or digestion: all but bone has shifted."""
    shift = np.round(rng.normal(0, [4.0, 2.0, 6.0]) / steps_mm)
    shifted = ndimage.shift(attenuation, shift, order=0, mode="nearest")
    return np.where(np.maximum(attenuation, shifted) > bone, attenuation, shifted)


def views_in_motion(views: int, rng: np.random.Generator) -> Array:
    """Return the views that see shifted tissue: one arc of the orbit, or part of each breath."""
    phase = np.arange(views) / views * rng.choice([1, 2, 14]) + rng.random()
    return np.flatnonzero(phase % 1 < rng.uniform(0.02, 0.4))
