"""A dose distribution."""

from dataclasses import dataclass

from synthct.core.scan import Identity
from synthct.core.volume import Volume


@dataclass(frozen=True, eq=False)
class Dose:
    """Dose on a grid, with what an RTDOSE says about it. None is unknown, as in a NIfTI file.

    Attributes:
        volume: The dose in Gy, unless `units` is `RELATIVE`.
        units: `GY` or `RELATIVE`.
        kind: `PHYSICAL`, or `EFFECTIVE` after a correction for biological effect.
        summation: The DICOM dose summation type, such as `PLAN`, `FRACTION` or `BEAM`.
        plan_uid: The SOP Instance UID of the plan that the dose belongs to.
        name: The name used in messages, usually the path.
        notes: Repairs made during reading, and warnings about using the dose.
    """

    volume: Volume
    units: str = "GY"
    kind: str | None = None
    summation: str | None = None
    plan_uid: str | None = None
    identity: Identity | None = None
    name: str = "The dose"
    notes: tuple[str, ...] = ()
