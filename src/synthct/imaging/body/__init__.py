"""Find the patient's body outline in one scan. An ambiguous voxel counts as body."""

import logging

import numpy as np

from synthct.core.errors import InputError
from synthct.core.grid import bounding_box
from synthct.core.scan import Modality, Scan
from synthct.core.volume import Array, Volume
from synthct.imaging.body import mr, x_ray
from synthct.imaging.body.blocks import Blocks
from synthct.imaging.body.cbct import grey_scale
from synthct.imaging.field_of_view import field_of_view
from synthct.imaging.morphology import axial, on_axes_of

__all__ = ["body_mask", "combined", "grey_scale"]

logger = logging.getLogger(__name__)


def body_mask(scan: Scan, *, modality: Modality) -> Volume:
    """Return True inside the patient: gas, lung and bone included, the couch left out.

    Shapes are judged on blocks of 2 to 3 mm, and only the skin at full resolution.

    Raises:
        InputError: If the scan shows no body.
    """
    image = axial(combined(scan))
    known = field_of_view(scan, modality=modality) if modality == "CBCT" else scan.field_of_view
    measured = None if known is None else axial(known).array
    box: tuple[slice, ...] = (slice(None),) * 3
    if measured is not None and measured.any():
        box = bounding_box(measured, margin=(1, 0, 0))
        measured = measured[box]
    part = image.crop(box)
    blocks = Blocks.of(part, measured)
    if not np.isfinite(blocks.values).all():
        raise InputError(f"{scan.name} has NaN or infinite voxels. Export it again.")

    skin_level: Array | float
    if modality == "MR":
        body, skin_level = mr.find_body(blocks, part.array)
    else:
        body, skin_level = x_ray.find_body(blocks, calibrated=modality == "CT")
    if not body.any():
        raise InputError(
            f"No body was found in {scan.name}. Check that it is {modality} and shows a patient."
        )
    litres = np.count_nonzero(body) * blocks.spacing_mm.prod() / 1e6
    logger.info("The %s body outline holds about %.1f litres.", modality, litres)
    result = np.zeros(image.grid.shape, bool)
    # An MR is thresholded after smoothing, so its skin is refined even if a block is one pixel.
    is_fine = modality != "MR" and blocks.factors.prod() == 1
    result[box] = body if is_fine else blocks.to_pixels(body, part.array, skin_level)
    if measured is not None:
        result[box] &= measured
    return on_axes_of(image.with_array(result), scan.grid)


def combined(scan: Scan) -> Volume:
    """Return the sum of the channels, so that a Dixon scan shows both water and fat."""
    first, *others = scan.channels.values()
    return first.with_array(sum((c.array.astype(np.float32) for c in others), start=first.array))
