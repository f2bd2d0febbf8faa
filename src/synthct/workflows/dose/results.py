"""What the `synthct dose` commands return. `DoseComparison` is in `qa.dose.comparison`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from synthct.core.dose import Dose
from synthct.core.provenance import Provenance
from synthct.core.results import NOT_IN_JSON
from synthct.core.scan import Scan
from synthct.core.verdict import Judged
from synthct.dosimetry.density import StoppingCurve
from synthct.qa.dose.cohort import DoseCohortSummary
from synthct.qa.dose.comparison import DoseComparison
from synthct.qa.dose.ranges import BeamRange
from synthct.qa.dose.tolerances import RangeTolerances
from synthct.recalculation.calculation import Calculation
from synthct.workflows.batch import Failure


@dataclass(frozen=True, eq=False)
class CalculatedDose:
    """Dose to medium for the plan's whole course, with 0 outside the body."""

    output: Path | None
    maximum_gy: float
    calculation: Calculation
    notes: Sequence[str]
    dose: Dose = field(metadata=NOT_IN_JSON)
    report: Path | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class DoseCheck(DoseComparison):
    """The dose on the synthetic CT (evaluated) against that on the reference image.

    Attributes:
        labels: What to call the two: `CT` or `bulk density` and `sCT`, or `planned` and `today`
            where a registration places the synthetic CT.
        scans: The CT, if there is one, and the synthetic CT, in the reference's frame. None for
            the cases of a cohort.
        provenance: How the synthetic CT was made, if synthct made it.
    """

    labels: tuple[str, str]
    calculation: Calculation
    scans: Sequence[Scan] | None = field(metadata=NOT_IN_JSON)
    provenance: Provenance | None


@dataclass(frozen=True, eq=False, kw_only=True)
class DoseCohortComparison(DoseCohortSummary):
    """A cohort's summary, and each of its cases in `cases` or in `failures`."""

    cases: Mapping[str, DoseComparison]
    failures: Sequence[Failure]
    report: Path | None


@dataclass(frozen=True, eq=False, kw_only=True)
class RangeCheck(Judged):
    """The range of protons, or the depth of a target, on a synthetic CT against a CT.

    Attributes:
        method: A sentence on what the result is not. Show it wherever the result is shown.
        measure: What was compared.
        beams: Those of the proton plan, or else one for each gantry angle.
        scans: The CT and the synthetic CT, in the CT's frame.
    """

    method: str
    measure: str
    labels: tuple[str, str]
    plan: str | None
    beams: Sequence[BeamRange]
    tolerances: RangeTolerances
    stopping_curve: StoppingCurve
    notes: Sequence[str]
    scans: Sequence[Scan] = field(metadata=NOT_IN_JSON)
    provenance: Provenance | None
    report: Path | None
