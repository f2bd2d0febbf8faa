"""Voxels on a grid."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from synthct.core.errors import InputError
from synthct.core.grid import Box, Grid

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3D array and the grid that places it in the patient."""

    array: Array
    grid: Grid

    def __post_init__(self) -> None:
        if not (isinstance(self.array, np.ndarray) and isinstance(self.grid, Grid)):
            raise InputError(
                f"A Volume takes a numpy array and a Grid, not {type(self.array).__name__} and "
                f"{type(self.grid).__name__}. Grid.from_axes makes a grid from a spacing."
            )
        if self.array.shape != self.grid.shape:
            raise InputError(
                f"The array has the shape {self.array.shape} but its grid has {self.grid.shape}. "
                "Give both in (slice, row, column) order."
            )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def with_array(self, array: Array) -> Volume:
        """Return other voxels on the same grid."""
        return Volume(array, self.grid)

    def crop(self, box: Box) -> Volume:
        """Return a view of the voxels in `box`, at the same patient positions."""
        return Volume(self.array[box], self.grid.crop(box))


def require_same_grid(**volumes: Volume) -> None:
    """Refuse volumes whose voxels do not coincide. The keywords name them in the message."""
    (first_name, first), *others = volumes.items()
    for name, other in others:
        if not first.grid.matches(other.grid):
            raise InputError(
                f"The {name} ({other.grid}) is not on the grid of the {first_name} ({first.grid}). "
                f"Check that they belong together, and resample the {name} if they do."
            )
