"""Find the body in an MR, where dim skin must be separated from noise and ghosts."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from synthct.core.volume import Array
from synthct.imaging.body.blocks import Blocks, dilate_in_z
from synthct.imaging.body.cavities import with_cavities
from synthct.imaging.body.regions import Regions, between
from synthct.imaging.morphology import dilate, erode, fill_holes, over_squares

_NARROWEST_AIR_MM = 12.0  # Dark gaps thinner than this may be cortical bone.
_SMALLEST_PART_MM3 = 1000.0
_SMALLEST_SCALP_MM3 = 20_000.0
_THINNEST_PART_MM = 12.0  # The rods of a stereotactic frame are thinner.
_LONGEST_APPENDAGE_MM = 24.0
_CLEAR_OF_SKIN_MM = 12.0
_SHORTEST_TUBE_MM = 80.0
_EDGE_MM = 4.0
_SMOOTH_ENOUGH_MM = 2.7
_DIM_END_MM = 16.0
_GHOST_REACH_MM = 20.0
# These are shares of the brightest signal within the edge's width, and within a ghost's reach.
_SKIN_SHARE = 0.15
_GHOST_SHARE = 0.18
_DIMMEST_SHARE = 0.004


@dataclass(frozen=True, eq=False)
class _Air:
    """The signal of air in each slice, as arrays of the shape (slices, 1, 1).

    Attributes:
        threshold: The lowest signal of tissue. Dim slices and suppressed fat barely exceed it.
        seen: The mask of voxels that are not padding.
    """

    typical: Array
    high: Array
    threshold: Array
    seen: Array


def find_body(blocks: Blocks, pixels: Array) -> tuple[Array, Array]:
    """Return the patient's blocks, and the signal above which a pixel at the edge is skin."""
    floor = min(float(blocks.values.min()), 0.0)
    signal = blocks.values - floor
    if blocks.factors.prod() < 4 or blocks.spacing_mm[1] < _SMOOTH_ENOUGH_MM:
        neighbours = over_squares(np.add, np.ones(signal.shape[1:], np.float32))
        signal = over_squares(np.add, signal) / neighbours
    overall = _overall_threshold(pixels, signal, blocks.factors)
    air = _measure_air(signal, overall, blocks)
    blocks = replace(blocks, seen=air.seen)
    lowest, highest = np.where(air.seen, signal, np.inf), signal
    for _ in range(max(blocks.steps(_EDGE_MM), 1)):
        lowest, highest = over_squares(np.minimum, lowest), over_squares(np.maximum, highest)
    around = _brightest_around(highest, blocks)
    skin_level = np.maximum(air.threshold, _SKIN_SHARE * highest)

    # Ghosts and glow fade out gradually. Skin that is as dim as they are ends at a sharp edge.
    bright = signal > np.clip(_GHOST_SHARE * around, overall / 2, 3 * overall)
    sharp = signal > 2 * (lowest + np.maximum(air.high / 2, _DIMMEST_SHARE * around.max()))
    tissue = (signal > skin_level) & (bright | sharp)
    tissue &= (signal > overall) | (highest < 3 * overall)  # Not the blurred foot of bright skin.
    tissue &= ~_stereotactic_frame(
        blocks.values - floor > 3 * overall, signal > 2 * overall, blocks
    )
    radius = blocks.radius(_THINNEST_PART_MM)
    parts = Regions(tissue)
    scalp = parts.sizes() * blocks.spacing_mm.prod() > _SMALLEST_SCALP_MM3  # Thin, but wide.
    tissue = parts.mask(scalp | (parts.count(erode(tissue & (signal > overall), radius)) > 0))

    body = with_cavities(tissue, blocks, narrowest_air_mm=_NARROWEST_AIR_MM)
    body = _without_rods(body, bright, signal > 3 * overall, blocks)
    _extend_into_dim_ends(body, signal, air, blocks)
    return body, skin_level + floor


def _stereotactic_frame(certain: Array, lit: Array, blocks: Blocks) -> Array:
    """Return the tubes of a stereotactic frame, which may pass close by an ear.

    They are long, lie in one plane, and have air on both sides, unlike a patch of bright skin.
    """
    parts = Regions(certain)
    extents_mm = parts.extents() * blocks.spacing_mm
    flat = extents_mm[:, 1:].min(axis=1) < _THINNEST_PART_MM
    flat &= extents_mm.max(axis=1) > _SHORTEST_TUBE_MM
    tubes = parts.mask(flat)
    if not flat.any():
        return tubes
    tubes = dilate(dilate_in_z(tubes), 2)
    around = dilate(tubes, 2)
    parts, ring = Regions(around), around & ~tubes
    return np.asarray(tubes & parts.mask(parts.count(ring & lit) < 0.2 * parts.count(ring)))


def _without_rods(body: Array, bright: Array, certain: Array, blocks: Blocks) -> Array:
    """Keep the bulky parts, with what is bright and stands on them, such as the nose and ears."""
    radius, slices = blocks.radius(_THINNEST_PART_MM), blocks.steps(_EDGE_MM, axis=0)
    core = erode(body | ~blocks.seen, radius)
    parts = Regions(body & ~dilate_in_z(~core, slices))
    sizes_mm3 = parts.sizes() * blocks.spacing_mm.prod()
    limb = (sizes_mm3 >= _SMALLEST_PART_MM3) & (parts.count(certain) > 0.1 * parts.sizes())
    core = parts.mask(limb | (sizes_mm3 > 0.1 * sizes_mm3.max(initial=0)))
    bulk = dilate(dilate_in_z(core, slices + 1) & body, radius + 1, within=body)
    return dilate(bulk, blocks.steps(_LONGEST_APPENDAGE_MM), within=body & bright)


def _extend_into_dim_ends(body: Array, signal: Array, air: _Air, blocks: Blocks) -> None:
    """Extend `body` in place into the end slices, wherever its signal fades gradually.

    There it may stand out from the noise only as an average over a wide area.
    """
    count = min(max(blocks.steps(_DIM_END_MM, axis=0), 1), len(body) // 2)
    for way in (1, -1):
        found, values = body[::way], signal[::way]
        typical = np.minimum(
            air.typical[::way], np.median(air.typical)
        )  # Dim tissue may pass for air.
        for at in range(count - 1, -1, -1):
            mean = ndimage.uniform_filter(values[at], 2 * blocks.steps(1.5 * _EDGE_MM) + 1)
            fades = values[at] + typical[at] > 0.5 * values[at + 1]
            more = found[at + 1] & fades & (mean > 1.3 * typical[at]) & (values[at] > 0)
            wide = dilate(erode(more & ~found[at]))
            if wide.any():
                found[at] = fill_holes((found[at] | dilate(wide, 3, within=more))[None])[0]


def _brightest_around(highest: Array, blocks: Blocks) -> Array:
    """Return the brightest signal within a ghost's reach, and in the slices next to it."""
    step = 2 * max(blocks.steps(_EDGE_MM), 1)
    cells = highest[:, ::step, ::step]
    reach = (max(blocks.steps(_EDGE_MM, axis=0), 1), *[blocks.steps(_GHOST_REACH_MM / step)] * 2)
    cells = ndimage.maximum_filter(cells, 2 * np.array(reach) + 1)
    rows, columns = highest.shape[1:]
    return np.asarray(cells.repeat(step, 2)[..., :columns].repeat(step, 1)[:, :rows])


def _measure_air(signal: Array, overall: float, blocks: Blocks) -> _Air:
    """Measure the signal of air, well away from anything brighter than `overall`."""
    sample = np.ascontiguousarray(signal[:, ::2, ::2])
    lit = dilate(erode(sample > overall))
    near = dilate(between(between(lit, axis=1), axis=2), blocks.steps(_CLEAR_OF_SKIN_MM / 2))
    clear, seen = ~near & blocks.seen[:, ::2, ::2], blocks.seen

    # Zeros are padding if the air is noisy, and else air that was rounded or masked.
    noisy = sample[clear & erode(sample > 0)]
    lowest = np.median(noisy) / 2 if len(noisy) > 0.05 * lit.sum() else 0.0
    if lowest > overall / 12:
        seen = seen & ~dilate(erode(signal <= 0), 2, within=signal < lowest)
    typical, high = np.full((2, len(signal), 1, 1), overall, np.float32)
    for at, plane in enumerate(sample):
        values = np.sort(plane[clear[at] & (plane >= lowest)])
        if len(values) > 0.02 * plane.size:
            typical[at], high[at] = values[len(values) // 2], values[int(0.85 * len(values))]
    threshold = np.minimum(np.maximum(2.5 * high - 1.5 * typical, 1.5 * typical), overall)
    return _Air(typical, high, threshold, seen)


def _overall_threshold(values: Array, blocks: Array, factors: Array) -> float:
    """Return the histogram's valley after the background peak, which lies below dim tissue."""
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
    exposed = dark & ~(between(sample > 0.3 * top, axis=1) | between(sample > 0.3 * top, axis=2))
    if peak > 30 or (peak > 4 and not rough and exposed.sum() < 0.4 * dark.sum()):
        return floor + min(0.05 * top, 0.5 * level)
    first, last = max(peak, 8), max(round(2.5 * peak), 18)
    return floor + (first + int(counts[first:last].argmin()) + 0.5) * top / 200
