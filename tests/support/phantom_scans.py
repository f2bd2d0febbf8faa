"""Phantom patients on another day: bent, moved, or changed."""

import numpy as np
from scipy.spatial.transform import Rotation

from synthct.core.volume import Volume
from synthct.sampling.resample import Warp


def rigid_matrix(shift_mm, degrees=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    matrix[:3, 3] = shift_mm
    return matrix


def relocated(volume, matrix, frame_uid=None):
    """The same voxels, with every point p now at `matrix @ p`."""
    return Volume(volume.array, volume.grid.moved(matrix, frame_uid=frame_uid))


def bend(grid, amplitude_mm=7.0):
    """A smooth warp within the slices."""
    x, y, _ = np.moveaxis(grid.points_mm(np.moveaxis(np.indices(grid.shape), 0, -1)), -1, 0)
    field = amplitude_mm * np.stack([np.sin(y / 55), np.cos(x / 70), 0 * x], axis=-1)
    return Warp(np.eye(4), field.astype(np.float32), grid)


def distance_mm(grid, centre_mm, axes=(0, 1, 2)):
    points = grid.points_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
    return np.linalg.norm((points - centre_mm)[..., list(axes)], axis=-1)


def marker_mm(ct):
    """The centre of the only thing in the phantom that is denser than bone."""
    return ct.grid.points_mm(np.argwhere(ct.array > 1150).mean(axis=0))
