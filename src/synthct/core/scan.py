"""An image as a scanner made it: channels, field of view, acquisition facts and identity."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from synthct.core.errors import InputError
from synthct.core.grid import Grid
from synthct.core.provenance import Provenance
from synthct.core.volume import Volume, require_same_grid

Modality: TypeAlias = Literal["MR", "CBCT", "CT"]
PatientPosition: TypeAlias = Literal["HFS", "FFS", "HFP", "FFP"]

SOLE_CHANNEL = "image"


@dataclass(frozen=True)
class Acquisition:
    """What the header says about the scan, and nothing about who was scanned. None is unknown."""

    modality: Modality | None = None
    patient_position: str | None = None
    body_part: str | None = None
    manufacturer: str | None = None
    scanner_model: str | None = None
    kvp: float | None = None
    field_strength_tesla: float | None = None
    scanning_sequence: str | None = None
    repetition_time_ms: float | None = None
    echo_time_ms: float | None = None
    distortion_corrected: bool | None = None
    is_synthetic: bool = False


@dataclass(frozen=True)
class Identity:
    """Whose scan it is. It goes to DICOM output and reports, never into a model or cache.

    Attributes:
        attributes: The patient, study and source-series attributes that derived DICOM objects
            carry over. Only `synthct.io` looks inside.
    """

    patient_name: str = ""
    patient_id: str = ""
    birth_date: str = ""
    study_uid: str = ""
    series_uid: str = ""
    attributes: Any = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, eq=False)
class Scan:
    """One or more named channels on one grid.

    Attributes:
        channels: Such as the `water` and `fat` of a Dixon scan. A plain scan has one.
        field_of_view: True where the scanner measured; None if it measured everywhere.
        name: What messages call it, usually its path.
        notes: What reading it repaired or left out.
        provenance: How synthct made it, if it is one of our synthetic CTs.
    """

    channels: Mapping[str, Volume]
    acquisition: Acquisition = Acquisition()
    field_of_view: Volume | None = None
    identity: Identity | None = None
    name: str = "The scan"
    notes: tuple[str, ...] = ()
    provenance: Provenance | None = None

    def __post_init__(self) -> None:
        require_same_grid(**{f"channel {name}": image for name, image in self.channels.items()})

    @classmethod
    def of(cls, volume: Volume, *, modality: Modality | None = None) -> Scan:
        """Wrap a bare volume."""
        return cls({SOLE_CHANNEL: volume}, Acquisition(modality=modality))

    @property
    def grid(self) -> Grid:
        return next(iter(self.channels.values())).grid

    @property
    def volume(self) -> Volume:
        """The only channel."""
        if len(self.channels) > 1:
            raise InputError(
                f"{self.name} has the channels {', '.join(self.channels)}, but one image is "
                "needed here. Pass one of them."
            )
        return next(iter(self.channels.values()))
