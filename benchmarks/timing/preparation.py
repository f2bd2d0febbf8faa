"""`prepare` beside elastix's defaults, on real pairs whose CT was deformed in a known way."""

from functools import partial
from unittest import mock

import numpy as np
import SimpleITK as sitk
from common import public_data, timed, timed_command
from deformations import known_deformation, mean_error_mm

import synthct
from synthct.core.grid import transform_points
from synthct.core.parallel import thread_count
from synthct.imaging import registration
from synthct.imaging.registration.elastix import itk_image, spline_warp
from synthct.io.images import read_volume
from synthct.sampling.resample import Warp, resample
from timing.running import print_header, print_row, race, scratch_folder

CASES = ("STS_009", "STS_026")


def main():
    errors = ("Error before", "Our error", "elastix's error")
    print_header("Pair", "`prepare`, whole process", "elastix", "Times as fast", *errors)
    for seed, name in enumerate(CASES):
        case = public_data("sts-validation") / name
        mr, ct, mask = (read_volume(case / f"{role}.mha") for role in ("mr", "ct", "mask"))
        known = known_deformation(ct.grid, seed)
        deformed = resample(ct, ct.grid, fill=None, warp=known)
        with scratch_folder() as folder:
            cases = folder / "cases"
            for role, image in (("mr", mr), ("ct", deformed)):
                synthct.write_image(image, cases / name / f"{role}.mha")
            ours = prepared_warp(cases, folder / "watched")
            seconds, _ = timed_command("prepare", cases, "-o", folder / "timed")
        maps, their_seconds = timed(partial(default_elastix, mr, deformed))
        warps = Warp(), ours, elastix_warp(maps, mr)
        cells = (f"{mean_error_mm(warp, known, mask):.1f} mm" for warp in warps)
        print_row(name, *race(seconds, their_seconds), *cells)


def prepared_warp(cases, output):
    """`prepare` stores only the registered CT, so catch its warp on the way."""
    found, register = [], registration.register

    def watched(*images, **options):
        found.append(register(*images, **options))
        return found[-1]

    with mock.patch.object(registration, "register", watched):
        synthct.prepare(cases, output, report=False)
    (result,) = found
    return result.warp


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
