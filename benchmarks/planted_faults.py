"""Faults to plant in a clean T1 image, each at several strengths.

Each function takes the image, its body mask, a strength and a random generator.
"""

import numpy as np
from scipy import ndimage

from synthct.core.grid import Grid
from synthct.core.volume import Volume


def fat_level(mr, body):
    return np.percentile(mr.array[body][::7], 95)


def inverted(mr, body, region, random):
    if region == "whole image":
        return mr.with_array(mr.array.max() - mr.array)
    top = np.percentile(mr.array[body], 99.5)
    return mr.with_array(np.where(body, np.maximum(top - mr.array, 0), mr.array))


def fat_suppressed(mr, body, left, random):
    """Take each voxel for a mix of muscle and fat, and leave this share of the fat's signal."""
    fat = fat_level(mr, body)
    muscle = min(np.percentile(mr.array[body][::7], 25), 0.5 * fat)
    return mr.with_array(np.interp(mr.array, [0, muscle, 0.85 * fat], [0, muscle, left * fat]))


def void(mr, body, diameter_mm, random):
    spacing = mr.grid.spacing_mm
    coarse = np.pad(body[:, ::3, ::3], 1)
    depth = ndimage.distance_transform_edt(coarse, spacing * (1, 3, 3))[1:-1, 1:-1, 1:-1]
    centre = random.choice(np.argwhere(depth >= min(diameter_mm / 2 + 3, depth.max()))) * (1, 3, 3)
    return _with_void(mr, centre, diameter_mm)


def bias_field(mr, body, ratio, random):
    """The signal changes by this ratio from one side of the image to the other."""
    axis = random.integers(3)
    ramp = np.linspace(-0.5, 0.5, mr.grid.shape[axis]) * random.choice([-1, 1])
    return mr.with_array(mr.array * np.expand_dims(ratio**ramp, tuple({0, 1, 2} - {axis})))


def ghost(mr, body, share, random):
    axis = random.integers(1, 3)
    copy = np.roll(mr.array, mr.grid.shape[axis] // random.integers(2, 7), axis)
    return mr.with_array((1 - share) * mr.array + share * copy)


def noise(mr, body, share_of_fat, random):
    real, imaginary = random.standard_normal((2, *mr.grid.shape), np.float32)
    sigma = share_of_fat * fat_level(mr, body)
    return mr.with_array(np.hypot(mr.array + sigma * real, sigma * imaginary))


def blank_slices(mr, body, count, random):
    return _scaled_slices(mr, count, 0, random)


def voxel_size(mr, body, factors, random):
    affine = mr.grid.affine @ np.diag([*factors, 1])
    return Volume(mr.array, Grid(mr.grid.shape, affine))


def dim_slices(mr, body, left, random):
    return _scaled_slices(mr, 3, left, random)


def motion(mr, body, shift_mm, random):
    """Each line of k-space sees the patient in another place."""
    rows, columns = mr.grid.shape[1:]
    shifts = random.normal(0, shift_mm / mr.grid.spacing_mm[2], (rows, 1))
    phases = np.exp(-2j * np.pi * shifts * np.fft.fftfreq(columns)).astype(np.complex64)
    return mr.with_array(np.abs(np.fft.ifft2(np.fft.fft2(mr.array) * phases)))


def shifted_slices(mr, body, which, random):
    moved = mr.array.copy()
    chosen = slice(None, None, 2) if which == "every other" else slice(len(moved) // 2, None)
    moved[chosen] = ndimage.shift(moved[chosen], (0, 0, 10), order=0, mode="nearest")
    return mr.with_array(moved)


def stripes(mr, body, share_of_fat, random):
    """A spike in k-space."""
    rows, columns = np.indices(mr.grid.shape[1:])
    wave = np.cos(random.uniform(0.3, 1.2) * rows + random.uniform(0.3, 1.2) * columns)
    return mr.with_array(np.abs(mr.array + share_of_fat * fat_level(mr, body) * wave))


def blur(mr, body, sigma_mm, random):
    return mr.with_array(ndimage.gaussian_filter(mr.array, sigma_mm / mr.grid.spacing_mm))


def clipped(mr, body, share_of_fat, random):
    return mr.with_array(np.minimum(mr.array, share_of_fat * fat_level(mr, body)))


def skin_void(mr, body, diameter_mm, random):
    """A void that opens through the skin, in the middle slice."""
    spacing, middle = mr.grid.spacing_mm, len(body) // 2
    depth = ndimage.distance_transform_edt(body[middle], spacing[1:])
    centre = random.choice(np.argwhere(np.abs(depth - 8) <= np.abs(depth - 8).min() + 1))
    return _with_void(mr, (middle, *centre), diameter_mm)


def offset(mr, body, share_of_fat, random):
    return mr.with_array(mr.array + share_of_fat * fat_level(mr, body))


def wrapped(mr, body, axis, random):
    return mr.with_array(np.roll(mr.array, mr.grid.shape[axis] // 2, axis))


def _with_void(mr, centre, diameter_mm):
    axes, spacing = np.ogrid[tuple(map(slice, mr.grid.shape))], mr.grid.spacing_mm
    squares = sum(((a - c) * s) ** 2 for a, c, s in zip(axes, centre, spacing, strict=True))
    return mr.with_array(np.where(squares <= (diameter_mm / 2) ** 2, 0.03 * mr.array, mr.array))


def _scaled_slices(mr, count, factor, random):
    array = mr.array.copy()
    first = random.integers(len(array) // 3, 2 * len(array) // 3 - count + 1)
    array[first : first + count] *= factor
    return mr.with_array(array)


FAULTS = {
    inverted: ("body", "whole image"),
    fat_suppressed: (0.1, 0.25),
    void: (20, 40),
    bias_field: (3, 6),
    ghost: (0.15, 0.3),
    noise: (0.08, 0.2),
    blank_slices: (1, 5),
    voxel_size: ((1, 0.5, 0.5), (1, 1.5, 1.5), (2, 1, 1)),
    dim_slices: (0.5,),
    motion: (4,),
    shifted_slices: ("every other", "upper half"),
    stripes: (0.15,),
    blur: (3,),
    clipped: (0.5,),
    skin_void: (20, 40),
    offset: (0.5,),
    wrapped: (0, 2),
}
