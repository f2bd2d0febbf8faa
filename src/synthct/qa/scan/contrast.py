"""Measure a scan's contrast, which tells one sequence from another without a header."""

import numpy as np

from synthct.core.volume import Array
from synthct.imaging.morphology import dilate, erode
from synthct.qa.scan.view import MIN_VOXELS, Finding, View, sample

_LIKE_WATER = 0.17  # On a CT, fat and muscle both lie within this share of their median.


def skin_brightness(view: View, channel: Array) -> Finding | None:
    """Return the ratio of the fat signal, 3 to 9 mm under the skin, to that of deep tissue."""
    air = ~view.body & view.dark
    # Zeros are padding, which may cut through deep tissue, unless all the air is blank.
    noisy = air & (view.image != 0)
    if np.count_nonzero(erode(noisy)) >= MIN_VOXELS:
        air = noisy
    layer = dilate(air, 3) & ~dilate(~view.body)
    return _ratio(sample(channel, layer), 75, sample(channel, erode(view.body, 5) & ~view.dark), 50)


def tissue_span(view: View, channel: Array) -> Finding | None:
    """Return the ratio of the signal of bright tissue to that of dim tissue."""
    values = sample(channel, erode(view.body) & ~view.dark)
    return _ratio(values, 95, values, 15)


def bright_texture(view: View, channel: Array) -> Finding | None:
    """Return the ratio of texture in bright to dark tissue, which detects inverted values."""
    image, inside = channel[::2], erode(view.body[::2], 2)[:, 1:-1, 1:-1]
    laplacian = np.diff(image, 2, axis=1)[:, :, 1:-1] + np.diff(image, 2, axis=2)[:, 1:-1]
    values, laplacian = sample(image[:, 1:-1, 1:-1], inside), np.abs(sample(laplacian, inside))
    if len(values) < MIN_VOXELS:
        return None
    bright = values > np.percentile(values, [10, 95]).mean()
    return _ratio(laplacian[bright], 50, laplacian[~bright], 50)


def evenness(view: View) -> Finding | None:
    """Return the share of the tissue that is near its median value. This is high in a CT."""
    values = sample(view.image, view.body & ~view.dark)
    if len(values) < MIN_VOXELS:
        return None
    return Finding(float(np.mean(np.abs(values / np.median(values) - 1) < _LIKE_WATER)))


def _ratio(upper: Array, upper_rank: float, lower: Array, lower_rank: float) -> Finding | None:
    """Divide a percentile of some values by a percentile of others."""
    if min(len(upper), len(lower)) < MIN_VOXELS:
        return None
    divisor = float(np.percentile(lower, lower_rank))
    return Finding(float(np.percentile(upper, upper_rank)) / divisor) if divisor > 0 else None
