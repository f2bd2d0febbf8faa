"""From CT images to the densities that the dose engine sees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks
from synthct.core.grid import AXIAL_DIRECTIONS, Grid, bounding_box
from synthct.core.scan import Scan
from synthct.core.structures import Structure
from synthct.core.volume import Array, Volume
from synthct.dosimetry.calculation import DoseSettings
from synthct.dosimetry.density import (
    AIR_DENSITY,
    GAS_BELOW_DENSITY,
    Bulk,
    DensityCurve,
    bulk_density,
    mass_density,
)
from synthct.imaging.body import body_mask
from synthct.imaging.body.external import check_outline, find_external
from synthct.sampling.rasterise import coverage, rasterise
from synthct.sampling.resample import resample

_NOTABLE_SHARE_OUTSIDE = 0.02
_MOST_DOSE_VOXELS = 150_000_000


@dataclass(frozen=True, eq=False)
class DensityImage:
    """One image as density, with air outside the body, cropped to the body.

    Attributes:
        extent: The grid of the whole image.
    """

    density: Volume
    body: Volume
    extent: Grid
    notes: tuple[str, ...] = ()

    def in_bulk(self, kind: Bulk) -> "DensityImage":
        """Return the same body with bulk densities."""
        density = bulk_density(self.density.array, kind)
        return replace(self, density=self.density.with_array(density), notes=())


@dataclass(frozen=True, eq=False)
class DoseGridImages:
    """One or two images on the dose grid.

    Attributes:
        body: Where any of them has a body or an override.
        covered: Where all of them have voxels. Elsewhere, the second is a copy of the first.
        overridden: Where a structure sets the density of all.
    """

    densities: Sequence[Volume]
    body: Array
    covered: Array
    overridden: Array
    notes: Sequence[str]

    @property
    def grid(self) -> Grid:
        return self.densities[0].grid

    @property
    def gas(self) -> Array:
        """The gas mask of each image."""
        return np.array([image.array < GAS_BELOW_DENSITY for image in self.densities])

    @property
    def tissue(self) -> Array:
        """The mask of the body where no image has gas."""
        return np.asarray(self.body & ~self.gas.any(axis=0))


def density_image(
    scan: Scan, curve: DensityCurve, settings: DoseSettings, structures: Sequence[Structure] = ()
) -> DensityImage:
    """Convert a CT, leaving out the couch and whatever else lies outside the body.

    An External among `structures` completes the outline, if it was drawn on this CT.
    """
    density = scan.volume.with_array(curve.density(scan.volume.array))
    if settings.whole_image:
        return DensityImage(density, density.with_array(np.ones(scan.grid.shape, bool)), scan.grid)
    solid = density.array >= GAS_BELOW_DENSITY
    body = density.with_array(_with_layers(body_mask(scan, modality="CT").array, solid))
    notes: tuple[str, ...] = ()
    external = find_external(structures)
    if external and _drawn_on(external, scan):
        checked = check_outline(body, rasterise(external, scan.grid), ct=scan.volume)
        body, notes = checked.body, checked.notes
    mass = density.array.sum(where=solid, dtype=float)
    outside = 1 - density.array.sum(where=solid & body.array, dtype=float) / mass
    note = f"{outside:.0%} of the mass in {scan.name} lies outside the body and counts as air."
    density.array[~body.array] = AIR_DENSITY
    box = bounding_box(body.array, margin=(1, 1, 1))
    if outside > _NOTABLE_SHARE_OUTSIDE:
        notes += (note,)
    return DensityImage(density.crop(box), body.crop(box), scan.grid, notes)


def on_dose_grid(
    images: Sequence[DensityImage],
    structures: Sequence[Structure],
    settings: DoseSettings,
    *,
    links: FrameLinks | None,
) -> DoseGridImages:
    """Average images in one frame onto an axial grid within the first, and apply overrides."""
    grid = images[0].extent.enclosing(settings.voxel_mm, directions=AXIAL_DIRECTIONS)
    if math.prod(grid.shape) > _MOST_DOSE_VOXELS:
        raise InputError(
            f"The dose grid would have {grid}; the limit is {_MOST_DOSE_VOXELS:,} voxels. "
            "Raise --voxel-mm, or crop the CT."
        )
    densities = [
        np.array(resample(image.density, grid, fill=AIR_DENSITY, average=True).array)
        for image in images
    ]
    body = np.any([resample(image.body, grid, fill=False).array for image in images], axis=0)
    covered = np.all([coverage(image.extent, grid) for image in images], axis=0)
    for density in densities[1:]:
        density[~covered] = densities[0][~covered]

    notes = [note for image in images for note in image.notes]
    overridden = np.zeros(grid.shape, bool)
    for name, value, inside in _overrides(structures, grid, links):
        outcome = "is not applied" if settings.ignore_overrides else "is applied to every image"
        notes.append(f"The density override of {name}, {value:.3g} g/cm3, {outcome}.")
        if not settings.ignore_overrides:
            overridden |= inside
            for density in densities:
                density[inside] = value
    body |= overridden
    box = bounding_box(body | (densities[0] >= GAS_BELOW_DENSITY), margin=(2, 2, 2))
    cropped = [Volume(density, grid).crop(box) for density in densities]
    return DoseGridImages(cropped, body[box], covered[box], overridden[box], notes)


def _drawn_on(structure: Structure, scan: Scan) -> bool:
    """An sCT, or a scan in another frame, shows the patient on another day."""
    frames = {structure.frame_uid, scan.grid.frame_uid} - {None}
    return len(frames) < 2 and not scan.acquisition.is_synthetic


def _with_layers(body: Array, solid: Array) -> Array:
    """Add matter that lies between parts of the body, such as a phantom's slab of lung."""
    box = bounding_box(body)
    outline = body[box].copy()
    for axis in range(3):
        after_first = np.logical_or.accumulate(outline, axis)
        before_last = np.flip(np.logical_or.accumulate(np.flip(outline, axis), axis), axis)
        body[box] |= after_first & before_last & solid[box]
    return body


def _overrides(
    structures: Sequence[Structure], grid: Grid, links: FrameLinks | None
) -> list[tuple[str, float, Array]]:
    """Return each override's name, g/cm3 and mask; the smallest, which wins, comes last."""
    found = []
    for structure in structures:
        if override := structure.density_override:
            value = override.relative_density
            value = mass_density(value) if override.quantity == "electron" else value
            inside = rasterise(structure, grid, links=links).array
            found.append((structure.name, max(value, AIR_DENSITY), inside))
    return sorted(found, key=lambda entry: -np.count_nonzero(entry[2]))
