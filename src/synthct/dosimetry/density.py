"""From CT numbers to density, and from density to material."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import numpy as np
import pydantic
from scipy import ndimage

from synthct.core.settings import Settings, load_settings
from synthct.core.volume import Array
from synthct.dosimetry.physics import AIR, BONE, WATER, electrons_per_gram

Bulk: TypeAlias = Literal["tissues", "water"]

AIR_DENSITY = 0.0012
GAS_BELOW_DENSITY = 0.08
_GENERIC_CURVE = Path(__file__).parent / "data" / "density.toml"
_MAX_DENSITY = 23.0
_LOWEST_LAST_HU = 500.0
_DENSEST_SOFT_TISSUE = 1.08
_CORTICAL_BONE = 1.85
# Gas, lung, fat, other soft tissue and bone: where each begins, and the density that it is given.
_BULK_CLASSES = {0.0: AIR_DENSITY, GAS_BELOW_DENSITY: 0.26, 0.6: 0.93, 0.98: 1.03, 1.13: 1.35}


class DensityCurve(Settings):
    """Pairs of HU and g/cm3. Beyond its ends, the curve is flat."""

    points: Annotated[tuple[tuple[float, float], ...], pydantic.Field(min_length=2)]

    @pydantic.model_validator(mode="after")
    def _require_plausible(self) -> "DensityCurve":
        hu, density = np.array(self.points).T
        if (np.diff(hu) <= 0).any() or (np.diff(density) < 0).any():
            raise ValueError("points must rise in HU and never fall in density. Sort them.")
        air, water = np.interp([-1000, 0], hu, density)
        if air >= GAS_BELOW_DENSITY or not 0.9 <= water <= 1.1 or density[-1] > _MAX_DENSITY:
            raise ValueError(
                f"points give {air:.3g} at -1000 HU, {water:.3g} at 0 HU and at most "
                f"{density[-1]:.3g}. Write each as [HU, g/cm3], with water at 0 HU."
            )
        if hu[-1] < _LOWEST_LAST_HU:
            raise ValueError(
                f"points end at {hu[-1]:g} HU, so errors in bone would not show. Add a point at "
                f"{_LOWEST_LAST_HU:g} HU or above."
            )
        return self

    def density(self, hu: Array) -> Array:
        """Return g/cm3, never less than air's."""
        at_hu, values = np.array(self.points).T
        result = np.empty(hu.shape, np.float32)
        for plane, source in zip(result, hu, strict=True):  # np.interp works in float64.
            plane[...] = np.interp(source, at_hu, values)
        return np.maximum(result, AIR_DENSITY, out=result)


CurveSource: TypeAlias = str | PathLike[str] | DensityCurve


def load_density_curve(source: CurveSource | None = None) -> DensityCurve:
    """Read a site's curve, or else the generic one."""
    if isinstance(source, DensityCurve):
        return source
    return load_settings(DensityCurve, Path(source or _GENERIC_CURVE))


def materials_of(density: Array) -> Array:
    """Return material numbers: air, water, or a blend of soft tissue and cortical bone.

    The blend is gradual, so that a small error in HU never makes a step in dose to medium.
    """
    by_volume = (density - _DENSEST_SOFT_TISSUE) / (_CORTICAL_BONE - _DENSEST_SOFT_TISSUE)
    by_mass = np.clip(by_volume * _CORTICAL_BONE / density, 0, 1)
    material = np.rint(WATER + by_mass * (BONE - WATER)).astype(np.uint8)
    material[density < GAS_BELOW_DENSITY] = AIR
    return material


def mass_density(relative_electron_density: float) -> float:
    """Return the g/cm3 at which the engine's tissue has this electron density."""
    densities = np.geomspace(AIR_DENSITY, _MAX_DENSITY, 200)
    electrons = densities * electrons_per_gram()[materials_of(densities)]
    return float(np.interp(relative_electron_density, electrons, densities))


def bulk_density(density: Array, kind: Bulk) -> Array:
    """Return one density for each class of tissue, or water in all that tissue encloses."""
    if kind == "water":
        inside = [ndimage.binary_fill_holes(plane >= GAS_BELOW_DENSITY) for plane in density]
        return np.where(inside, np.float32(1), np.float32(AIR_DENSITY))
    classes = np.digitize(density, list(_BULK_CLASSES)[1:])
    return np.array(list(_BULK_CLASSES.values()), np.float32)[classes]
