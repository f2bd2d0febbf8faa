"""What made an sCT. Every format that we write records it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from synthct.core.verdict import Verdict
from synthct.core.version import __version__

REGISTERED = "registration"  # The method of a real CT that was only moved onto its source.


@dataclass(frozen=True)
class Provenance:
    """How an sCT was made. It names no patient and no path.

    Attributes:
        method: A recipe's method, such as `patch-flow`, or `planning-ct`.
        model_checksums: The SHA-256 of each model used.
        settings: Every prediction setting that affects the voxels.
        kvp: The tube voltage of the CTs that define the HU scale.
        label: What the image is called in a planning system.
        trained_on: Whether a model was trained or validated on this scan. None if unknown.
    """

    method: str
    verdict: Verdict
    model_checksums: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    kvp: float | None = None
    label: str = "sCT"
    version: str = __version__
    trained_on: bool | None = None
