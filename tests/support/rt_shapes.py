"""Structures and doses with known answers."""

import subprocess

import numpy as np

from synthct import Grid, Volume
from synthct.core.provenance import Provenance
from synthct.core.scan import Acquisition, Identity, Scan
from synthct.core.structures import Contours, Structure
from synthct.io.dicom.ct_series import write_ct_series
from synthct.io.images import read_scan


def circle(radius_mm, z_mm, *, centre_mm=(0, 0), corners=180):
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    x, y = radius_mm * np.cos(angles) + centre_mm[0], radius_mm * np.sin(angles) + centre_mm[1]
    return np.column_stack([x, y, np.full(corners, float(z_mm))])


def contoured(loops, *, name="shape", step_mm=2.0, frame_uid=None, **facts):
    return Structure(name, Contours(tuple(loops), frame_uid, step_mm), **facts)


def sphere(radius_mm, *, centre_mm=(0, 0, 0), step_mm=1.0, **facts):
    heights = np.arange(-radius_mm + step_mm / 2, radius_mm, step_mm)
    loops = [
        circle(np.sqrt(radius_mm**2 - z**2), z + centre_mm[2], centre_mm=centre_mm) for z in heights
    ]
    return contoured(loops, step_mm=step_mm, **facts)


def centred_grid(shape, spacing_mm, *, frame_uid=None):
    spacing = np.broadcast_to(spacing_mm, 3)
    origin = (-(np.array(shape) - 1) / 2 * spacing)[::-1]
    return Grid.from_axes(shape, spacing_mm=spacing, origin_mm=origin, frame_uid=frame_uid)


def sampled(function, grid):
    """A volume of `function(x, y, z)`."""
    points = grid.points_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
    return Volume(np.asarray(function(*np.moveaxis(points, -1, 0))), grid)


def bell_gy(x, y, z):
    """60 Gy in the middle, flat to about 12 mm, with a steep edge."""
    return (60 / (1 + np.exp((np.sqrt(x**2 + y**2 + z**2) - 24) / 2))).astype(np.float32)


def volume_mm3(mask):
    return mask.array.sum() * mask.grid.voxel_volume_mm3


def centroid_mm(mask):
    return mask.grid.points_mm(np.argwhere(mask.array).mean(axis=0))


def dicom_series(folder, grid, *, position="HFS", name="Doe^Jane", values=None):
    """Write a CT series on the grid, and return it as read."""
    identity = Identity(patient_name=name, patient_id="7", study_uid="1.2.3")
    volume = Volume(np.zeros(grid.shape) if values is None else values, grid)
    source = Scan({"image": volume}, Acquisition(patient_position=position), identity=identity)
    write_ct_series(
        volume,
        folder,
        source=source,
        provenance=Provenance("test", "pass"),
    )
    return read_scan(folder)


def validator_errors(dciodvfy, path):
    report = subprocess.run([dciodvfy, path], capture_output=True, text=True, errors="replace")
    assert any(kind in report.stderr for kind in ("RTDose", "RTStructureSet", "SpatialReg"))
    return [line for line in report.stderr.splitlines() if line.startswith("Error")]
