"""Separate dark regions inside a patient (lung, gas, bone on an MR) from the outside air."""

import numpy as np

from synthct.core.volume import Array
from synthct.imaging.body.blocks import Blocks, dilate_in_z
from synthct.imaging.body.regions import Regions, between, convex_hulls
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
    """Return the tissue mask with its cavities filled, which is everything but the outside air.

    Args:
        lung_like: The mask of voxels that are too dense for air, if the modality can show that.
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
    # The rim of the field of view is mixed with padding, and would join the cavities that it cuts.
    air = erode(~orifices, radius) & erode(blocks.seen) & ~empty
    flanked = along | between(tissue, axis=1) | between(tissue, axis=2)
    edge = blocks.near_edge(2) & blocks.seen & ~empty
    hull = flanked if lung_like is None else convex_hulls(tissue)
    air = _without_cavities(air, flanked, hull, edge, lung_like)

    # An airway or a gap in a thin wall may join a cavity to the outside in a few slices only.
    exposed = Regions(air, per_slice=True).touching(edge)
    outside = _without_cavities(exposed, flanked, hull, edge, lung_like)
    outside |= _gaps_between_limbs(air & ~exposed, outside, blocks, lung_like)
    if radius:  # Air between the skin and the image's edge may be of any width.
        margin = blocks.near_edge(radius + 1) & blocks.seen & dark
        outside = Regions(outside | margin, per_slice=True).touching(outside)
    outside = dilate(outside, radius + 2, within=dark)
    return np.asarray(tissue | ~(outside | empty | ~blocks.seen))


def _without_cavities(
    air: Array, flanked: Array, hull: Array, edge: Array, lung_like: Array | None
) -> Array:
    """Drop the pockets that lie between tissue, even if the edge of the image cuts them open."""
    parts = Regions(air)
    sizes = parts.sizes()
    channel = (parts.extents()[:, 1:] == air.shape[1:]).any(axis=1)  # As between two legs.
    flanked_share = parts.count(flanked) / sizes
    cavity = (flanked_share > _FLANKED_SHARE) & ~channel
    lung_share = np.zeros(len(sizes)) if lung_like is None else parts.count(lung_like) / sizes
    # The more a pocket looks like lung, the less tissue need lie around it.
    cavity |= (lung_share > 0.5) & (flanked_share > _FLANKED_SHARE_OF_LUNG)
    cavity |= (lung_share > 0.9) & (parts.count(hull) > _FLANKED_SHARE_OF_LUNG * sizes)
    # A vacuum cushion is as dense as lung, but with the air above it lies all around the patient.
    surrounds = (parts.count(edge) > 0.5 * np.count_nonzero(edge)) & (lung_share < 0.75)
    return parts.mask(surrounds | ~cavity)


def _gaps_between_limbs(
    enclosed: Array, outside: Array, blocks: Blocks, lung_like: Array | None
) -> Array:
    """Return air that touching limbs enclose in some slices, but that opens widely at its end."""
    parts = Regions(enclosed)
    sizes = parts.sizes()
    cross_section = sizes / parts.extents()[:, 0]
    reach = max(blocks.steps(_SHORTEST_OPENING_MM / 2, axis=0), 1)
    deep_outside = ~dilate_in_z(~outside, reach)
    deep_outside[:reach] = deep_outside[-reach:] = False
    gap = parts.count(dilate_in_z(deep_outside, reach + 1)) > _OPEN_SHARE_OF_A_GAP * cross_section
    gap &= cross_section * blocks.spacing_mm[1:].prod() < _WIDEST_GAP_MM2
    if lung_like is not None:
        gap &= parts.count(lung_like) < 0.5 * sizes
    return parts.mask(gap)
