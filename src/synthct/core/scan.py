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
    """The patient's identity. It goes to DICOM output and reports, never into a model or cache.

    `attributes` holds the patient, study and source-series attributes that derived DICOM objects
    copy. Only `synthct.io` reads it. The two sets hold the SOP instance UIDs of a scan's images,
    and of some that it was derived from.
    """

    patient_name: str = ""
    patient_id: str = ""
    birth_date: str = ""
    study_uid: str = ""
    series_uid: str = ""
    attributes: Any = field(default=None, repr=False, compare=False)
    image_uids: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    source_image_uids: frozenset[str] = field(default=frozenset(), repr=False, compare=False)


@dataclass(frozen=True, eq=False)
class Scan:
    """One or more named channels on one grid.

    Attributes:
        channels: The images by name, such as a Dixon scan's `water` and `fat`. Most scans have one.
        field_of_view: A mask of where the scanner measured, or None if it measured everywhere.
        name: The name used in messages, usually the path.
        notes: What was repaired or left out during reading.
        provenance: How synthct made the image, if it is one of our synthetic CTs.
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
        """Return a scan whose only channel is `volume`."""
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
