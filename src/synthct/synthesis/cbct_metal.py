"""Copy a CBCT's metal into its sCT, since the network's output is limited to 3071 HU."""

import numpy as np

from synthct.core.hounsfield import AIR_HU, MAX_EXTENDED_HU, METAL_ABOVE_HU
from synthct.core.scan import Scan
from synthct.core.volume import Volume
from synthct.imaging.body import grey_scale
from synthct.imaging.field_of_view import field_of_view
from synthct.imaging.metal import Metal, find_metal
from synthct.imaging.morphology import erode
from synthct.synthesis.preprocessing import Source

_BRIGHT_RIM_MM = 8.0  # Where the field of view cuts the body, its rim may be as bright as metal.
_SHADING_HU = 400.0  # A CBCT whose air and water lie this near to a CT's is taken to be in HU.


def keep_metal(sct: Volume, source: Source) -> Metal:
    """Copy the metal of a CBCT into its sCT, which lies on the same grid, and return that metal."""
    image = next(iter(source.channels.values()))
    air, water = grey_scale(image.array)
    if max(abs(air - AIR_HU), abs(water)) < _SHADING_HU or water <= air:
        air, water = AIR_HU, 0.0
    hu_per_value = -AIR_HU / (water - air)
    if (float(image.array.max()) - water) * hu_per_value <= METAL_ABOVE_HU:
        return Metal(image.with_array(np.zeros(image.grid.shape, bool)), ())
    hu = (image.array.astype(np.float32) - np.float32(water)) * np.float32(hu_per_value)
    seen = field_of_view(Scan.of(image), modality="CBCT").array
    rim_voxels = round(_BRIGHT_RIM_MM / float(image.grid.spacing_mm[1:].mean()))
    inside = source.body.array & erode(seen, rim_voxels)
    metal = find_metal(image.with_array(hu), body=source.body.with_array(inside))
    sct.array[metal.mask.array] = hu[metal.mask.array].clip(max=MAX_EXTENDED_HU)
    return metal
