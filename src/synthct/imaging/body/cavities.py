"""Tell the dark places inside a patient (lung, gas, bone on an MR) from the air round them."""

import numpy as np

from synthct.core.volume import Array
from synthct.imaging.body.blocks import Blocks, beside_in_z
from synthct.imaging.body.regions import Regions, between
from synthct.imaging.morphology import dilate, erode

_WIDEST_ORIFICE_MM = (40.0, 55.0, 55.0)  # An open mouth, along each axis.
_FLANKED_SHARE = 0.65
_FLANKED_SHARE_OF_LUNG = 0.25
_OPEN_SHARE_OF_A_GAP = 0.5
_SHORTEST_OPENING_MM = 8.0
_WIDEST_GAP_MM2 = 4000.0  # A lung is wider.


def with_cavities(
    tissue: Array, blocks: Blocks, *, lung_like: Array | None = None, narrowest_air_mm: float = 0.0
) -> Array:
    """Return all but the air round the patient.

    Args:
        lung_like: Where the image is too dense for air, if its values can tell.
        narrowest_air_mm: Narrower gaps do not let the outside in.
    """
    radius = blocks.radius(narrowest_air_mm)
    dark = ~tissue
    empty = dark.all(axis=(1, 2), keepdims=True)
    along, down, across = (
        between(tissue, axis=axis, most=blocks.steps(length_mm, axis=axis))
        for axis, length_mm in enumerate(_WIDEST_ORIFICE_MM)
    )
    # A mouth is short in two directions. The gap between two legs is long in two.
    orifices = along & (down | across)
    # The rim of a field of view is mixed with padding, and would join all that it cuts open.
    rim = dilate(~blocks.seen)
    air = erode(~orifices, radius) & ~rim & ~empty
    flanked = along | between(tissue, axis=1) | between(tissue, axis=2)
    air = _without_cavities(air, flanked, lung_like)

    # An airway or a gap in a thin wall may join a cavity to the outside in a few slices only.
    border = np.ones(dark.shape[1:], bool)
    border[1:-1, 1:-1] = False
    exposed = Regions(air, per_slice=True).touching(dilate(rim) | border)
    outside = _without_cavities(exposed, flanked, lung_like)
    outside |= _gaps(air & ~exposed, outside, blocks, lung_like)
    if radius:  # Air between the skin and the image's edge may be of any width.
        margin = dilate(border, radius) & dark
        outside = Regions(outside | margin, per_slice=True).touching(outside)
    outside = dilate(outside, radius + 2, within=dark)
    return np.asarray(tissue | ~(outside | empty | ~blocks.seen))


def _without_cavities(air: Array, flanked: Array, lung_like: Array | None) -> Array:
    """Drop the pockets that lie between tissue, even if the edge of the image cuts them open."""
    parts = Regions(air)
    sizes = parts.sizes()
    share = parts.count(flanked) / sizes
    cavity = share > _FLANKED_SHARE
    if lung_like is not None:
        cavity |= (share > _FLANKED_SHARE_OF_LUNG) & (parts.count(lung_like) > 0.5 * sizes)
    return parts.mask(~cavity)


def _gaps(enclosed: Array, outside: Array, blocks: Blocks, lung_like: Array | None) -> Array:
    """Return the air that touching limbs enclose in some slices. It ends wide open."""
    parts = Regions(enclosed)
    sizes = parts.sizes()
    cross_section = sizes / parts.extents()[:, 0]
    reach = max(blocks.steps(_SHORTEST_OPENING_MM / 2, axis=0), 1)
    lasting = ~beside_in_z(~outside, reach)
    lasting[:reach] = lasting[-reach:] = False
    gap = parts.count(beside_in_z(lasting, reach + 1)) > _OPEN_SHARE_OF_A_GAP * cross_section
    gap &= cross_section * blocks.spacing_mm[1:].prod() < _WIDEST_GAP_MM2
    if lung_like is not None:
        gap &= parts.count(lung_like) < 0.5 * sizes
    return parts.mask(gap)
