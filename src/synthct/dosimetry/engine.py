"""Run the transport kernel on all cores, with a result that does not depend on their number."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from synthct.core.grid import AXIAL_DIRECTIONS, Floats, Grid
from synthct.core.parallel import spans, thread_count, thread_map
from synthct.core.volume import Array
from synthct.dosimetry.cells import cells_of
from synthct.dosimetry.kernels import WEIGHTS, Voxels
from synthct.dosimetry.photons import transport
from synthct.dosimetry.physics import tables

GROUPS = 4
SPLITTING = 16
"""Interactions per mean free path of a hard photon. Several share the cost of tracing its ray."""
_HISTORIES_PER_TASK = 150_000
_STACK_ROWS = 1024
_VOXELS_PER_SUM = 2**15
_TALLY_BYTES_AT_ONCE = 2**32  # Each running task has a tally of its own.


@dataclass(frozen=True, eq=False)
class Media:
    """One or more images of matter on an axial grid.

    Attributes:
        density: In g/cm3, of the shape (*grid.shape, images).
        material: Material numbers (see `physics`), of the same shape.
        body: The mask of where dose is wanted; by default everywhere.
    """

    grid: Grid
    density: Array
    material: Array
    body: Array | None = None


@dataclass(frozen=True, eq=False)
class Photons:
    """Photons on their way to the patient, the magnetic field and the bolus that they meet."""

    position_mm: Floats
    direction: Floats
    mev: Floats
    weight: Floats
    field_tesla: Floats
    bolus: frozenset[int] = frozenset()


Source: TypeAlias = Callable[[int, np.random.Generator], Iterable[Photons]]
"""Draws the photons of so many histories."""


class Simulation:
    """A running sum of deposited energy, in independent groups whose spread shows the noise.

    Attributes:
        energy_mev: Of the shape (GROUPS, *media.density.shape).
        histories: Run so far, in equal parts in each group.
    """

    def __init__(
        self,
        media: Media,
        source: Source,
        *,
        seed: int,
        splitting: int = SPLITTING,
        with_bolus: Mapping[frozenset[int], Media] | None = None,
    ) -> None:
        """`with_bolus` holds what the photons of beams with a bolus meet in place of `media`."""
        grid = media.grid
        if not np.allclose(grid.directions, AXIAL_DIRECTIONS):
            raise ValueError(f"The engine needs an axial grid, not {grid}.")
        self.energy_mev = np.zeros((GROUPS, *media.density.shape), np.float32)
        self.histories = 0
        self._source, self._splitting = source, splitting
        self._seeds = np.random.SeedSequence(seed)
        self._corner_mm = grid.points_mm([-0.5, -0.5, -0.5])
        (nz, ny, nx), (dz, dy, dx) = grid.shape, grid.spacing_mm.tolist()
        setups = {frozenset[int](): media, **(with_bolus or {})}
        self._setups = {bolus: index for index, bolus in enumerate(setups)}
        self._voxels = [
            Voxels(cells_of(own.density, own.material, own.body), (nx, ny, nz), (dx, dy, dz))
            for own in setups.values()
        ]
        # Where bolus fills up a voxel of skin, only the skin's share of the energy counts.
        shape = self._voxels[0].cells.shape
        self._shares = [(media.density / m.density).reshape(shape) for m in [*setups.values()][1:]]
        task_bytes = self.energy_mev[0].nbytes * len(setups)
        at_once = min(thread_count(), max(_TALLY_BYTES_AT_ONCE // task_bytes, 1))
        self._tallies = np.zeros((at_once, len(setups), *shape), np.float32)

    def run(self, histories: int, on_progress: Callable[[int], None] = lambda done: None) -> None:
        """Add at least so many histories."""
        tasks = GROUPS * -(-histories // (GROUPS * _HISTORIES_PER_TASK))
        each = -(-histories // tasks)
        seeds = self._seeds.spawn(tasks)
        for wave in spans(tasks, most=len(self._tallies)):
            jobs = zip(seeds[wave], self._tallies, strict=False)
            thread_map(lambda job: self._tally(each, *job), jobs)
            parts = spans(self._tallies.shape[2], most=_VOXELS_PER_SUM)
            thread_map(partial(self._collect, range(tasks)[wave]), parts)
            self.histories += each * (wave.stop - wave.start)
            on_progress(self.histories)

    def _collect(self, tasks: range, voxels: slice) -> None:
        """Move a part of each task's tally into its group, in the order of the tasks."""
        groups = self.energy_mev.reshape(GROUPS, *self._tallies.shape[2:])
        for task, tally in zip(tasks, self._tallies[:, :, voxels], strict=False):
            for own, share in zip(tally[1:], self._shares, strict=True):
                tally[0] += own * share[voxels]
            groups[task % GROUPS, voxels] += tally[0]
            tally.fill(0)

    def _tally(self, histories: int, seed: np.random.SeedSequence, tallies: Array) -> None:
        random = np.random.default_rng(seed)
        images = self.energy_mev.shape[-1]
        stacks = np.empty((_STACK_ROWS, WEIGHTS + images)), np.empty(_STACK_ROWS, np.int64)
        for photons in self._source(histories, random):
            start_mm = photons.position_mm - self._corner_mm
            rows = np.column_stack([start_mm, photons.direction, photons.mev, photons.weight])
            keys = random.bit_generator.random_raw(len(rows)).view(np.int64)
            tesla = float(np.linalg.norm(photons.field_tesla))
            x, y, z = (photons.field_tesla / (tesla or 1.0)).tolist()
            setup = self._setups.get(photons.bolus, 0)
            transport(
                self._voxels[setup], tables(), tallies[setup],
                rows, keys, (x, y, z), tesla, self._splitting, *stacks,
            )  # fmt: skip
