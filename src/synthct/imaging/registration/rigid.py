"""Rigid registration: a search over all translations, then refinement of the best few."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from synthct.core.grid import Floats, transform_points
from synthct.core.volume import Array
from synthct.imaging.registration.kernels import SEARCH_BINS, sample_with_slopes, shift_scores
from synthct.imaging.registration.pyramid import Level, equalised
from synthct.sampling.resample import Warp

_SEARCH_POINTS = 1200
_SEARCH_SHIFTS = 12_000
_SEARCH_CANDIDATES = 3
_DISTINCT_MM = 25.0
# A limb looks much the same all along, so the scanner's coordinates win unless clearly beaten.
_IDENTITY_BONUS = 1.15


def align_rigidly(levels: Sequence[Level], initial: Floats | None) -> Floats:
    """Return the 4 x 4 matrix from fixed to moving points; search for it without `initial`."""
    coarse, middle = levels[:2]
    if initial is not None:
        return _refine(middle, _refine(coarse, initial))
    found = [_refine(coarse, start) for start in (np.eye(4), *_search(coarse))]
    scores = np.array([_score(middle, matrix) for matrix in found])
    scores[0] *= _IDENTITY_BONUS
    return _refine(middle, found[int(scores.argmax())])


def _search(level: Level) -> list[Floats]:
    """Return the best translations that put the fixed body's centre inside the moving body."""
    fixed, moving = level.fixed.image, level.moving.image
    region = np.argwhere(level.region)
    moving_region = level.moving.region()
    body = np.argwhere(moving_region)
    if not (len(region) and len(body)):
        return []
    rng = np.random.default_rng(0)
    chosen = region[np.sort(rng.permutation(len(region))[:_SEARCH_POINTS])]
    points_mm = fixed.grid.points_mm(chosen)
    # Search the whole bounding box, since the centre of two legs lies outside the body.
    low, high = body.min(axis=0), body.max(axis=0) + 1
    stride = max(float(np.cbrt((high - low).prod() / _SEARCH_SHIFTS)), 1.0)
    centres = np.mgrid[tuple(slice(a, b, stride) for a, b in zip(low, high, strict=True))]
    shifts = centres.reshape(3, -1).T - moving.grid.indices(points_mm.mean(axis=0))
    moving_bins = _search_bins(moving.array, moving.array[moving_region])
    moving_bins[~level.moving.has_data().array] = -1
    values = fixed.array[tuple(chosen.T)]
    scores = shift_scores(
        _search_bins(values, values), moving.grid.indices(points_mm), moving_bins, shifts
    )
    shifts_mm = shifts @ moving.grid.affine[:3, :3].T
    candidates = []
    for _ in range(_SEARCH_CANDIDATES):
        matrix = np.eye(4)
        matrix[:3, 3] = shifts_mm[scores.argmax()]
        scores[np.linalg.norm(shifts_mm - matrix[:3, 3], axis=1) < _DISTINCT_MM] = -np.inf
        candidates.append(matrix)
    return candidates


def _search_bins(values: Array, sample: Array) -> Array:
    return np.asarray(np.minimum(equalised(values, sample) * SEARCH_BINS, SEARCH_BINS - 1), np.int8)


def _score(level: Level, matrix: Floats) -> float:
    """Return the similarity above chance, discounted for poor overlap."""
    points = level.points(Warp(matrix))
    if points is None:
        return -np.inf
    indices = level.moving.image.grid.indices(transform_points(matrix, points.positions_mm.T))
    values, _ = sample_with_slopes(
        level.moving.image.array, np.array(indices.T, np.float32, order="C")
    )
    chance, _ = points.similarity(np.random.default_rng(0).permutation(values))
    return (points.similarity(values)[0] - chance) * float(np.sqrt(len(values)))


def _refine(level: Level, start: Floats) -> Floats:
    points = level.points(Warp(start))
    if points is None:
        return start
    centre = points.positions_mm.mean(axis=1)
    offsets_mm = (points.positions_mm - centre[:, None]).astype(np.float32)
    radius_mm = float(np.sqrt((offsets_mm**2).sum(axis=0).mean()))
    to_moving = np.linalg.inv(level.moving.image.grid.affine) @ start

    def rotation(parameters: Floats) -> Floats:
        vector = parameters[:3] * level.step_mm / radius_mm
        return np.asarray(Rotation.from_rotvec(vector).as_matrix())

    def motion(parameters: Floats) -> Floats:
        """Return the rigid matrix. One unit of any parameter moves the points by about a voxel."""
        matrix = np.eye(4)
        matrix[:3, :3] = rotation(parameters)
        matrix[:3, 3] = centre + parameters[3:] * level.step_mm - matrix[:3, :3] @ centre
        return matrix

    def cost(parameters: Floats) -> tuple[float, Floats]:
        matrix = to_moving @ motion(parameters)
        middle = transform_points(matrix, centre).astype(np.float32)
        indices = matrix[:3, :3].astype(np.float32) @ offsets_mm + middle[:, None]
        values, slopes = sample_with_slopes(level.moving.image.array, indices)
        similarity, value_gradient = points.similarity(values)
        slopes *= value_gradient
        by_rotation = to_moving[:3, :3].T @ (slopes @ offsets_mm.T)
        by_angle = [
            (by_rotation * (rotation(parameters + delta) - rotation(parameters))).sum() / 1e-4
            for delta in 1e-4 * np.eye(6)[:3]
        ]
        shifts = to_moving[:3, :3].T @ slopes.sum(axis=1) * level.step_mm
        return -similarity, -np.concatenate([by_angle, shifts])

    options = {"maxfun": 30, "ftol": 1e-5}
    best = minimize(cost, np.zeros(6), jac=True, method="L-BFGS-B", options=options)
    return start @ motion(best.x)
