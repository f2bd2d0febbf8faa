"""Targets and organs, as contours or as masks."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from synthct.core.errors import InputError
from synthct.core.grid import Floats
from synthct.core.scan import Identity
from synthct.core.volume import Volume


@dataclass(frozen=True, eq=False)
class Contours:
    """Closed loops on parallel planes. A point inside an odd number of a plane's loops is inside.

    Attributes:
        loops_mm: The (x, y, z) of each loop's corners, of the shape (n, 3).
        slice_step_mm: The usual slice spacing of the image that they were drawn on, if known.
            It distinguishes a gap in the structure from a step to the next slice.
    """

    loops_mm: tuple[Floats, ...]
    frame_uid: str | None = None
    slice_step_mm: float | None = None


@dataclass(frozen=True)
class DensityOverride:
    """A density, relative to water's, that planning uses in place of the CT's."""

    quantity: Literal["mass", "electron", "stopping"]
    relative_density: float


@dataclass(frozen=True, eq=False)
class Structure:
    """One named region. `sampling.rasterise` puts it on a grid.

    Attributes:
        region: Contours, or a boolean mask.
        kind: DICOM's interpreted type, such as `PTV`, `ORGAN`, `EXTERNAL` or `SUPPORT`; or empty.
        colour: Red, green and blue, from 0 to 255.
        number: Its ROI number in an RTSTRUCT, by which a plan refers to it.
    """

    name: str
    region: Contours | Volume
    kind: str = ""
    density_override: DensityOverride | None = None
    colour: tuple[int, ...] | None = None
    number: int | None = None

    @property
    def frame_uid(self) -> str | None:
        region = self.region
        return region.frame_uid if isinstance(region, Contours) else region.grid.frame_uid


@dataclass(frozen=True, eq=False)
class StructureSet:
    """Structures with distinct names."""

    structures: tuple[Structure, ...]
    identity: Identity | None = None
    name: str = "The structure set"  # The name used in messages, usually the path.
    notes: tuple[str, ...] = ()  # What was repaired or left out during reading.
    elsewhere: tuple[Structure, ...] = ()  # Those left out as they lie in another frame.

    @classmethod
    def of(cls, masks: Mapping[str, Volume]) -> "StructureSet":
        """Return a structure for each named boolean mask."""
        return cls(tuple(Structure(name, mask) for name, mask in masks.items()))

    def named(self, name: str) -> Structure:
        """Return the structure of this name, ignoring letter case, spaces and underscores."""
        found = [s for s in self.structures if s.name == name] or [
            s for s in self.structures if name_key(s.name) == name_key(name)
        ]
        if len(found) == 1:
            return found[0]

        from synthct.core.settings import suggestion  # pydantic is slow to load.

        choices = suggestion(name, [s.name for s in found or self.structures])
        count = "more than one structure" if found else "no structure"
        raise InputError(f"{self.name} has {count} named '{name}'. {choices}")


def name_key(name: str) -> str:
    """Normalise a structure's name, so that its different spellings compare equal."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()
