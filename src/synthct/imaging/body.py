"""The patient's outline, from one scan alone. In doubt, a voxel counts as body."""

import numpy as np
from scipy import ndimage

from synthct.core.errors import InputError
from synthct.core.hounsfield import AIR_HU, MIN_HU
from synthct.core.parallel import spans, thread_map
from synthct.core.scan import Modality, Scan
from synthct.core.volume import Array, Volume
from synthct.imaging.field_of_view import field_of_view
from synthct.imaging.morphology import axial, dilate, erode, fill_holes, on_axes_of, over_squares

_BLOCK_MM = 3.0
_NARROWEST_AIR_MM = 12.0  # Dark gaps thinner than this may be cortical bone on an MR.
_SMALLEST_PART_MM3 = 1000.0
_SKIN_SHARE = 0.15  # Of the brightest MR signal nearby.
_SOLID = 0.45  # Of the density of water.
_THICKEST_RAIL_MM2 = 600.0
_SLAB_VOXELS = 2**19  # So many stay in the cache.


def body_mask(scan: Scan, *, modality: Modality) -> Volume:
    """Return True inside the patient: gas, lung and bone included, the couch left out.

    Shapes are judged on blocks of about 3 mm, and only the skin at full resolution.

    Raises:
        InputError: If the scan shows no body.
    """
    image = axial(combined(scan))
    values, grid = image.array, image.grid
    factors = np.maximum(np.round(_BLOCK_MM / grid.spacing_mm[1:]), 1).astype(int)
    block_mm = grid.spacing_mm * [1, *factors]
    slabs = spans(len(values), most=max(_SLAB_VOXELS // values[0].size, 1))
    blocks = np.concatenate(thread_map(lambda slab: _pooled(values[slab], factors), slabs))
    if not np.isfinite(blocks).all():
        raise InputError(f"{scan.name} has NaN or infinite voxels. Export it again.")
    known = field_of_view(scan, modality=modality) if modality == "CBCT" else scan.field_of_view
    measured = None if known is None else axial(known).array
    seen = True if measured is None else measured[:, :: factors[0], :: factors[1]]

    if modality == "MR":
        if factors.prod() < 4:
            blocks = ndimage.uniform_filter(blocks, (1, 3, 3))
        threshold = _mr_threshold(values, blocks, factors)
        tissue = _without_specks(blocks > threshold, block_mm)
        limits = np.maximum(threshold, _SKIN_SHARE * over_squares(np.maximum, blocks))
    else:
        air, water = (AIR_HU, 0.0) if modality == "CT" else grey_scale(blocks)
        density = (blocks - air) / max(water - air, 1e-12)
        least = np.full(len(blocks), _SOLID) if modality == "CT" else _least_solid(density, seen)
        tissue = _without_couch(density, density > least[:, None, None], block_mm)
        limits = (air + least * (water - air)).astype(np.float32)[:, None, None]
    if not tissue.any():
        raise InputError(
            f"No body was found in {scan.name}. Check that it is {modality} and shows a patient."
        )
    body = ~_outside(~tissue, seen, block_mm)

    result = np.empty(grid.shape, bool)

    def refine(slab: slice) -> None:
        result[slab] = _with_fine_skin(values[slab], body[slab], limits[slab], factors)

    thread_map(refine, slabs)
    if measured is not None:
        result &= measured
    return on_axes_of(Volume(result, grid), scan.grid)


def combined(scan: Scan) -> Volume:
    """Return the sum of the channels, so that a Dixon scan shows both water and fat."""
    first, *others = scan.channels.values()
    return first.with_array(sum((c.array.astype(np.float32) for c in others), start=first.array))


def grey_scale(values: Array) -> tuple[float, float]:
    """Return the values of air and of soft tissue in a CBCT, whatever its scale."""
    sample = values.ravel()[:: 1 + values.size // 200_000 | 1]
    air = float(np.percentile(sample, 0.5))
    if air < MIN_HU and np.percentile(sample, 99) > AIR_HU / 2:
        air = MIN_HU  # The rest is padding.
    water = float(np.percentile(sample[sample >= max(sample.mean(), air)], 75))
    for _ in range(3):
        water = float(np.median(sample[sample >= min((air + water) / 2, water)]))
    return air, water


def _pooled(values: Array, factors: Array) -> Array:
    """Return the means of blocks of pixels; the last ones repeat the edge."""
    for axis, factor in zip((1, 2), factors, strict=True):
        lines = values.swapaxes(1, axis)
        total = lines[:, ::factor].astype(np.float32)
        for start in range(1, factor):
            part = lines[:, start::factor].astype(np.float32, copy=False)
            total[:, : part.shape[1]] += part
            total[:, part.shape[1] :] += lines[:, -1:].astype(np.float32)
        values = total.swapaxes(1, axis)
    return np.asarray(values / float(factors.prod()))


def _mr_threshold(values: Array, blocks: Array, factors: Array) -> float:
    """Return the valley after the background's peak, so that dim tissue stays above it."""
    every = slice(None, None, 1 + len(blocks) // 16)
    floor = min(float(blocks[every].min()), 0.0)
    sample = blocks[every] - floor
    top = float(np.percentile(sample[sample >= min(sample.mean(), sample.max())], 95))
    if top <= 0:
        return floor
    # One bin is half a percent of bright tissue. Zeros are padding, not background.
    counts = np.histogram(sample[erode(sample > 0, 2)], bins=60, range=(0, 0.3 * top))[0]
    counts = ndimage.gaussian_filter1d(counts.astype(float), 1.0)
    peaks = (counts[:-1] >= counts[1:]) & (counts[:-1] > 0.3 * counts.max())
    peak = int(peaks.argmax())
    level = (peak + 0.5) * top / 200
    dark = np.abs(sample - level) < 0.3 * level
    pixels = values[every, :: factors[0], :: factors[1]].astype(np.float32)
    steps = np.abs(np.diff(pixels, axis=2))[dark[..., 1:] & dark[..., :-1]]
    # A crop may hold no air. Background is rough or lies open; dark muscle is smooth, and mostly
    # lies between brighter tissue.
    rough = len(steps) and np.median(steps) > 0.1 * level
    exposed = dark & ~(_between(sample > 0.3 * top, axis=1) | _between(sample > 0.3 * top, axis=2))
    if peak > 30 or (peak > 4 and not rough and exposed.sum() < 0.4 * dark.sum()):
        return floor + min(0.05 * top, 0.5 * level)
    first, last = max(peak, 8), max(round(2.5 * peak), 18)
    return floor + (first + int(counts[first:last].argmin()) + 0.5) * top / 200


def _without_specks(tissue: Array, block_mm: Array) -> Array:
    core = erode(tissue)
    labels, _ = ndimage.label(dilate(core, 6, within=tissue), output=np.intp)
    keep = np.bincount(labels.ravel()) * block_mm.prod() >= _SMALLEST_PART_MM3
    keep[0] = False
    return np.asarray(keep.take(labels))


def _least_solid(density: Array, seen: Array | bool) -> Array:
    """Return a level for each slice of a CBCT. Shading can make tissue almost as dark as air."""
    dark = density[::2][((density < _SOLID) & seen)[::2]]
    above_haze = np.clip(float(np.median(dark)) + 0.2 if len(dark) else _SOLID, 0.2, _SOLID)
    lit = (plane[plane > 0.25] for plane in density)  # The cone's end slices are dim.
    dimmed = [_SOLID * np.percentile(tissue, 70) if len(tissue) else _SOLID for tissue in lit]
    return np.asarray(np.clip(dimmed, 0.2, above_haze), dtype=np.float32)


def _without_couch(density: Array, solid: Array, block_mm: Array) -> Array:
    """Drop thin shells, and small parts that are not soft tissue or are the same in every slice."""
    core = erode(solid, 2 if block_mm[1] < 3.5 else 1)
    labels, _ = ndimage.label(core)
    slices = np.count_nonzero(core.any(axis=(1, 2)))
    constant = np.broadcast_to(solid.sum(axis=0) > 0.75 * slices, core.shape)
    parts = labels[core]
    sizes = np.bincount(parts, minlength=1)
    soft = np.bincount(parts, np.abs(density[core] - 1) < 0.3, minlength=1) > 0.6 * sizes
    rail = np.bincount(parts, constant[core], minlength=1) > 0.3 * sizes
    rail &= sizes * block_mm[1:].prod() < _THICKEST_RAIL_MM2 * slices
    keep = (sizes > 0.1 * sizes.max()) | (soft & ~rail)
    return dilate(keep.take(labels), 4, within=solid)


def _outside(dark: Array, seen: Array | bool, block_mm: Array) -> Array:
    """Return the air round the patient, but not cavities that the image's edge cuts open."""
    radius = max(round(_NARROWEST_AIR_MM / 2 / block_mm[1]), 1)
    wide = ~fill_holes(~erode(dark, radius))
    empty = dark.all(axis=(1, 2), keepdims=True)
    air = wide & seen & ~empty
    parts = ndimage.label(air)[0][air]
    flanked = _between(~dark, axis=1) | _between(~dark, axis=2)
    air[air.copy()] = (np.bincount(parts, flanked[air]) < 0.65 * np.bincount(parts)).take(parts)
    return dilate(air | empty | (wide & np.logical_not(seen)), radius + 1, within=dark)


def _between(mask: Array, *, axis: int) -> Array:
    """True from the first to the last true voxel of each line along `axis`."""
    size = mask.shape[axis]
    at = np.arange(size, dtype=np.int16).reshape([-1 if n == axis else 1 for n in range(3)])
    after_last = (mask * (at + 1)).max(axis=axis, keepdims=True)
    first = size - (mask * (size - at)).max(axis=axis, keepdims=True)
    return np.asarray((at >= first) & (at < after_last))


def _with_fine_skin(values: Array, body: Array, limit: Array, factors: Array) -> Array:
    """Decide pixel by pixel in the blocks on either side of the outline."""
    limit = np.where(erode(body), -np.inf, np.where(dilate(body), limit, np.inf))
    limit = limit.repeat(factors[1], axis=2)[..., : values.shape[2]]
    inside = np.empty(values.shape, bool)
    for start in range(factors[0]):
        rows = values[:, start :: factors[0]]
        np.greater(rows, limit[:, : rows.shape[1]], out=inside[:, start :: factors[0]])
    return erode(dilate(dilate(erode(inside))))
