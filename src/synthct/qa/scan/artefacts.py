"""Measure image artefacts. Each measure has a physical meaning and needs no model."""

import itertools

import numpy as np
from scipy import ndimage

from synthct.core.volume import Array
from synthct.imaging.morphology import erode, over_squares
from synthct.qa.scan.view import MIN_VOXELS, Finding, View, place, sample

_NEAREST_GHOST_MM = 15.0
_SHADING_PAIRS = 6000
_VOIDS_EXAMINED = 30
_LONGEST_RAY_MM = 60
_ENCLOSED_SHARE = 0.8
_BORDER_MM = 5
_BORDERING_SHARE = 0.15
_SMALLEST_CHANGE = 0.01


def noise(view: View) -> Finding | None:
    """Return the standard deviation from pixel to pixel, as a share of bright tissue."""
    second_differences = np.diff(np.diff(view.slices.array, 2, axis=1), 2, axis=2)
    values = sample(second_differences, erode(view.slices_body, 2)[:, 1:-1, 1:-1])
    if len(values) < MIN_VOXELS:
        return None
    # The filter multiplies white noise by 6, and the median ignores edges.
    return Finding(float(np.median(np.abs(values))) / 0.6745 / 6)


def edge_width(view: View) -> Finding | None:
    """Return the distance in mm over which the sharpest edges rise."""
    image, reach = view.slices.array, max(round(5 / view.slices.grid.spacing_mm[2]), 2)
    inside = view.slices_body[..., reach:-reach]
    if np.count_nonzero(inside) < MIN_VOXELS:
        return None
    slopes = sample(np.diff(image)[..., reach - 1 : -reach], inside)
    heights = sample(image[..., 2 * reach :] - image[..., : -2 * reach], inside)
    height, slope = (np.percentile(np.abs(values), 99) for values in (heights, slopes))
    return Finding(float(height / max(slope, 1e-6) * view.slices.grid.spacing_mm[2]))


def ghosting(view: View) -> Finding | None:
    """Return the strength of the strongest displaced copy of the image, as a share of it.

    A copy makes a sharp peak in the autocorrelation of the edges; anatomy makes a broad one.
    """
    peaks = []
    for axis in (1, 2):
        lines = np.moveaxis(view.slices.array, axis, 2)
        lines = lines[:, :: 1 + lines.shape[1] // 128]
        edges = np.diff(lines, prepend=lines[..., :1])
        power = (np.abs(np.fft.rfft(edges)) ** 2).sum(axis=(0, 1))
        autocorrelation = np.fft.irfft(power, edges.shape[2])
        step_mm = view.slices.grid.spacing_mm[axis]
        width = max(round(2 / step_mm), 1)
        sharp = (
            autocorrelation
            - (np.roll(autocorrelation, width) + np.roll(autocorrelation, -width)) / 2
        )
        distant = sharp[
            max(round(_NEAREST_GHOST_MM / step_mm), 4 * width) : len(autocorrelation) // 2 + 1
        ]
        if len(distant) and sharp[0] > 0:
            peaks.append(float(np.abs(distant).max() / sharp[0]))
    return Finding(max(peaks)) if peaks else None


def stray_signal(view: View) -> Finding | None:
    """Return the interquartile range of the signal in air, into which motion smears the body."""
    dim = np.percentile(sample(view.image, view.body & ~view.dark), 25)
    values = sample(view.image, erode((view.image < 0.7 * dim) & (view.image != 0), 2))
    if len(values) < MIN_VOXELS:
        return None
    return Finding(float(np.ptp(np.percentile(values, [25, 75]))))


def shading(view: View) -> Finding | None:
    """Return the ratio by which a smooth gain changes across the body.

    The gain's logarithm is a quadratic, fitted to the steps between nearby voxels. Steps between
    two tissues are outliers to the fit, so no tissue needs to be known.
    """
    tissue = erode(view.body & ~view.dark)
    places = np.flatnonzero(tissue)
    if len(places) < MIN_VOXELS:
        return None
    random, shape = np.random.default_rng(0), np.array(tissue.shape)
    first = np.stack(np.unravel_index(random.choice(places, _SHADING_PAIRS), tissue.shape), 1)
    reach = np.maximum(shape // 8, 1)
    second = np.clip(first + random.integers(-reach, reach + 1, first.shape), 0, shape - 1)
    second = np.where(tissue[tuple(second.T)][:, None], second, first)
    steps = np.log(view.image[tuple(first.T)] / view.image[tuple(second.T)])
    terms = _quadratic_terms(first / shape - 0.5)
    change = terms - _quadratic_terms(second / shape - 0.5)
    fit = np.zeros(terms.shape[1])
    for scale in np.geomspace(0.3, 0.04, 8):
        weighted = change.T / (1 + ((steps - change @ fit) / scale) ** 2) ** 2
        fit = np.linalg.solve(weighted @ change + 0.01 * np.eye(len(fit)), weighted @ steps)
    low, high = np.percentile(terms @ fit, [2, 98])
    return Finding(float(np.exp(high - low)), place(view.grid, first[(terms @ fit).argmin()]))


def _quadratic_terms(points: Array) -> Array:
    products = (a * b for a, b in itertools.combinations_with_replacement(points.T, 2))
    return np.stack([*points.T, *products], axis=1)


def void_width(view: View, *, beside: Array | None = None) -> Finding:
    """Return the width in mm of the widest dark region that tissue encloses.

    Its narrowest direction counts, which leaves out cortical bone and tendons. With
    `beside`, a mask on the view's grid, only regions that hold or border on some of it count.
    """
    axes = np.array([a for a in itertools.product((-1, 0, 1), repeat=3) if a > (0, 0, 0)])
    axes = axes / np.linalg.norm(axes, axis=1, keepdims=True) / view.grid.spacing_mm
    rays = np.stack([axes, -axes])[:, :, None] * np.arange(_LONGEST_RAY_MM)[:, None]
    widest = Finding(0.0)
    for centre in _deepest_voxels(erode(view.dark & view.body)):
        points = np.moveaxis(centre + rays, -1, 0)
        dark = ndimage.map_coordinates(view.dark, points, np.float32, order=1) > 0.5
        in_void = dark.cumprod(axis=-1, dtype=bool)
        lengths_mm = in_void.sum(axis=-1)
        # A ray that ends at the image's edge does not show that the region is open to the air.
        is_open = (in_void & ndimage.map_coordinates(~view.body, points, order=0)).any(axis=-1)
        width_mm = float(lengths_mm.sum(axis=0).min() - 1)
        if np.mean(~is_open) < _ENCLOSED_SHARE or width_mm <= widest.value:
            continue
        if beside is not None:
            met = ndimage.map_coordinates(beside, points, order=0)
            met &= np.arange(_LONGEST_RAY_MM) <= lengths_mm[..., None] + _BORDER_MM
        if beside is None or met.any(axis=-1).mean() >= _BORDERING_SHARE:
            widest = Finding(width_mm, place(view.grid, centre))
    return widest


def _deepest_voxels(regions: Array) -> list[Array]:
    """Return the index of the innermost voxel of each of the thickest regions."""
    places = np.flatnonzero(regions)
    labels = ndimage.label(regions)[0].ravel()[places]
    depths = np.zeros(len(places), int)
    for _ in range(8):
        regions = erode(regions)
        depths += regions.ravel()[places]
    found = []
    for label in list(dict.fromkeys(labels[np.argsort(-depths)].tolist()))[:_VOIDS_EXAMINED]:
        own = labels == label
        deepest = places[own & (depths == depths[own].max())]
        indices = np.stack(np.unravel_index(deepest, regions.shape), axis=1)
        found.append(indices[np.linalg.norm(indices - indices.mean(axis=0), axis=1).argmin()])
    return found


def volume_of(mask: Array, view: View) -> Finding:
    """Return the cm3 in a mask on the view's grid."""
    indices = np.argwhere(mask)
    volume_cm3 = len(indices) * view.grid.voxel_volume_mm3 / 1000
    return Finding(volume_cm3, place(view.grid, indices) if len(indices) else None)


def saturation(view: View) -> Finding | None:
    """Return the share of the body that has the image's highest value."""
    values = sample(view.slices.array, view.slices_body)
    return Finding(float(np.mean(values == values.max()))) if len(values) else None


def darkest_signal(view: View) -> Finding:
    """Return the darkest signal, which is that of air or bone, as a share of bright tissue."""
    return Finding(max(float(np.percentile(view.image[:, ::2, ::2], 0.1)), 0.0))


def hot_spot(view: View) -> Finding:
    """Return the signal of the brightest patch of about 8 mm, relative to bright tissue."""
    patches = over_squares(np.minimum, view.image)
    index = np.unravel_index(patches.argmax(), patches.shape)
    return Finding(float(patches[index]), place(view.grid, index))


def wrap_around(view: View) -> Finding:
    """Return the highest correlation between the body at two opposite edges of the image."""
    body, image = view.source.body.array, next(iter(view.source.channels.values())).array
    matches = [0.0]
    for axis in range(3):
        ends, planes = np.moveaxis(body, axis, 0), np.moveaxis(image, axis, 0)
        both = ends[0] & ends[-1]
        first, last = planes[0][both], planes[-1][both]
        if len(first) >= MIN_VOXELS and first.std() and last.std():
            matches.append(float(np.corrcoef(first, last)[0, 1]))
    return Finding(max(matches))


def slice_jump(view: View) -> Finding | None:
    """Return the largest change between two slices, relative to the changes beside it."""
    changes = _slice_changes(view, gap=1)
    ratios = changes[2:-2] / np.maximum(np.maximum(changes[:-4], changes[4:]), _SMALLEST_CHANGE)
    if np.isnan(ratios).all():
        return None
    index = int(np.nanargmax(ratios)) + 3
    centre = np.argwhere(view.body[index]).mean(axis=0)
    return Finding(float(np.nanmax(ratios)), place(view.grid, (index, *centre)))


def slice_disorder(view: View) -> Finding | None:
    """Return the ratio of the changes across one and two slices, which is 1 for shuffled slices."""
    near, far = (_slice_changes(view, gap=gap) for gap in (1, 2))
    if np.isnan(near).all() or np.isnan(far).all():
        return None
    return Finding(float(np.nanmean(near) / max(float(np.nanmean(far)), _SMALLEST_CHANGE)))


def _slice_changes(view: View, *, gap: int) -> Array:
    """Return the mean difference to a later slice; NaN where they share little of the body."""
    image, body = view.image[:, ::2, ::2], view.body[:, ::2, ::2]
    both = body[gap:] & body[:-gap]
    totals = (np.abs(image[gap:] - image[:-gap]) * both).sum(axis=(1, 2))
    counts = np.count_nonzero(both, axis=(1, 2))
    return np.where(counts > counts.max(initial=0) / 3, totals / np.maximum(counts, 1), np.nan)
