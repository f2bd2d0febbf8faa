"""Known deformations, and how well a registration finds them."""

import numpy as np

from synthct.sampling.resample import Warp


def known_deformation(grid, seed, *, peak_mm=15.0):
    """Return a sum of eight random plane waves, 20 to 40 cm long, over the grid."""
    rng = np.random.default_rng(seed)
    coarse = grid.enclosing(5.0)
    points = coarse.points_mm(np.moveaxis(np.indices(coarse.shape), 0, -1))
    field = np.zeros(points.shape)
    for _ in range(8):
        direction = rng.normal(size=3)
        wave = 2 * np.pi / rng.uniform(200, 400) * direction / np.linalg.norm(direction)
        field += np.sin(points @ wave + rng.uniform(0, 2 * np.pi))[..., None] * rng.normal(size=3)
    field *= peak_mm / np.linalg.norm(field, axis=-1).max()
    return Warp(np.eye(4), field.astype(np.float32), coarse)


def mean_error_mm(found, known, mask, *, expected=None):
    """Return how far `found`, from the original to its deformed copy, is from undoing `known`."""
    points = mask.grid.points_mm(np.argwhere(mask.array)[::20])
    back = known.source_points_mm(found.source_points_mm(points))
    return float(
        np.linalg.norm(back - (expected or Warp()).source_points_mm(points), axis=1).mean()
    )
