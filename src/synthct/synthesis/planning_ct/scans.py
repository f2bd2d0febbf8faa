"""Today's scan and the planning CT, each with its outline and field of view."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from synthct.core.grid import Floats, bounding_box
from synthct.core.scan import Scan
from synthct.core.volume import Volume
from synthct.imaging.body import body_mask, combined
from synthct.imaging.field_of_view import field_of_view
from synthct.imaging.morphology import axial, erode, on_axes_of

_MARGIN_MM = 15.0
_PADDED_RIM_MM = 2.0
_TRUNCATED_RIM_MM = 20.0


@dataclass(frozen=True, eq=False)
class Outlined:
    """Volumes on one grid.

    Attributes:
        measured: The field of view, less the voxels that are mixed with padding.
        sound: The part of that which truncation has not spoilt.
    """

    values: Volume
    body: Volume
    measured: Volume
    sound: Volume

    def extent_mm(self, *, whole: bool) -> Floats:
        """Return the corners of a box round all that was measured, or only round the body."""
        grid = self.values.grid
        margin = np.ceil(_MARGIN_MM / grid.spacing_mm).astype(int).tolist()
        seen = bounding_box(self.measured.array)
        wanted = seen if whole else bounding_box(self.body.array, margin=margin)
        box = [
            slice(max(a.start, b.start), min(a.stop, b.stop))
            for a, b in zip(seen, wanted, strict=True)
        ]
        return grid.crop(tuple(box)).corners_mm()


def outlined_plan(ct: Scan) -> Outlined:
    measured = field_of_view(ct, modality="CT")
    return Outlined(ct.volume, body_mask(ct, modality="CT"), measured, measured)


def outlined_today(scan: Scan, modality: Literal["MR", "CBCT"], sct: Volume | None) -> Outlined:
    """Describe today's scan, or a model's sCT of it."""
    body = body_mask(scan, modality=modality)
    field = axial(field_of_view(scan, modality=modality))
    pixel_mm = field.grid.spacing_mm[1]
    measured = erode(field.array, int(np.ceil(_PADDED_RIM_MM / pixel_mm)))
    inner = measured.copy()
    inner[1:] &= measured[:-1]
    inner[:-1] &= measured[1:]
    measured = inner if inner.any() else field.array
    sound = measured.copy()
    if modality == "CBCT":
        # Where a slice is cut off, all of its rim may be bright as bone or dark as air.
        box = bounding_box(measured, margin=(0, 1, 1))
        contact = (axial(body).array & ~measured)[box].sum(axis=(1, 2)) * pixel_mm**2
        cut = np.flatnonzero(contact > 10 * _PADDED_RIM_MM)
        sound[box][cut] = erode(measured[box][cut], round(_TRUNCATED_RIM_MM / pixel_mm))
    masks = [on_axes_of(field.with_array(mask), scan.grid) for mask in (measured, sound)]
    if sct is None:
        return Outlined(combined(scan), body, *masks)
    return Outlined(sct, body, masks[1], masks[1])
