"""The deformable registration that the SynthRAD2025 challenge scores against."""

from typing import Any

import numpy as np
import SimpleITK as sitk

from synthct.core.errors import CheckError
from synthct.core.grid import Floats, Grid
from synthct.core.parallel import thread_count
from synthct.core.volume import Volume
from synthct.imaging.morphology import axial
from synthct.imaging.registration.pyramid import MaskedImage
from synthct.sampling.resample import Warp

_FIELD_STEP_MM = 3.0
_RIM_MM = 20.0  # With less air in its mask, elastix can shrink the body.
# The challenge's choices for MR of the abdomen; the rest are elastix's defaults.
_SETTINGS = {
    "Metric": ["AdvancedMattesMutualInformation", "TransformBendingEnergyPenalty"],
    "Metric0Weight": ["1"],
    "Metric1Weight": ["50"],
    "NumberOfHistogramBins": ["60"],
    "ImageSampler": ["RandomSparseMask"],
    "RequiredRatioOfValidSamples": ["0.05"],
    "WriteResultImage": ["false"],
}


def deform_as_synthrad(fixed: MaskedImage, moving: MaskedImage, rigid: Floats) -> Warp:
    """Fit a cubic B-spline with a final grid of 15 mm in three levels, after `rigid`."""
    settings = sitk.GetDefaultParameterMap("bspline", 3, 15.0)
    for name, values in _SETTINGS.items():
        settings[name] = values
    aligned = moving.image.grid.moved(np.linalg.inv(rigid), frame_uid=None)
    elastix = sitk.ElastixImageFilter()
    elastix.LogToConsoleOff()
    elastix.LogToFileOff()
    elastix.SetOutputDirectory("")  # Otherwise it writes files here, and prints.
    elastix.SetNumberOfThreads(thread_count())
    elastix.SetFixedImage(itk_image(fixed.image, np.float32))
    elastix.SetFixedMask(itk_image(fixed.image.with_array(fixed.region(_RIM_MM)), np.uint8))
    elastix.SetMovingImage(itk_image(Volume(moving.image.array, aligned), np.float32))
    elastix.SetParameterMap(settings)
    try:
        elastix.Execute()
    except RuntimeError as error:
        raise CheckError(
            "elastix could not register the scans. Check that they overlap."
        ) from error
    return spline_warp(elastix.GetTransformParameterMaps()[0], fixed.image.grid, rigid)


def itk_image(volume: Volume, kind: type) -> sitk.Image:
    volume = axial(volume)
    image = sitk.GetImageFromArray(volume.array.astype(kind))
    image.SetSpacing(volume.grid.spacing_mm[::-1].tolist())
    image.SetOrigin(volume.grid.origin_mm.tolist())
    image.SetDirection(volume.grid.directions[:, ::-1].ravel().tolist())
    return image


def spline_warp(parameters: Any, fixed: Grid, rigid: Floats) -> Warp:
    """Sample the B-spline of an elastix parameter map over the fixed image."""

    def numbers(name: str) -> list[float]:
        return [float(text) for text in parameters[name]]

    # elastix lists the direction by columns, ITK by rows.
    direction = np.reshape(numbers("GridDirection"), (3, 3)).T.ravel().tolist()
    spline = sitk.BSplineTransform(3)
    spline.SetFixedParameters(
        numbers("GridSize") + numbers("GridOrigin") + numbers("GridSpacing") + direction
    )
    spline.SetParameters(numbers("TransformParameters"))
    # Beyond the fixed image the spline may be undefined, so the outermost samples are left out.
    grid = fixed.reordered().enclosing(_FIELD_STEP_MM).crop((slice(1, -1),) * 3)
    sampler = sitk.TransformToDisplacementFieldFilter()
    sampler.SetReferenceImage(itk_image(Volume(np.zeros(grid.shape, np.uint8), grid), np.uint8))
    return Warp(rigid, sitk.GetArrayFromImage(sampler.Execute(spline)).astype(np.float32), grid)
