"""What `synthct predict` returns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from synthct.core.frames import FrameLinks
from synthct.core.provenance import Provenance
from synthct.core.results import NOT_IN_JSON
from synthct.core.structures import StructureSet
from synthct.core.verdict import Judged
from synthct.core.volume import Volume
from synthct.sampling.resample import Warp
from synthct.workflows.batch import Failure


@dataclass(frozen=True, eq=False)
class Prediction(Judged):
    """An sCT and whether to trust it.

    Attributes:
        notes: What reading the scan repaired or left out.
        output: Where the sCT was written; None if it was not.
        superseded: Where an earlier sCT was moved, if this run wrote none in its place.
        sct: In HU, on the scan's grid. It is there even if the verdict is `fail`. A cohort's
            results leave it out. With a planning CT it covers the whole body.
        origins: With a planning CT: 1 where a voxel of the sCT came from that, 2 from the scan, 3
            from a guess, and 0 outside the patient.
        warp: With a planning CT: from points of the scan to points of that CT.
        structures: The planning structures on the sCT, if any were given.
        links: Join the scan's frame to the sCT's, where that is the planning CT's.
        make_uncertainty: Computes `uncertainty`, at every nth row and column.
    """

    provenance: Provenance
    notes: Sequence[str]
    output: Path | None = None
    superseded: Path | None = None
    report: Path | None = None
    sct: Volume | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    origins: Volume | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    warp: Warp | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    structures: StructureSet | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    links: FrameLinks | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    make_uncertainty: Callable[[int], Volume] | None = field(
        default=None, repr=False, metadata=NOT_IN_JSON
    )

    @functools.cached_property
    def uncertainty(self) -> Volume | None:
        """Half the width of each voxel's 90% interval, in HU, on the sCT's grid.

        None with a planning CT, or if the model had no validation cases.
        """
        return self.make_uncertainty(1) if self.make_uncertainty else None

    def without_images(self) -> Prediction:
        return replace(
            self, sct=None, origins=None, warp=None, structures=None, make_uncertainty=None
        )


@dataclass(frozen=True)
class CohortPrediction:
    """The verdict on each case that gave an sCT, and why the others gave none.

    Attributes:
        superseded: Where the earlier sCTs were moved of the cases that have no new one.
    """

    cases: Mapping[str, Prediction]
    failures: Sequence[Failure]
    superseded: Path | None
    report: Path | None
