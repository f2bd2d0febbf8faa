"""Known deformations, and how well a registration finds them."""

import numpy as np
import SimpleITK as sitk

from synthct.core.grid import transform_points
from synthct.core.parallel import thread_count
from synthct.imaging.registration.elastix import itk_image, spline_warp
from synthct.resample import Warp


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


def default_elastix(fixed, moving):
    """Run elastix's default rigid and B-spline stages, and return their parameter maps."""
    elastix = sitk.ElastixImageFilter()
    elastix.LogToConsoleOff()
    elastix.LogToFileOff()
    elastix.SetOutputDirectory("")
    elastix.SetNumberOfThreads(thread_count())
    elastix.SetFixedImage(itk_image(fixed, np.float32))
    elastix.SetMovingImage(itk_image(moving, np.float32))
    elastix.SetParameterMap(sitk.GetDefaultParameterMap("rigid"))
    elastix.AddParameterMap(sitk.GetDefaultParameterMap("bspline"))
    elastix.Execute()
    return elastix.GetTransformParameterMaps()


def elastix_warp(maps, fixed):
    """Return the result of `default_elastix` as one warp."""
    first, second = maps
    euler = sitk.Euler3DTransform()
    euler.SetCenter([float(text) for text in first["CenterOfRotationPoint"]])
    euler.SetParameters([float(text) for text in first["TransformParameters"]])
    rigid = np.eye(4)
    rigid[:3, :3] = np.reshape(euler.GetMatrix(), (3, 3))
    rigid[:3, 3] = euler.TransformPoint((0.0, 0.0, 0.0))
    # elastix applies its second transform to the result of the first.
    spline = spline_warp(second, fixed.grid, np.eye(4))
    grid = spline.displacement_grid
    points = grid.points_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
    return Warp(np.eye(4), spline.source_points_mm(transform_points(rigid, points)) - points, grid)
