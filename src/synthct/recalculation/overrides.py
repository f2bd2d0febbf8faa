"""The densities that a structure set gives to tissue, couch, fixation and bolus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from synthct.core.errors import InputError
from synthct.core.grid import Grid
from synthct.core.plan import Plan
from synthct.core.structures import Contours, DensityOverride, Structure, StructureSet
from synthct.core.volume import Array
from synthct.dosimetry.density import Curve
from synthct.sampling.rasterise import rasterise

_WATER = DensityOverride("mass", 1.0)


@dataclass(frozen=True, eq=False)
class Override:
    """A structure, and the density or stopping power that it is given."""

    structure: Structure
    value: float

    @property
    def is_equipment(self) -> bool:
        return self.structure.kind in ("SUPPORT", "FIXATION")


@dataclass(frozen=True, eq=False)
class Overrides:
    """What applies in every beam, and the bolus for each set of ROI numbers that a beam names."""

    always: Sequence[Override]
    bolus: Mapping[frozenset[int], Sequence[Override]]
    notes: Sequence[str]

    def widened(self, grid: Grid) -> Grid:
        """Extend an axial grid within its slices, as a couch is often wider than the scan."""
        listed = [*self.always, *(one for group in self.bolus.values() for one in group)]
        ends = [np.zeros(3), np.subtract(grid.shape, 1)]
        for region in (override.structure.region for override in listed):
            if isinstance(region, Contours):
                points = np.concatenate(region.loops_mm)
            else:
                points = region.grid.corners_mm()
            ends += list(np.trunc(grid.indices(points) * (0, 1, 1)))
        low, high = np.min(ends, axis=0), np.max(ends, axis=0)
        affine = np.array(grid.affine)
        affine[:3, 3] = grid.points_mm(low)
        return Grid(tuple(high - low + 1), affine, grid.frame_uid)

    def masks(self, grid: Grid) -> list[tuple[Override, Array]]:
        """Return each override with its mask. The smallest, which wins, comes last."""
        found = [(override, rasterise(override.structure, grid).array) for override in self.always]
        return sorted(found, key=lambda entry: -np.count_nonzero(entry[1]))

    def bolus_images(self, grid: Grid) -> dict[frozenset[int], Array]:
        return {
            numbers: np.max(
                [rasterise(o.structure, grid).array * np.float32(o.value) for o in own], 0
            )
            for numbers, own in self.bolus.items()
        }


def find_overrides(
    structures: StructureSet, curve: Curve, plan: Plan | None, *, ignore: bool
) -> Overrides:
    """Sort the structures that have a density. With `ignore`, they are only listed in the notes."""
    used = bolus_structures(structures, plan)
    always, notes = [], []
    for structure in structures.structures:
        name, stated = structure.name, structure.density_override
        if structure in used.values():
            outcome = "is applied in the beams that reference it"
            if stated is None:
                notes.append(f"The bolus {name} states no density, and is taken to be water.")
        elif structure.kind == "BOLUS":
            notes.append(f"The bolus {name} is left out, as no beam used here references it.")
            continue
        else:
            outcome = "is applied to every image"
            if stated:
                always.append(Override(structure, curve.value_of(stated)))
            elif structure.kind == "SUPPORT":
                notes.append(
                    f"The couch {name} states no density, so only what was scanned counts."
                )
        if stated or structure in used.values():
            value = f"{curve.value_of(stated or _WATER):.3g} {curve.unit}"
            outcome = "is not applied" if ignore else outcome
            notes.append(f"The density override of {name}, {value}, {outcome}.")
    bolus = {
        beam.bolus: [
            Override(used[n], curve.value_of(used[n].density_override or _WATER))
            for n in beam.bolus
        ]
        for beam in (plan.all_beams if plan else ())
        if beam.bolus
    }
    return Overrides([], {}, notes) if ignore else Overrides(always, bolus, notes)


def bolus_structures(structures: StructureSet, plan: Plan | None) -> dict[int, Structure]:
    """Return the structures that the plan's beams reference as bolus, by ROI number."""
    numbered, found = {s.number: s for s in structures.structures}, {}
    for beam in plan.all_beams if plan else ():
        for number in beam.bolus:
            if number not in numbered or numbered[number].kind not in ("BOLUS", ""):
                raise InputError(
                    f"Beam '{beam.name}' has a bolus, ROI {number}, but the structures hold no "
                    "bolus of that number. Pass the plan's own RTSTRUCT as --structures."
                )
            found[number] = numbered[number]
    return found
