"""Removal of an MR's smooth intensity bias."""

import numpy as np

from synthct.core.errors import InputError
from synthct.core.volume import Volume, require_same_grid
from synthct.sampling.resample import resample

_SAMPLES = 15_000
_ITERATIONS = (20, 15, 10)


def correct_bias(volume: Volume, *, mask: Volume) -> Volume:
    """Divide by the bias field that N4 finds inside `mask`, keeping the mean brightness.

    The field is smooth, so it is fitted to a sparse sample of the voxels.
    """
    import SimpleITK as sitk

    require_same_grid(image=volume, mask=mask)
    step_mm = np.cbrt(np.count_nonzero(mask.array) * volume.grid.voxel_volume_mm3 / _SAMPLES)
    strides = np.maximum(np.round(step_mm / volume.grid.spacing_mm), 1).astype(int)
    strides = np.minimum(strides, np.maximum(np.array(volume.grid.shape) // 4, 1))
    box = tuple(slice(stride // 2, None, stride) for stride in strides)
    sample = volume.crop(box)
    inside = mask.array[box] & (sample.array > 0)
    if not inside.any() or min(inside.shape) < 2:
        raise InputError("Bias correction needs positive signal in the mask, on several slices.")
    inside &= sample.array > 0.1 * np.median(sample.array[inside])  # Gas and bone hold only noise.

    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations(_ITERATIONS)
    image = sitk.GetImageFromArray(sample.array.astype(np.float32))
    n4.Execute(image, sitk.GetImageFromArray(inside.astype(np.uint8)))
    log_bias = sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(image))
    gain = sample.with_array(np.exp(log_bias[inside].mean() - log_bias))
    return volume.with_array(volume.array * resample(gain, volume.grid, fill=None).array)
