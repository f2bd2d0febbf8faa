"""Recognise couch rails, boards and other bulky equipment in a CT or CBCT."""

import numpy as np

from synthct.core.volume import Array
from synthct.imaging.body.blocks import Blocks, dilate_in_z
from synthct.imaging.body.regions import Regions, between, longest_runs
from synthct.imaging.morphology import dilate, erode

_LARGE_SHARE = 0.1  # A part is large above this share of the largest part's volume.
_THICKEST_RAIL_MM2 = 600.0
_RIM_MM = 15.0
_LIMB_CORE_RADIUS_MM = 4.0
_FINGERTIP_MM = 25.0
_THICKEST_PLATE_MM = 30.0
_NARROWEST_PLATE_MM = 150.0
_MIN_OVERHANG_MM = 50.0
_HARD_DENSITY = 1.2


def rails(core: Array, blocks: Blocks) -> Array:
    """Return the pixels of slim bars that are the same in every slice."""
    share = core.sum(axis=0, dtype=np.uint16) / np.count_nonzero(core.any(axis=(1, 2)))
    # A rail covers the same pixels in almost every slice, unlike a limb, which tapers or bends.
    often = share[None] > 0.25
    parts = Regions(dilate(often, 2))
    sizes = parts.count(often)
    slim = sizes * blocks.spacing_mm[1:].prod() < _THICKEST_RAIL_MM2
    slim &= sizes < _LARGE_SHARE * sizes.max(initial=0)
    return np.asarray(often & parts.mask(slim & (parts.count(share[None] > 0.75) > 0.3 * sizes)))


def without_loose_parts(core: Array, walls: Array, soft: Array, blocks: Blocks) -> Array:
    """Drop the small parts of `core` that cannot be a limb.

    A limb holds soft tissue, and either joins the trunk or comes in over the image's edge.
    """
    parts = Regions(core)
    sizes = parts.sizes()
    large = sizes > _LARGE_SHARE * sizes.max()
    limb = ~large & (parts.count(soft) > 0.3 * sizes)
    if limb.any():
        entering = parts.count(_rim(np.asarray(core.any(axis=(1, 2))), blocks)) > 0
        thick = parts.count(erode(core | ~blocks.seen, blocks.steps(_LIMB_CORE_RADIUS_MM))) > 0
        entering &= thick | ((parts.extents() * blocks.spacing_mm).max(axis=1) < _FINGERTIP_MM)
        limb &= parts.count(Regions(walls).touching(parts.mask(large | entering))) > 0
    return parts.mask(large | limb)


def _rim(used: Array, blocks: Blocks) -> Array:
    """Return the end slices, and what lies near or beyond the scanner's circle."""
    down, across = (
        (np.arange(size) - (size - 1) / 2) / max(size / 2 - blocks.steps(_RIM_MM, axis=axis), 1)
        for axis, size in enumerate(blocks.seen.shape[1:], 1)
    )
    rim = dilate_in_z(~blocks.seen) | (np.hypot(down[:, None], across) > 1)
    rim[np.flatnonzero(used)[[0, -1]]] = True
    return np.asarray(rim)


def plates(filled: Array, core: Array, solid: Array, blocks: Blocks) -> Array:
    """Return the flat boards that the patient lies on, whichever way up.

    A patient widens upwards from the lowest row, whereas the width drops above a board.
    """
    found, matter = np.zeros(filled.shape, bool), filled | solid
    for axis, along in ((1, 2), (2, 1)):
        used = np.asarray(filled.any(axis=along))
        widths = longest_runs(matter | between(core, axis=along), axis=along)
        unbroken = longest_runs(matter, axis=along) > 0.8 * widths
        widths_mm = widths * blocks.spacing_mm[along]
        for way in (1, -1):
            rows = np.s_[:, ::way]
            tops = _plate_tops(widths_mm[rows], unbroken[rows], used[rows], blocks.spacing_mm[axis])
            for at in np.flatnonzero(tops):
                found[at].swapaxes(0, axis - 1)[::way][: tops[at]] = True
    return found


def _plate_tops(widths_mm: Array, unbroken: Array, used: Array, row_mm: float) -> Array:
    """Return for each slice the number of rows up to the top of a board, or 0.

    The arrays are indexed by slice and row. They hold the width of the material, whether it is in
    one piece, and whether any of it belongs to the patient.
    """
    if used.shape[1] < 5:
        return np.zeros(len(used), int)
    rows = np.arange(used.shape[1] - 3)
    height_mm = (rows - used.argmax(axis=1)[:, None]) * row_mm
    drops_mm = widths_mm[:, :-3] - np.maximum(widths_mm[:, 2:-1], widths_mm[:, 3:])
    possible = (height_mm > -3 * row_mm) & (height_mm <= _THICKEST_PLATE_MM) & used[:, 3:]
    possible &= (widths_mm[:, :-3] >= _NARROWEST_PLATE_MM) & unbroken[:, :-3]
    # A board's underside is flat too, unlike that of a curved couch.
    rises_mm = widths_mm - np.pad(widths_mm, ((0, 0), (2, 0)))[:, :-2]
    steepest_mm = np.maximum.accumulate(rises_mm[:, :-3] * (height_mm > -5 * row_mm), axis=1)
    possible &= steepest_mm > 0.62 * widths_mm[:, :-3]
    possible &= np.cumsum(used, axis=1)[:, :-3] < used.sum(axis=1, keepdims=True) / 2
    slices, top = np.arange(len(used)), (drops_mm * possible).argmax(axis=1)
    found = (drops_mm * possible)[slices, top] >= _MIN_OVERHANG_MM
    below, middle, above = (widths_mm[slices, top + step] for step in range(3))
    tops = found * (top + 1 + (middle > (below + above) / 2))

    # A board is level, and continues through slices in which the patient hides its edge.
    same = found[1:] & found[:-1] & (np.abs(np.diff(tops)) <= 1)
    found = np.append(same, False) | np.append(False, same)
    if not found.any():
        return np.zeros(len(used), int)
    usual = np.bincount(tops[found]).argmax()
    level = found & (np.abs(tops - usual) <= 1)
    board_mm = np.median(widths_mm[level, :usual], axis=0)
    hidden = np.abs(widths_mm[:, :usual] - board_mm).sum(axis=1) < 0.1 * board_mm.sum()
    first, last = np.flatnonzero(level)[[0, -1]]
    lowest = used.argmax(axis=1)
    hidden[first:last] |= lowest[first:last] >= lowest[level].min()  # No breast hangs through it.
    return np.asarray(np.where(found, tops, usual * hidden))


def hard_shells(tissue: Array, density: Blocks) -> Array:
    """Return dense parts that are largely not covered by tissue, such as a head rest."""
    parts = Regions(density.values > _HARD_DENSITY)
    return dilate(parts.mask(parts.count(tissue) < 0.7 * parts.sizes()))
