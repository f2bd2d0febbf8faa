"""A grid in plain numbers, for results."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from synthct.core.grid import Grid

PLANES = ("sagittal", "coronal", "axial")
"""The plane of slices that are stacked along the patient's x, y or z axis."""


@dataclass(frozen=True)
class Geometry:
    """An image's grid as it is read. All but the origin are in (slice, row, column) order.

    Attributes:
        origin_mm: The (x, y, z) of the first voxel's centre, in LPS.
        directions: The unit vector of each axis.
        oblique_degrees: The angle between the slices and `plane`.
        length_mm: The extent along the slice normal. It is the only sign of missing end slices.
    """

    shape: tuple[int, ...]
    spacing_mm: list[float]
    origin_mm: list[float]
    directions: list[list[float]]
    plane: str
    oblique_degrees: float
    length_mm: float

    @classmethod
    def of(cls, grid: Grid) -> Geometry:
        normal = np.abs(grid.directions[:, 0])
        return cls(
            grid.shape,
            grid.spacing_mm.tolist(),
            grid.origin_mm.tolist(),
            grid.directions.T.tolist(),
            PLANES[normal.argmax()],
            float(np.degrees(np.arccos(min(normal.max(), 1.0)))),
            float(grid.shape[0] * grid.spacing_mm[0]),
        )

    def __str__(self) -> str:
        plane = self.plane
        if self.oblique_degrees >= 0.05:
            plane += f" ({self.oblique_degrees:.1f} deg oblique)"
        grid = Grid.from_axes(self.shape, spacing_mm=self.spacing_mm, origin_mm=self.origin_mm)
        return f"{plane}, {self.length_mm:.0f} mm long, {grid}"
