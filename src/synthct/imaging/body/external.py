"""Compare the automatic body outline of a CT with its External contour."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synthct.core.structures import Structure, name_key
from synthct.core.verdict import Check
from synthct.core.volume import Array, Volume, require_same_grid
from synthct.imaging.morphology import axial, dilate, on_axes_of

_NAMES = ("body", "external", "outline", "patient")
_LIGHTEST_LUNG_HU = -900
_TOLERANCE_MM = 5.0  # Planning systems differ by this much in threshold and smoothing.
_NOTABLE_CM3 = 10.0


@dataclass(frozen=True, eq=False)
class CheckedOutline:
    """The automatic body outline, completed by the External contour.

    Attributes:
        added_cm3: The volume of material that only the External held. It was added to `body`.
        beyond_cm3: The volume of material outside the External, in the slices that it covers.
    """

    body: Volume
    added_cm3: float
    beyond_cm3: float

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages on where the two outlines disagree; empty if they agree."""
        notes = []
        if self.added_cm3:
            notes.append(
                f"The External holds {self.added_cm3:.0f} cm3 of matter that the outline found in "
                "the CT lacks. It now counts as body; check that it is the patient."
            )
        if self.beyond_cm3:
            notes.append(
                f"{self.beyond_cm3:.0f} cm3 of matter outside the External counts as body, as an "
                "arm or a bolus would."
            )
        return tuple(notes)

    @property
    def check(self) -> Check:
        """Only added material needs `review`, as Externals often leave out arms and bolus."""
        message = " ".join(self.notes) or "The outline found in the CT agrees with the External."
        return Check("external", "review" if self.added_cm3 else "pass", message)


def find_external(structures: Sequence[Structure]) -> Structure | None:
    """Return the patient's outline among the structures, by its type or else by its name."""
    found = [s for s in structures if s.kind == "EXTERNAL"]
    found += [s for s in structures if name_key(s.name) in _NAMES]
    return found[0] if found else None


def check_outline(body: Volume, external: Volume, *, ct: Volume) -> CheckedOutline:
    """Add to `body` the material that only `external` holds, unless that is just a thin rim.

    Nothing is taken away, as an External may cover only some slices. It shows the patient on the
    day of `ct`, so do not pass a scan of another day.
    """
    require_same_grid(body=body, external=external, ct=ct)
    image = axial(ct)
    automatic, contoured = axial(body).array, axial(external).array
    matter = image.array > _LIGHTEST_LUNG_HU
    steps = max(round(_TOLERANCE_MM / image.grid.spacing_mm[1]), 1)

    def notable_cm3(inside: Array, other: Array) -> float:
        voxels = np.count_nonzero(inside & matter & ~dilate(other, steps))
        volume_cm3 = voxels * float(image.grid.spacing_mm.prod()) / 1000
        return volume_cm3 if volume_cm3 >= _NOTABLE_CM3 else 0.0

    added_cm3 = notable_cm3(contoured, automatic)
    beyond_cm3 = notable_cm3(automatic & contoured.any(axis=(1, 2), keepdims=True), contoured)
    if added_cm3:
        body = on_axes_of(image.with_array(automatic | contoured), ct.grid)
    return CheckedOutline(body, added_cm3, beyond_cm3)
