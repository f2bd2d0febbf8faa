"""Find the body in a CT or CBCT, without the couch, boards, masks and wires.

Equipment is as dense as tissue, so shape tells them apart. A patient is bulky, with walls over
cavities and a few small thin parts. Equipment is thin, and either wide or apart from the patient.
"""

from dataclasses import replace

import numpy as np

from synthct.core.grid import bounding_box
from synthct.core.hounsfield import AIR_HU
from synthct.core.volume import Array
from synthct.imaging.body.blocks import Blocks, dilate_in_z
from synthct.imaging.body.cavities import with_cavities
from synthct.imaging.body.cbct import air_and_tissue, near_vessels
from synthct.imaging.body.equipment import hard_shells, plates, rails, without_loose_parts
from synthct.imaging.body.regions import Regions
from synthct.imaging.morphology import dilate, erode

# Densities are relative to water's.
_SKIN_DENSITY = 0.45
_FLESH_DENSITY = 0.7  # The seam between skin and couch is lighter, and so are foam boards.
_LUNG_DENSITY = 0.08
_FAT_DENSITY, _MUSCLE_DENSITY = 0.8, 1.05
_THINNEST_WALL_MM = 5.0  # Thermoplastic masks and the shells of couches are thinner.
_THINNEST_BULK_MM = 14.0
_SHORTEST_BULK_MM = 10.0
_LARGEST_APPENDAGE_MM = 120.0
_THIN_SPOT_MM = 16.0  # A wall may be thinner over this length, as between two ribs.
_MARGIN_MM = 40.0


def find_body(blocks: Blocks, *, calibrated: bool) -> tuple[Array, Array | float]:
    """Return the patient's blocks, and the value above which a pixel at the edge is skin.

    `calibrated` says that the values are HU. Only then can they separate lung from air.
    """
    air, tissue = (AIR_HU, 0.0) if calibrated else air_and_tissue(blocks)
    density = blocks.values - air
    density /= np.maximum(tissue - air, 1e-12, dtype=np.float32)
    body = _body_from_densities(replace(blocks, values=density), calibrated=calibrated)
    return body, air + _SKIN_DENSITY * (tissue - air)


def _body_from_densities(density: Blocks, *, calibrated: bool) -> Array:
    body = np.zeros(density.values.shape, bool)
    flesh = (density.values > _FLESH_DENSITY) & density.seen
    walls = density.thicker_than(_THINNEST_WALL_MM, flesh)
    core = _core(walls, density)
    if not core.any():
        core = walls
    if not core.any():
        return body
    bars = dilate(rails(core, density), density.radius(_THINNEST_BULK_MM) + 1)
    if bars.any() and (core & ~bars).any():
        core, walls = core & ~bars, walls & ~bars
    tolerance = 0.15 if calibrated else 0.3
    soft = (density.values > 0.97 - tolerance) & (density.values < 0.97 + tolerance)
    core = without_loose_parts(core, walls, soft, density)
    walls = Regions(walls).touching(core)

    box = bounding_box(walls, margin=[density.steps(_MARGIN_MM, axis=axis) for axis in range(3)])
    body[box] = _grow_body(core[box], walls[box], density.crop(box), calibrated=calibrated)
    return body


def _grow_body(core: Array, walls: Array, density: Blocks, *, calibrated: bool) -> Array:
    """Add to the core its cavities and their walls, the skin, and small thin parts."""
    lung_like = density.values > _LUNG_DENSITY if calibrated else near_vessels(density)
    solid = (density.values > _SKIN_DENSITY) & density.seen
    flesh = solid & (density.values > _FLESH_DENSITY)
    filled = _fill_cavities(core, walls, flesh, density, lung_like)
    boards = plates(filled, core, solid, density)
    solid, flesh = solid & ~boards, flesh & ~boards
    core, walls, filled = core & ~boards, walls & ~boards, filled & ~boards

    # A thin wall is bulky once its cavity is full.
    thick = Regions(_core(filled, density)).touching(core) | core
    tissue = dilate(_around_core(thick, filled, density), within=solid) & solid
    broad = density.thicker_than(_THINNEST_WALL_MM, solid)
    tissue |= dilate_in_z(tissue) & broad & ~flesh  # Slices that only graze the skin.
    cut_off = density.near_edge(max(density.steps(_THINNEST_BULK_MM / 2), 1))
    cut_off &= solid & (density.values > _FAT_DENSITY) & (density.values < _MUSCLE_DENSITY)
    for thin in (walls, solid):
        tissue |= _appendages(thin, tissue, flesh | broad, cut_off, density)
    tissue &= ~hard_shells(tissue, density) | thick
    return with_cavities(tissue, density, lung_like=lung_like)


def _core(mask: Array, blocks: Blocks) -> Array:
    """Erode `mask` to the cores of its bulky parts, which may continue beyond the field of view."""
    core = erode(mask | ~blocks.seen, blocks.radius(_THINNEST_BULK_MM))
    return mask & ~dilate_in_z(~core, blocks.steps(_SHORTEST_BULK_MM / 3, axis=0))


def _around_core(core: Array, within: Array, blocks: Blocks) -> Array:
    """Undo the erosion of `_core`, staying inside `within`."""
    core = dilate_in_z(core, blocks.steps(_SHORTEST_BULK_MM / 3, axis=0)) & within
    return dilate(core, blocks.radius(_THINNEST_BULK_MM) + 1, within=within)


def _fill_cavities(
    core: Array, walls: Array, flesh: Array, blocks: Blocks, lung_like: Array
) -> Array:
    """Fill the cavities that border on the bulk of the body, but not those of a hollow couch."""
    bulk = _around_core(core, walls, blocks)
    closed = dilate(walls, blocks.steps(_THIN_SPOT_MM / 2), within=flesh)
    closed = Regions(closed, per_slice=True).touching(bulk)
    coarse = closed[:, ::2, ::2].copy()  # Walls are at least two blocks thick.
    coarse = with_cavities(coarse, blocks.halved(), lung_like=lung_like[:, ::2, ::2]) & ~coarse
    hollows = np.zeros(walls.shape, bool)
    hollows[:, ::2, ::2] = coarse
    hollows = dilate(hollows, 2, within=~closed)
    hollows = Regions(hollows).touching(dilate(bulk, 2))
    return np.asarray((closed & walls) | dilate(hollows, 3, within=closed))


def _appendages(thin: Array, tissue: Array, firm: Array, cut_off: Array, blocks: Blocks) -> Array:
    """Return the thin parts that stand on the tissue and are small, such as the nose and ears.

    Args:
        firm: The mask of material that is too dense or too thick to be cloth.
        cut_off: Soft tissue at the image's edge. A sliver of a limb there may be of any length.
    """
    near = dilate(tissue)
    parts = Regions(thin & ~near)
    sizes = parts.sizes()
    small = (parts.extents() * blocks.spacing_mm).max(axis=1) < _LARGEST_APPENDAGE_MM
    chosen = (small | (parts.count(cut_off) > 0.3 * sizes)) & (parts.count(firm) > 0.3 * sizes)
    chosen &= parts.count(dilate_in_z(dilate(near & thin))) > 0
    return dilate(parts.mask(chosen), 2, within=thin)
