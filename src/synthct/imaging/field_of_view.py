"""Find a scan's field of view: the voxels that were measured and are not padding."""

import numpy as np

from synthct.core.grid import Floats
from synthct.core.scan import Modality, Scan
from synthct.core.volume import Array, Volume
from synthct.imaging.morphology import axial, on_axes_of

_CIRCLE_TRIALS = 200
_CIRCLE_TOLERANCE_VOXELS = 1.5
_MIN_SHARE_ON_CIRCLE = 0.25
_SHORTEST_CUT_MM = 40.0


def field_of_view(scan: Scan, *, modality: Modality) -> Volume:
    """Return the scan's stored field of view, or else estimate it from the voxels.

    Constant slices are padding. A CBCT measures a cylinder, perhaps with cone-shaped ends. An MR
    that was rotated and resampled is cut off along straight lines, with zeros beyond them.
    """
    if scan.field_of_view is not None:
        return scan.field_of_view
    image = axial(next(iter(scan.channels.values())))
    values, pixel_mm = image.array, image.grid.spacing_mm[1:]
    if modality == "CBCT":
        padding = np.sort(values[:, [0, 0, -1, -1], [0, -1, 0, -1]], axis=None)[len(values)]
        measured = _cylinder(values != padding, pixel_mm)
    elif modality == "MR":
        measured = np.stack([_within_cuts(plane != 0, pixel_mm) for plane in values])
    else:
        measured = np.ones(values.shape, bool)
    varies = values.min(axis=(1, 2)) < values.max(axis=(1, 2))
    used = np.maximum.accumulate(varies) & np.maximum.accumulate(varies[::-1])[::-1]
    measured[~used] = False
    return on_axes_of(image.with_array(measured), scan.grid)


def _cylinder(data: Array, pixel_mm: Floats) -> Array:
    """Fit a CBCT's cylinder. Air is often clipped to the padding value, hiding part of it."""
    footprint = np.asarray(data.any(axis=0))
    rim = _rim(footprint)
    rim = rim[((rim > 0) & (rim < np.subtract(footprint.shape, 1))).all(axis=1)]
    centre = _circle_centre(rim * pixel_mm, _CIRCLE_TOLERANCE_VOXELS * pixel_mm.max())
    if centre is None:
        return np.ones(data.shape, bool)
    distance = np.linalg.norm(np.indices(footprint.shape).T * pixel_mm - centre, axis=-1).T
    distance = np.ascontiguousarray(distance, dtype=np.float32)
    radii = np.array([(distance * plane).max() for plane in data])
    radii = np.minimum(np.maximum.accumulate(radii), np.maximum.accumulate(radii[::-1])[::-1])
    return np.asarray(distance <= radii[:, None, None])


def _rim(plane: Array) -> Array:
    """Return the (row, column) of the first and last true pixel of each row and column."""
    ends = []
    for view, order in ((plane, 1), (plane.T, -1)):
        lines = np.flatnonzero(view.any(axis=1))
        for at in (view.argmax(axis=1), view.shape[1] - 1 - view[:, ::-1].argmax(axis=1)):
            ends.append(np.stack([lines, at[lines]][::order], axis=1))
    return np.concatenate(ends)


def _circle_centre(points: Floats, tolerance: float) -> Floats | None:
    """Return the centre of the circle that holds all the points and passes through the most."""
    if len(points) < 20:
        return None

    def fit(chosen: Floats) -> Floats:
        terms = np.concatenate([2 * chosen, np.ones_like(chosen[..., :1])], axis=-1)
        squares = (chosen**2).sum(axis=-1, keepdims=True)
        return np.asarray((np.linalg.pinv(terms) @ squares)[..., :2, 0])

    triples = points[np.random.default_rng(0).integers(len(points), size=(_CIRCLE_TRIALS, 3))]
    distances = np.linalg.norm(points - fit(triples)[:, None], axis=-1)
    on_circle = distances > np.percentile(distances, 99, axis=1, keepdims=True) - tolerance
    best = on_circle[on_circle.sum(axis=1).argmax()]
    return fit(points[best]) if best.mean() >= _MIN_SHARE_ON_CIRCLE else None


def _within_cuts(data: Array, pixel_mm: Floats) -> Array:
    """Return the pixels inside the long edges of the data's convex hull. Short edges are skin."""
    from scipy.spatial import ConvexHull

    inside = np.ones(data.shape, bool)
    if not data.any():
        return inside
    points = _rim(data) * pixel_mm
    hull = ConvexHull(np.concatenate([points + pixel_mm * nudge for nudge in np.eye(3, 2) / 10]))
    lengths = np.linalg.norm(np.diff(hull.points[hull.simplices], axis=1)[:, 0], axis=1)
    rows, columns = (
        np.arange(size) * step for size, step in zip(data.shape, pixel_mm, strict=True)
    )
    for by_row, by_column, offset in hull.equations[lengths > _SHORTEST_CUT_MM]:
        inside &= by_column * columns <= 1e-6 - offset - by_row * rows[:, None]
    return inside
