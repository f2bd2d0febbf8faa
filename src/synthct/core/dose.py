"""A dose distribution."""

from dataclasses import dataclass

from synthct.core.scan import Identity
from synthct.core.volume import Volume


@dataclass(frozen=True, eq=False)
class Dose:
    """Dose on a grid, with what an RTDOSE says about it. None is unknown, as in a NIfTI file.

    Attributes:
        volume: In Gy, unless `units` is `RELATIVE`.
        units: `GY` or `RELATIVE`.
        kind: `PHYSICAL`, or `EFFECTIVE` after a correction for biological effect.
        summation: What was added up, such as `PLAN`, `FRACTION` or `BEAM`.
        plan_uid: The SOP Instance UID of the plan that it belongs to.
        name: What messages call it, usually its path.
        notes: What reading it repaired, and what to know before using it.
    """

    volume: Volume
    units: str = "GY"
    kind: str | None = None
    summation: str | None = None
    plan_uid: str | None = None
    identity: Identity | None = None
    name: str = "The dose"
    notes: tuple[str, ...] = ()
