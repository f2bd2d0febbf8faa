"""Changes that patients show between planning and treatment, planted in a real CT.

Each takes the CT, its body and a point in it, and returns the planning day's HU, today's HU and
the voxels to judge.
"""

import numpy as np
from scipy import ndimage

from synthct.core.hounsfield import AIR_HU

STEEL_HU = 9000


def distance_mm(grid, index, axes=(0, 1, 2)):
    offsets = np.ogrid[tuple(slice(size) for size in grid.shape)]
    squares = (((offsets[a] - index[a]) * grid.spacing_mm[a]) ** 2 for a in axes)
    return np.broadcast_to(np.sqrt(sum(squares)), grid.shape)


def depth_mm(mask, grid):
    """Return the distance within each slice to what is not in the mask."""
    return np.stack([ndimage.distance_transform_edt(plane, grid.spacing_mm[1:]) for plane in mask])


def deepest(region, grid, near, *, reach_mm=45):
    """Return the index of the voxel near a point that lies deepest in a region."""
    depths = ndimage.distance_transform_edt(np.pad(region, 1), grid.spacing_mm)[1:-1, 1:-1, 1:-1]
    depths *= distance_mm(grid, near, axes=(0,)) < reach_mm
    return np.unravel_index((depths - 0.05 * distance_mm(grid, near)).argmax(), grid.shape)


def lung_of(ct, body):
    dark = ndimage.binary_opening(body & (ndimage.uniform_filter(ct.array, 3) < -450))
    labels, _ = ndimage.label(dark)
    sizes = np.bincount(labels.ravel())[1:]
    return np.isin(labels, 1 + np.flatnonzero(sizes > 0.2 * sizes.max()))


def unchanged(ct, body, at):
    return ct.array, ct.array, body & (distance_mm(ct.grid, at) < 40)


def weight_loss(ct, body, at):
    """The soft tissue of the front and the sides loses 8 mm."""
    front = np.arange(ct.grid.shape[1])[:, None] < at[1]
    lost = body & (depth_mm(body, ct.grid) <= 8) & front
    lost &= ndimage.maximum_filter(ct.array, 3) < 200
    lost = ndimage.binary_opening(lost | ~body, iterations=2) & body
    blurred_skin = ndimage.binary_dilation(lost, iterations=2) & ~body
    return ct.array, np.where(lost | blurred_skin, AIR_HU, ct.array), lost & (ct.array > -400)


def gas(ct, body, at):
    soft = body & (np.abs(ct.array) < 200)
    pocket = distance_mm(ct.grid, deepest(soft, ct.grid, at)) < 15
    return ct.array, np.where(pocket, AIR_HU, ct.array), pocket


def tumour_shrinkage(ct, body, at):
    """A tumour of 46 mm in the lung shrinks to 24 mm, and the lung that was there comes back."""
    lung = lung_of(ct, body)
    away_mm = distance_mm(ct.grid, deepest(lung, ct.grid, at))
    before, after = (np.where(lung & (away_mm < radius), 35, ct.array) for radius in (23, 12))
    return before, after, lung & (away_mm < 23) & (away_mm >= 12)


def effusion(ct, body, at):
    """Fluid fills the rearmost 30 mm of the right lung."""
    lung = ndimage.binary_closing(lung_of(ct, body), iterations=2)
    lung |= ndimage.binary_dilation(lung, iterations=2) & (ct.array < -120)
    lung &= np.arange(ct.grid.shape[2]) < at[2] - 15 / ct.grid.spacing_mm[2]
    rear = np.flatnonzero(lung[round(at[0])].any(axis=1))[-1]
    fluid = lung & (np.arange(ct.grid.shape[1])[:, None] > rear - 30 / ct.grid.spacing_mm[1])
    return ct.array, np.where(fluid, 10, ct.array), fluid


def bolus(ct, body, at):
    """A sheet of 10 mm of water, 9 cm across, lies on the skin to the front and left."""
    skin = body & (ct.array > -500)
    level = round(at[0])
    rim = np.argwhere(body[level] & ~ndimage.binary_erosion(body[level], border_value=1))
    outwards = (rim - at[1:]) * ct.grid.spacing_mm[1:]
    cosines = outwards @ (-0.8, 0.6) / np.linalg.norm(outwards, axis=1)
    centre = (level, *rim[cosines.argmax()])
    sheet = ~skin & (depth_mm(~skin, ct.grid) <= 10) & (distance_mm(ct.grid, centre) < 45)
    sheet &= ~ndimage.binary_erosion(body, iterations=2, border_value=1)
    blurred_skin = ndimage.binary_dilation(sheet) & skin & (ct.array < -120)
    return ct.array, np.where(sheet | blurred_skin, 0, ct.array), sheet


def _prostheses(ct, body, at, sides):
    """Steel balls of 40 mm, 9 cm from the midline. The tissue between the hips is judged."""
    step = 90 / ct.grid.spacing_mm[2]
    metal = np.any(
        [distance_mm(ct.grid, (at[0], at[1], at[2] + side * step)) < 20 for side in sides], axis=0
    )
    hu = np.where(metal, STEEL_HU, ct.array)
    between = (distance_mm(ct.grid, at, axes=(0, 1)) < 15) & (distance_mm(ct.grid, at) < 55)
    return hu, hu, between


def one_prosthesis(ct, body, at):
    return _prostheses(ct, body, at, (1,))


def two_prostheses(ct, body, at):
    return _prostheses(ct, body, at, (-1, 1))


def short_ct(ct, body, at):
    """The planning CT ends 20 mm below the isocentre."""
    first = round(at[0] - 20 / ct.grid.spacing_mm[0])
    missing = body & (np.arange(ct.grid.shape[0]) < first)[:, None, None]
    return ct.array[first:], ct.array, missing
