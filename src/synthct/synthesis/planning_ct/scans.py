"""Today's scan and the planning CT, each with its outline and field of view."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from synthct.core.grid import Floats, bounding_box
from synthct.core.scan import Scan
from synthct.core.volume import Array, Volume
from synthct.imaging.body import body_mask, combined, grey_scale
from synthct.imaging.field_of_view import field_of_view
from synthct.imaging.morphology import axial, dilate, erode, on_axes_of
from synthct.imaging.smoothing import smooth
from synthct.synthesis.planning_ct.aligned import local_mean

_MARGIN_MM = 15.0
_PADDED_RIM_MM = 2.0
_TRUNCATED_RIM_MM = 20.0
_CONE_SLICES = 3
_NEAR_SKIN_MM = 12.0
_SKIN_EDGE_MM, _AIR_BELOW_HU, _TISSUE_ABOVE_HU = 2.5, -620.0, -220.0


@dataclass(frozen=True, eq=False)
class OutlinedScan:
    """An image with its body mask and three nested field-of-view masks, on one grid.

    Attributes:
        values: HU, which are only rough for a CBCT; or an MR's signal.
        measured: The field of view, less the voxels that are mixed with padding.
        reliable: The part of `measured` that is free of truncation artefacts.
        inner: The part of `reliable` that lies well within the field, and so is fit to register.
    """

    values: Volume
    body: Volume
    measured: Volume
    reliable: Volume
    inner: Volume

    def extent_mm(self, *, whole: bool) -> Floats:
        """Return the corners of a box around all that was measured, or only around the body."""
        grid = self.values.grid
        margin = np.ceil(_MARGIN_MM / grid.spacing_mm).astype(int).tolist()
        seen = bounding_box(self.measured.array)
        wanted = seen if whole else bounding_box(self.body.array, margin=margin)
        box = [
            slice(max(a.start, b.start), min(a.stop, b.stop))
            for a, b in zip(seen, wanted, strict=True)
        ]
        return grid.crop(tuple(box)).corners_mm()


def outlined_plan(ct: Scan) -> OutlinedScan:
    measured = field_of_view(ct, modality="CT")
    return OutlinedScan(ct.volume, body_mask(ct, modality="CT"), measured, measured, measured)


def outlined_today(scan: Scan, modality: Literal["MR", "CBCT"], sct: Volume | None) -> OutlinedScan:
    """Find the masks of today's scan. A model's `sct` replaces its values, if given."""
    body = body_mask(scan, modality=modality)
    field = axial(field_of_view(scan, modality=modality))
    pixel_mm = float(field.grid.spacing_mm[1])
    measured = erode(field.array, int(np.ceil(_PADDED_RIM_MM / pixel_mm)))
    whole = measured.copy()
    whole[1:] &= measured[:-1]
    whole[:-1] &= measured[1:]
    measured = whole if whole.any() else field.array
    values, inner, reliable = combined(scan), measured, measured
    if modality == "CBCT":
        air, water = grey_scale(values.array)
        values = values.with_array((values.array - np.float32(water)) * (1000 / (water - air)))
        inner = _without_rim(measured, axial(body).array, pixel_mm)
        reliable = inner | _near_sharp_skin(axial(values), measured & ~inner, axial(body).array)
    masks = [on_axes_of(field.with_array(mask), scan.grid) for mask in (measured, reliable, inner)]
    if sct is None:
        return OutlinedScan(values, body, *masks)
    return OutlinedScan(sct, body, masks[1], masks[1], masks[2])


def _without_rim(measured: Array, body: Array, pixel_mm: float) -> Array:
    """Remove the rim of truncated CBCT slices, which may be as bright as bone or dark as air."""
    circle = np.asarray(measured.any(axis=0))
    contact_mm2 = (body & ~circle).sum(axis=(1, 2)) * pixel_mm**2
    # The cone's narrow end slices cannot show that the body is cut, but their neighbours do.
    cut = np.convolve(contact_mm2 > 10 * _PADDED_RIM_MM, np.ones(2 * _CONE_SLICES + 1))
    inner = measured.copy()
    inner[cut[_CONE_SLICES:-_CONE_SLICES] > 0] &= erode(circle, round(_TRUNCATED_RIM_MM / pixel_mm))
    return inner


def _near_sharp_skin(hu: Volume, rim: Array, body: Array) -> Array:
    """Return the part of the rim that holds real skin. A dark rim only fades towards air."""
    result = np.zeros_like(rim)
    if not rim.any():
        return result
    box, pixel_mm = bounding_box(rim), hu.grid.spacing_mm[1]
    blurred, inside = smooth(hu.crop(box), 1.0), body[box]
    reach = max(round(_SKIN_EDGE_MM / pixel_mm), 1)
    air = rim[box] & ~inside & (blurred.array < _AIR_BELOW_HU)
    sharp = dilate(air, reach) & dilate(blurred.array > _TISSUE_ABOVE_HU, reach)
    edge = rim[box] & inside & dilate(rim[box] & ~inside)
    mostly = local_mean(blurred.with_array(sharp), edge, _NEAR_SKIN_MM, otherwise=0.0) > 0.7
    result[box] = dilate(edge & sharp & mostly, round(_NEAR_SKIN_MM / pixel_mm), within=rim[box])
    return result
