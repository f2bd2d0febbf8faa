"""Estimate densities from a CBCT's grey values, whatever its scale and shading."""

import itertools

import numpy as np
from scipy import ndimage

from synthct.core.hounsfield import AIR_HU, MIN_HU
from synthct.core.volume import Array
from synthct.imaging.body.blocks import Blocks, dilate_in_z
from synthct.imaging.morphology import dilate, erode

_TISSUE_OVER_NOISE = 6.0
_CELL_MM = 6.0
_SHADING_MM = 10.0
_VESSEL_RADIUS_MM = 5.0
_VESSEL_CONTRAST = 0.12
_BETWEEN_VESSELS_MM = 12.0


def grey_scale(values: Array) -> tuple[float, float]:
    """Return the values of air and of soft tissue in a CBCT, whatever its scale."""
    flat, step = values.ravel(), 1 + values.size // 200_000 | 1
    sample = flat[:-1:step]
    noise = float(np.median(np.abs(flat[1::step].astype(np.float32) - sample)))
    air = float(np.percentile(sample, 0.5))
    if air < MIN_HU and np.percentile(sample, 99) > AIR_HU / 2:
        air = MIN_HU  # Lower values are padding.
    # A small body hardly lifts the mean above the noise of the air around it.
    lowest = min(max(sample.mean(), air + _TISSUE_OVER_NOISE * noise), sample.max())
    water = float(np.percentile(sample[sample >= lowest], 75))
    for _ in range(3):
        water = float(np.median(sample[sample >= min((air + water) / 2, water)]))
    return air, water


def air_and_tissue(blocks: Blocks) -> tuple[Array, Array]:
    """Return the values of air and of soft tissue near each block."""
    air, water = grey_scale(blocks.values)
    step = max(blocks.steps(_CELL_MM), 1)
    cells = np.s_[:, ::step, ::step]
    density, seen = (blocks.values[cells] - air) / max(water - air, 1e-12), blocks.seen[cells]
    dark = density[(density < 0.45) & seen]
    haze = min(max(float(np.percentile(dark, 30)), 0.0), 0.25) if len(dark) else 0.0

    # The cone's end slices are dim, so each slice has a level of its own.
    lit = (plane[plane > 0.25] for plane in density)
    level = np.array([np.percentile(tissue, 70) if len(tissue) else 1.0 for tissue in lit])
    level = np.clip(level, 0.45, 1.0).astype(np.float32)[:, None, None]
    tissue = density > np.minimum(0.45 * level, haze + 0.2)
    sigma = (0, *(_SHADING_MM / step / blocks.spacing_mm[1:]))

    def local_mean(where: Array, otherwise: Array | float) -> Array:
        total, weight = (
            ndimage.gaussian_filter(values, sigma, truncate=3, output=np.float32)
            for values in (where * np.minimum(density, level), where.view(np.uint8))
        )
        return np.asarray((total + 0.01 * otherwise) / (weight + 0.01))

    low = local_mean(~tissue & seen, haze)
    high = np.maximum(local_mean(erode(tissue | ~seen) & tissue, level), low + 0.3)
    rows, columns = blocks.values.shape[1:]
    low, high = (
        (air + local * (water - air)).repeat(step, 2)[..., :columns].repeat(step, 1)[:, :rows]
        for local in (low, high)
    )
    return low, high


def near_vessels(density: Blocks) -> Array:
    """Return the regions near bright dots, which mark lung. Scatter brightens air only evenly."""
    reach = max(density.steps(_VESSEL_RADIUS_MM), 1)
    padded = np.pad(density.values, ((0, 0), (reach, reach), (reach, reach)), mode="edge")
    rows, columns = density.values.shape[1:]
    around = np.full(density.values.shape, -np.inf, np.float32)
    for down, across in itertools.product((0, reach, 2 * reach), repeat=2):
        if (down, across) != (reach, reach):
            np.maximum(around, padded[:, down : down + rows, across : across + columns], out=around)
    dots = (density.values > around + _VESSEL_CONTRAST) & (around < 0.6) & density.seen
    dots = dilate_in_z(dots, density.steps(_BETWEEN_VESSELS_MM / 2, axis=0))
    return dilate(dots, density.steps(_BETWEEN_VESSELS_MM))
