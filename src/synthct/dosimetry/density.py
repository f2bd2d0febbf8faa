"""From CT numbers to density, and from density to material."""

from os import PathLike
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self, TypeAlias

import numpy as np
import pydantic
from numpy.typing import ArrayLike

from synthct.core.grid import Floats
from synthct.core.settings import Settings, load_settings
from synthct.core.structures import DensityOverride
from synthct.core.volume import Array
from synthct.dosimetry.physics import AIR, BONE, STEEL, TITANIUM, WATER, electrons_per_gram

Bulk: TypeAlias = Literal["tissues", "water"]

AIR_DENSITY = 0.0012
GAS_BELOW_DENSITY = 0.08
_GENERIC = Path(__file__).parent / "data"
_MAX_DENSITY = 23.0
_LOWEST_LAST_HU = 500.0
# The density of each pure material. Bone has two, as teeth are as dense as the second.
_PURE = {1.08: WATER, 1.85: BONE, 3.0: BONE, 4.5: TITANIUM, 7.9: STEEL}
_STEPS_PER_DENSITY = 1000
# Gas, lung, fat, other soft tissue and bone: where each begins, and the density that it is given.
_BULK_CLASSES = {0.0: AIR_DENSITY, GAS_BELOW_DENSITY: 0.26, 0.6: 0.93, 0.98: 1.03, 1.13: 1.35}


class Curve(Settings):
    """Pairs of HU and a density relative to water's. Beyond its ends, the curve is flat."""

    unit: ClassVar[str]
    points: Annotated[tuple[tuple[float, float], ...], pydantic.Field(min_length=2)]

    @pydantic.model_validator(mode="after")
    def _require_plausible(self) -> Self:
        hu, density = np.array(self.points).T
        if (np.diff(hu) <= 0).any() or (np.diff(density) < 0).any():
            raise ValueError("points must rise in HU and never fall in density. Sort them.")
        air, water = np.interp([-1000, 0], hu, density)
        if air >= GAS_BELOW_DENSITY or not 0.9 <= water <= 1.1 or density[-1] > _MAX_DENSITY:
            raise ValueError(
                f"points give {air:.3g} at -1000 HU, {water:.3g} at 0 HU and at most "
                f"{density[-1]:.3g}. Write each as [HU, density], with water, 1, at 0 HU."
            )
        if hu[-1] < _LOWEST_LAST_HU:
            raise ValueError(
                f"points end at {hu[-1]:g} HU, so errors in bone would not show. Add a point at "
                f"{_LOWEST_LAST_HU:g} HU or above."
            )
        return self

    def density(self, hu: Array) -> Array:
        """Convert CT numbers. The result is never less than air's."""
        at_hu, values = self._knots()
        if hu.dtype == np.int16:  # A table of every possible value is several times faster.
            every = np.arange(2**16, dtype=np.uint16).view(np.int16)
            table = np.maximum(np.interp(every, at_hu, values), AIR_DENSITY, dtype=np.float32)
            return np.asarray(table[hu.view(np.uint16)])
        result = np.empty(hu.shape, np.float32)
        for plane, source in zip(result, hu, strict=True):  # np.interp works in float64.
            plane[...] = np.interp(source, at_hu, values)
        return np.maximum(result, AIR_DENSITY, out=result)

    def value_of(self, override: DensityOverride) -> float:
        """Return a structure's density in g/cm3. Stopping power is close to electron density."""
        stated = override.relative_density
        value = stated if override.quantity == "mass" else mass_density(stated)
        return float(np.clip(value, AIR_DENSITY, _MAX_DENSITY))

    def _knots(self) -> Floats:
        return np.array(self.points).T


class DensityCurve(Curve):
    """From HU to g/cm3.

    Attributes:
        quantity: What the points hold: `mass` in g/cm3, or `electron` density relative to water's.
    """

    unit: ClassVar[str] = "g/cm3"
    quantity: Literal["mass", "electron"] = "mass"

    def _knots(self) -> Floats:
        at_hu, values = super()._knots()
        if self.quantity == "mass":
            return np.array([at_hu, values])
        # The conversion bends the lines between the points.
        fine_hu = np.union1d(at_hu, np.linspace(at_hu[0], at_hu[-1], 500))
        return np.array([fine_hu, mass_density(np.interp(fine_hu, at_hu, values))])


class StoppingCurve(Curve):
    """From HU to proton stopping power, relative to water's."""

    unit: ClassVar[str] = "times water's stopping power"

    def value_of(self, override: DensityOverride) -> float:
        """Return a structure's stopping power: as stated, or that of tissue of its density."""
        if override.quantity == "stopping":
            return max(override.relative_density, AIR_DENSITY)
        at_hu, densities = load_density_curve()._knots()
        hu = np.interp(super().value_of(override), densities, at_hu)
        return float(np.interp(hu, *load_stopping_curve()._knots()))


CurveSource: TypeAlias = str | PathLike[str] | DensityCurve


def load_density_curve(source: CurveSource | None = None) -> DensityCurve:
    """Read a site's curve, or else the generic one."""
    if isinstance(source, DensityCurve):
        return source
    return load_settings(DensityCurve, Path(source or _GENERIC / "density.toml"))


def load_stopping_curve(source: str | PathLike[str] | StoppingCurve | None = None) -> StoppingCurve:
    """Read a site's curve, or else the generic one."""
    if isinstance(source, StoppingCurve):
        return source
    return load_settings(StoppingCurve, Path(source or _GENERIC / "stopping.toml"))


def materials_of(density: Array) -> Array:
    """Return material numbers: air, or a blend of water, cortical bone, titanium and steel.

    The blend is gradual, so that a small error in HU never makes a step in dose to medium.
    """
    steps = (np.arange(max(_PURE) * _STEPS_PER_DENSITY + 1) + 0.5) / _STEPS_PER_DENSITY
    # Volumes add, so a mixture's shares by mass are linear in the inverse of its density.
    table = np.rint(np.interp(-1 / steps, [-1 / pure for pure in _PURE], [*_PURE.values()]))
    table[steps < GAS_BELOW_DENSITY] = AIR
    index = (density * _STEPS_PER_DENSITY).astype(np.uint16)
    return np.asarray(table.astype(np.uint8).take(index, mode="clip"))


def mass_density(relative_electron_density: ArrayLike) -> Floats:
    """Return the g/cm3 at which the engine's matter has this electron density."""
    densities = np.geomspace(AIR_DENSITY, _MAX_DENSITY, 400)
    electrons = densities * electrons_per_gram()[materials_of(densities)]
    return np.asarray(np.interp(np.asarray(relative_electron_density), electrons, densities))


def bulk_density(density: Array, kind: Bulk) -> Array:
    """Return one density for each class of tissue, or water in all that tissue encloses."""
    if kind == "water":
        from scipy import ndimage

        inside = [ndimage.binary_fill_holes(plane >= GAS_BELOW_DENSITY) for plane in density]
        return np.where(inside, np.float32(1), np.float32(AIR_DENSITY))
    classes = np.digitize(density, list(_BULK_CLASSES)[1:])
    return np.array(list(_BULK_CLASSES.values()), np.float32)[classes]
