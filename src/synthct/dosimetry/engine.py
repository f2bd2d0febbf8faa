"""Run the transport kernel on all cores, with a result that does not depend on their number."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from synthct.core.grid import AXIAL_DIRECTIONS, Floats, Grid
from synthct.core.parallel import spans, thread_count, thread_map
from synthct.core.volume import Array
from synthct.dosimetry.kernels import WEIGHTS, Voxels
from synthct.dosimetry.photons import transport
from synthct.dosimetry.physics import tables

GROUPS = 4
SPLITTING = 4
"""Interactions per mean free path of a photon. Several share the cost of tracing its ray."""
_HISTORIES_PER_TASK = 250_000
_HISTORIES_PER_DRAW = 50_000
_STACK_ROWS = 1024
_TALLY_BYTES_AT_ONCE = 2**32  # Each running task has a tally of its own.


@dataclass(frozen=True, eq=False)
class Media:
    """One or more images of matter on an axial grid.

    Attributes:
        density: In g/cm3, of the shape (*grid.shape, images).
        material: Material numbers (see `physics`), of the same shape.
    """

    grid: Grid
    density: Array
    material: Array


@dataclass(frozen=True, eq=False)
class Photons:
    """Photons on their way to the patient, and the magnetic field in patient coordinates."""

    position_mm: Floats
    direction: Floats
    mev: Floats
    weight: Floats
    field_tesla: Floats


Source: TypeAlias = Callable[[int, np.random.Generator], Iterable[Photons]]
"""Draws the photons of so many histories."""


class Simulation:
    """A running sum of deposited energy, in independent groups whose spread shows the noise.

    Attributes:
        energy_mev: Of the shape (GROUPS, *media.density.shape).
        histories: Run so far, in equal parts in each group.
    """

    def __init__(
        self, media: Media, source: Source, *, seed: int, splitting: int = SPLITTING
    ) -> None:
        grid = media.grid
        if not np.allclose(grid.directions, AXIAL_DIRECTIONS):
            raise ValueError(f"The engine needs an axial grid, not {grid}.")
        self.energy_mev = np.zeros((GROUPS, *media.density.shape), np.float32)
        self.histories = 0
        self._source, self._splitting = source, splitting
        self._seeds = np.random.SeedSequence(seed)
        self._corner_mm = grid.points_mm([-0.5, -0.5, -0.5])
        by_voxel = (-1, media.density.shape[-1])
        (nz, ny, nx), (dz, dy, dx) = grid.shape, grid.spacing_mm.tolist()
        self._voxels = Voxels(
            np.ascontiguousarray(media.density, np.float32).reshape(by_voxel),
            np.ascontiguousarray(media.material, np.uint8).reshape(by_voxel),
            (nx, ny, nz),
            (dx, dy, dz),
        )

    def run(self, histories: int, on_progress: Callable[[int], None] = lambda done: None) -> None:
        """Add at least so many histories."""
        tasks = GROUPS * -(-histories // (GROUPS * _HISTORIES_PER_TASK))
        each = -(-histories // tasks)
        seeds = self._seeds.spawn(tasks)
        at_once = min(thread_count(), max(_TALLY_BYTES_AT_ONCE // self.energy_mev[0].nbytes, 1))
        for wave in spans(tasks, most=at_once):
            tallies = thread_map(lambda seed: self._tally(each, seed), seeds[wave])
            for task, tally in enumerate(tallies, wave.start):
                self.energy_mev[task % GROUPS] += tally.reshape(self.energy_mev.shape[1:])
                self.histories += each
            on_progress(self.histories)

    def _tally(self, histories: int, seed: np.random.SeedSequence) -> Array:
        random = np.random.default_rng(seed)
        tally = np.zeros(self._voxels.density.shape, np.float32)
        images = self.energy_mev.shape[-1]
        stacks = np.empty((_STACK_ROWS, WEIGHTS + images)), np.empty(_STACK_ROWS, np.int64)
        for part in spans(histories, most=_HISTORIES_PER_DRAW):
            for photons in self._source(part.stop - part.start, random):
                start_mm = photons.position_mm - self._corner_mm
                rows = np.column_stack([start_mm, photons.direction, photons.mev, photons.weight])
                keys = random.bit_generator.random_raw(len(rows)).view(np.int64)
                tesla = float(np.linalg.norm(photons.field_tesla))
                x, y, z = (photons.field_tesla / (tesla or 1.0)).tolist()
                transport(
                    self._voxels,
                    tables(),
                    tally,
                    rows,
                    keys,
                    (x, y, z),
                    tesla,
                    self._splitting,
                    *stacks,
                )
        return tally
