"""Quality checks on a registration."""

import numpy as np

from synthct.core.grid import Grid
from synthct.core.verdict import Check, Status
from synthct.core.volume import Array, Volume
from synthct.imaging.registration.pyramid import Level
from synthct.sampling.resample import Warp, resample

# Each pair holds the limit for `review`, then the limit for `fail`.
_OVERLAP = (0.5, 0.2)
_OUTLINE_DICE = (0.93, 0.85)
_AGREEMENT = (0.66, 0.45)
_VOLUME_CHANGE = (2.0, 3.0)
_DISPLACEMENT_MM = (30.0, 45.0)


def registration_checks(level: Level, warp: Warp) -> tuple[Check, ...]:
    """Judge overlap, alignment and, if there is one, the deformation."""
    body = level.region & (level.fixed.body.array > 0.5)
    shared = level.shared(warp)
    share = float((shared & body).sum() / max(body.sum(), 1))
    message = f"After alignment the other scan covers {share:.0%} of the body."
    overlap = Check("overlap", _at_least(share, _OVERLAP), message)
    if overlap.status == "fail":
        return (overlap,)
    checks = (overlap, _outline_check(level, warp, shared), _anatomy_check(level, warp))
    return checks + deformation_checks(warp, Volume(shared & body, level.grid))


def deformation_checks(warp: Warp, body: Volume) -> tuple[Check, ...]:
    """Check for folding, and for implausibly large volume changes or displacements."""
    grid = warp.displacement_grid
    if warp.displacement_mm is None or grid is None:
        return ()
    indices = np.argwhere(resample(body, grid, fill=0).array)
    if not len(indices):
        return (Check("deformation", "fail", "The deformation does not reach the body."),)
    inside = tuple(indices.T)
    ratios = jacobian_determinants(warp.displacement_mm, grid)[inside]
    x, y, z = map(float, grid.points_mm(indices[ratios.argmin()]))
    if ratios.min() <= 0:
        message = f"The deformation folds {(ratios <= 0).mean():.2%} of the body over itself."
        return (Check("folding", "fail", message, (x, y, z)),)
    low, high = np.percentile(ratios, [1, 99])
    change = float(max(1 / low, high))
    moved_mm = float(np.percentile(np.linalg.norm(warp.displacement_mm[inside], axis=1), 95))
    scaled = f"The deformation scales volumes by {low:.2f} to {high:.2f} (1st to 99th percentile)."
    moved = f"The deformation moves 5% of the body by {moved_mm:.1f} mm or more."
    return (
        Check("folding", "pass", f"Nothing folds; the least Jacobian is {ratios.min():.2f}."),
        Check("volume change", _at_most(change, _VOLUME_CHANGE), scaled, (x, y, z)),
        Check("displacement", _at_most(moved_mm, _DISPLACEMENT_MM), moved),
    )


def jacobian_determinants(displacement_mm: Array, grid: Grid) -> Array:
    """Return the Jacobian determinant of `p + displacement(p)` at each voxel."""
    a, b, c = (
        np.gradient(displacement_mm, axis=axis) + grid.affine[:3, axis].astype(np.float32)
        for axis in range(3)
    )
    return np.asarray((np.cross(a, b) * c).sum(axis=-1) / np.linalg.det(grid.affine[:3, :3]))


def _outline_check(level: Level, warp: Warp, shared: Array) -> Check:
    fixed = shared & (level.fixed.body.array > 0.5)
    moving = shared & (resample(level.moving.body, level.grid, fill=0, warp=warp).array > 0.5)
    dice = float(2 * (fixed & moving).sum() / (fixed.sum() + moving.sum()))
    message = f"After alignment the two body outlines agree with a Dice of {dice:.2f}."
    return Check("outline match", _at_least(dice, _OUTLINE_DICE), message)


def _anatomy_check(level: Level, warp: Warp) -> Check:
    """Compare edge directions inside the body, which neither contrast nor the optimiser favours."""
    moved = resample(level.moving.image, level.grid, fill=None, warp=warp).array
    inside = level.shared(warp) & (level.fixed.body.array > 0.99)
    first, second = (
        np.stack([slope[inside] for slope in np.gradient(image, *level.grid.spacing_mm)])
        for image in (level.fixed.image.array, moved)
    )
    # The score is 0 for unrelated edges, estimated by shifting one image, and 1 for equal edges.
    matched = _edge_agreement(first, second)
    chance = _edge_agreement(first, np.roll(second, second.shape[1] // 3, axis=1))
    agreement = (matched - chance) / max(1 - chance, 1e-6)
    message = f"After alignment the edges inside the body agree by {agreement:.2f} (0 to 1)."
    return Check("anatomy match", _at_least(agreement, _AGREEMENT), message)


def _edge_agreement(first: Array, second: Array) -> float:
    """Return the mean squared cosine between two sets of gradients, weighted by their strength."""
    strength = (first**2).sum(axis=0) * (second**2).sum(axis=0)
    return float(((first * second).sum(axis=0) ** 2).sum()) / max(float(strength.sum()), 1e-30)


def _at_least(value: float, limits: tuple[float, float]) -> Status:
    return "pass" if value >= limits[0] else "review" if value >= limits[1] else "fail"


def _at_most(value: float, limits: tuple[float, float]) -> Status:
    return _at_least(-value, (-limits[0], -limits[1]))
