"""A generated male pelvis, as CT, CBCT and two kinds of MR, for tests and demonstrations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from synthct.core.grid import Floats, Grid
from synthct.core.hounsfield import AIR_HU
from synthct.core.volume import Array, Volume

# Each tissue in HU, in T1 and in TrueFISP.
_AIR = (AIR_HU, 0, 0)
_FAT = (-100, 1000, 800)
_MUSCLE = (45, 350, 260)
_URINE = (5, 180, 1000)
_PROSTATE = (35, 430, 420)
_BOWEL = (20, 500, 520)
_CORTEX = (1000, 60, 40)
_MARROW = (220, 750, 600)
_MARKER = (1500, 1500, 1400)

_EXTENT_MM = (144.0, 260.0, 380.0)
_CBCT_RADIUS_MM = 195.0


@dataclass(frozen=True, eq=False)
class Phantom:
    """Aligned images of one synthetic patient, whose centre is near (0, 0, 0).

    Attributes:
        ct: The CT in HU, with 10 HU of noise in the body.
        t1: A T1-weighted MR with a mild bias field, in which fat is about 1000.
        truefisp: A low-field MR with much noise and bias, in which fluid is brightest.
        cbct: A CBCT with cupping, shading and noise, and -1000 outside its field of view.
        body: The true outline.
        structures: PTV, Prostate, Bladder, Rectum, FemoralHead_L and FemoralHead_R.
        marker_mm: The centre of a ball on the patient's left, the brightest thing in each image.
        gas_mm: The centre of a pocket of gas in the rectum, just behind the target.
    """

    ct: Volume
    t1: Volume
    truefisp: Volume
    cbct: Volume
    body: Volume
    structures: Mapping[str, Volume]
    marker_mm: Floats
    gas_mm: Floats


def pelvis_phantom(
    seed: int = 0,
    *,
    spacing_mm: Sequence[float] = (3.0, 3.0, 3.0),
    extent_mm: Sequence[float] = _EXTENT_MM,
    gas: bool = True,
) -> Phantom:
    """Return patient number `seed`, on an axial grid with its own frame of reference.

    Args:
        seed: Sets the body's size, the positions of the organs and the noise.
        spacing_mm: The voxel size as (slice, row, column). The anatomy does not depend on it.
        extent_mm: The size of the image, in the same order.
        gas: False gives the same patient without the gas in the rectum.
    """
    shape = np.maximum(np.round(np.divide(extent_mm, spacing_mm)), 1).astype(int)
    origin = (-(shape - 1) / 2 * spacing_mm)[::-1]
    grid = Grid.from_axes(
        shape.tolist(), spacing_mm=spacing_mm, origin_mm=origin, frame_uid=f"2.25.{10**30 + seed}"
    )
    rng = np.random.default_rng(seed)
    canvas = _Canvas(grid, build=rng.uniform(0.9, 1.06, 3))
    body = _paint_trunk(canvas, rng)
    structures = _paint_bones(canvas, rng)
    organs, gas_at = _paint_organs(canvas, rng, gas=gas)
    marker_at = np.array([85.0, -52.0, 12.0]) + rng.uniform(-4, 4, 3)
    canvas.paint(_MARKER, marker_at, 8.0 / canvas.build)

    hu, t1, truefisp = canvas.tissues
    images = (
        hu + 10 * _noise(rng, grid) * body,
        _acquire_mr(t1, canvas, rng, bias=0.08, noise=12),
        _acquire_mr(truefisp, canvas, rng, bias=0.15, noise=40),
        _acquire_cbct(hu, canvas, rng),
    )
    ct, t1_image, truefisp_image, cbct = (Volume(a.astype(np.float32), grid) for a in images)
    masks = {name: Volume(mask, grid) for name, mask in (organs | structures).items()}
    places = marker_at * canvas.build, gas_at * canvas.build
    return Phantom(ct, t1_image, truefisp_image, cbct, Volume(body, grid), masks, *places)


class _Canvas:
    """Paints ellipsoids with partial volume. Coordinates are those of an average-sized patient."""

    def __init__(self, grid: Grid, *, build: Floats) -> None:
        self.grid, self.build = grid, build
        self.tissues = np.empty((3, *grid.shape), np.float32)
        self.tissues.T[:] = _AIR
        self.steps_mm = grid.spacing_mm[::-1]
        axes = zip(grid.origin_mm, self.steps_mm, grid.shape[::-1], strict=True)
        self.axes_mm = [(start + step * np.arange(n)).astype(np.float32) for start, step, n in axes]

    def paint(self, tissue: Sequence[float] | None, centre: ArrayLike, radii: ArrayLike) -> Array:
        """Paint an ellipsoid, given by (x, y, z), unless `tissue` is None. Return its mask."""
        centre_mm, radii_mm = np.multiply(centre, self.build), np.multiply(radii, self.build)
        reach_mm = radii_mm + self.steps_mm
        limits = zip(self.axes_mm, centre_mm - reach_mm, centre_mm + reach_mm, strict=True)
        spans = [slice(*np.searchsorted(axis, ends)) for axis, *ends in limits]
        box = tuple(spans[::-1])
        x, y, z = (
            (axis[span] - float(at)) / float(radius)
            for axis, span, at, radius in zip(self.axes_mm, spans, centre_mm, radii_mm, strict=True)
        )
        x2, y2, z2 = x**2, y[:, None] ** 2, z[:, None, None] ** 2
        level = np.sqrt(x2 + y2 + z2) + 1e-6
        a, b, c = ((self.steps_mm / radii_mm) ** 2).tolist()
        per_voxel = np.sqrt(a * x2 + b * y2 + c * z2) / level + 1e-6
        share = np.clip(0.5 + (1 - level) / per_voxel, 0, 1)
        if tissue is not None:
            for image, value in zip(self.tissues, tissue, strict=True):
                image[box] += share * (value - image[box])
        mask = np.zeros(self.grid.shape, bool)
        mask[box] = level <= 1
        return mask

    def smooth_pattern(self, rng: np.random.Generator) -> Array:
        """Return a gentle random wave between -1 and 1."""
        x, y, z = (np.sin(axis / 110 + rng.uniform(0, 2 * np.pi)) for axis in self.axes_mm)
        return np.asarray((x + y[:, None] + z[:, None, None]) / 3)


def _paint_trunk(canvas: _Canvas, rng: np.random.Generator) -> Array:
    fat = rng.uniform(10, 22)
    body = canvas.paint(_FAT, (0, 0, 0), (168, 108, 420))
    canvas.paint(_MUSCLE, (0, 0, 0), (168 - fat, 108 - fat, 330))
    canvas.paint(_FAT, (0, 0, 30), (rng.uniform(52, 60), 66, 130))
    for side in (-1, 1):
        canvas.paint(_FAT, (side * 78, 50, rng.uniform(-30, 30)), (26, 5, 45))
        canvas.paint(_FAT, (side * 118, -32, rng.uniform(-30, 30)), (6, 14, 40))
    return body


def _paint_bones(canvas: _Canvas, rng: np.random.Generator) -> dict[str, Array]:
    cortex = rng.uniform(3.5, 5.0)
    hip = rng.uniform(84, 92)
    bones: list[tuple[ArrayLike, ArrayLike]] = [
        ((0, 72, 40), (30, 13, 55)),
        ((0, -66, -22), (30, 10, 16)),
    ]
    for side in (-1, 1):
        bones += [
            ((side * (hip + 24), 8, -72), (16, 16, 62)),
            ((side * (hip - 8), 12, 58), (13, 42, 40)),
            ((side * 56, 44, -40), (13, 15, 24)),
            ((side * hip, 0, -4), (24, 24, 24)),
        ]
    masks = [canvas.paint(_CORTEX, centre, radii) for centre, radii in bones]
    for centre, radii in bones:
        canvas.paint(_MARROW, centre, np.subtract(radii, cortex))
    return {"FemoralHead_L": masks[-1], "FemoralHead_R": masks[-5]}


def _paint_organs(
    canvas: _Canvas, rng: np.random.Generator, *, gas: bool
) -> tuple[dict[str, Array], Floats]:
    target = np.array([0.0, 0.0, -8.0]) + rng.uniform(-3, 3, 3)
    size = rng.uniform(18, 22)
    behind = target + np.array([0, size + 19, 0])
    for side in (-1, 1):
        loop = np.array([side * 30, 8, 58]) + rng.uniform(-6, 6, 3)
        canvas.paint(_BOWEL, loop, (14, 16, 14))
        canvas.paint(_AIR, loop, rng.uniform(5, 9, 3))
    above = target + np.array([0, -26, 38])
    bladder = canvas.paint(_URINE, above, np.array([32, 24, 22]) * rng.uniform(0.8, 1.1))
    rectum = canvas.paint(_BOWEL, behind, (18, 17, 58))
    prostate = canvas.paint(_PROSTATE, target, (size + 3, size, size))
    canvas.paint(_AIR if gas else None, behind, np.array([12, 11, 20]) * rng.uniform(0.85, 1.1))
    ptv = canvas.paint(None, target, (size + 9, size + 6, size + 6))
    organs = {"PTV": ptv, "Prostate": prostate, "Bladder": bladder & ~prostate, "Rectum": rectum}
    return organs, behind


def _noise(rng: np.random.Generator, grid: Grid) -> Array:
    return rng.standard_normal(grid.shape, dtype=np.float32)


def _acquire_mr(
    signal: Array, canvas: _Canvas, rng: np.random.Generator, *, bias: float, noise: float
) -> Array:
    real = signal * (1 + bias * canvas.smooth_pattern(rng)) + noise * _noise(rng, canvas.grid)
    return np.asarray(np.hypot(real, noise * _noise(rng, canvas.grid)))


def _acquire_cbct(hu: Array, canvas: _Canvas, rng: np.random.Generator) -> Array:
    x, y, _ = canvas.axes_mm
    radius = np.hypot(x, y[:, None]) / _CBCT_RADIUS_MM
    cupping = rng.uniform(0.08, 0.16) * (1 - radius**2)
    gain = 1 - cupping + 0.06 * canvas.smooth_pattern(rng)
    image = (hu - AIR_HU) * gain + AIR_HU + 20 + 22 * _noise(rng, canvas.grid)
    return np.where(radius <= 1, np.maximum(image, AIR_HU), AIR_HU)
