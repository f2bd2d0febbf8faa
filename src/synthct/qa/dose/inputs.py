"""Bring what a dose comparison is given into one frame, or refuse it."""

import math

from synthct.core.dose import Dose
from synthct.core.errors import InputError
from synthct.core.frames import FrameLinks, place_in_frame
from synthct.core.structures import StructureSet
from synthct.core.volume import Volume
from synthct.qa.dose.structure_names import with_aliases
from synthct.qa.dose.tolerances import DoseTolerances
from synthct.sampling.rasterise import set_in_frame

# Wide enough for radiosurgery, and narrow enough to catch a fraction's dose given for a course's.
_MAXIMUM_PER_PRESCRIPTION = (0.6, 2.9)
_NEGATIVE_NOISE = 0.1


def placed_dose(evaluated: Dose, reference: Dose, links: FrameLinks | None) -> Volume:
    """Return the evaluated dose in the reference's frame, if the two can be compared."""
    for ours, theirs in ((reference.units, evaluated.units), (reference.kind, evaluated.kind)):
        if ours and theirs and ours != theirs:
            raise InputError(
                f"{reference.name} holds {ours} dose, but {evaluated.name} holds {theirs} dose. "
                "Export both in the same way."
            )
    for dose in (reference, evaluated):
        low, high = float(dose.volume.array.min()), float(dose.volume.array.max())
        if not -_NEGATIVE_NOISE * high <= low <= high < math.inf:
            raise InputError(
                f"{dose.name} runs from {low:g} to {high:g}, as no dose does. Check it."
            )
    names = (evaluated.name, reference.name)
    grid = place_in_frame(evaluated.volume.grid, reference.volume.grid, names=names, links=links)
    return Volume(evaluated.volume.array, grid)


def fits_prescription(maximum_gy: float, prescription_gy: float) -> bool:
    low, high = _MAXIMUM_PER_PRESCRIPTION
    return maximum_gy / high <= prescription_gy <= maximum_gy / low


def require_within(prescription_gy: float | None, least_gy: float, most_gy: float) -> None:
    """Refuse a prescription that cannot fit a dose whose maximum lies between two bounds."""
    low, high = _MAXIMUM_PER_PRESCRIPTION
    if prescription_gy and not least_gy / high <= prescription_gy <= most_gy / low and most_gy:
        raise InputError(
            f"The prescription of {prescription_gy:g} Gy does not fit the plan, whose high dose is "
            f"roughly {least_gy:.2g} Gy or more. Give it in Gy, for all fractions."
        )


def require_plausible(prescription_gy: float | None, maximum_gy: float, name: str) -> None:
    """Refuse an empty dose, or a prescription for another number of fractions."""
    if maximum_gy <= 0:
        raise InputError(f"{name} is zero everywhere. Check the export.")
    if prescription_gy is not None and not fits_prescription(maximum_gy, prescription_gy):
        raise InputError(
            f"The prescription of {prescription_gy:g} Gy does not fit {name}, whose maximum is "
            f"{maximum_gy:.4g} Gy. Give it in Gy, for as many fractions as the dose holds."
        )


def placed_structures(
    structures: StructureSet | None,
    target: str | None,
    reference: Volume,
    tolerances: DoseTolerances,
    links: FrameLinks | None,
) -> StructureSet:
    """Return the structures in the reference's frame, under their preferred names."""
    if structures is None:
        if target is not None:
            raise InputError(f"The target '{target}' needs a structure set. Pass --structures.")
        return StructureSet(())
    renamed = with_aliases(structures, tolerances.aliases)
    return set_in_frame(renamed, reference.grid.frame_uid, links=links, needed=target)
