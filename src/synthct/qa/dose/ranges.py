"""Sum up and judge the range shifts of beams."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from synthct.core.results import NOT_IN_JSON
from synthct.core.verdict import Check, Status, Verdict
from synthct.core.volume import Array
from synthct.qa.dose.tolerances import RangeTolerances
from synthct.recalculation.ranges import Rays

_MOST_UNTESTED_PERCENT = 10.0


@dataclass(frozen=True, eq=False)
class BeamRange:
    """One beam's shifts, weighted by meterset. Positive is deeper on the synthetic CT.

    Attributes:
        spots: How many rays met the patient.
        mean_depth_mm: On the reference; see `Rays.depth_mm`.
        p95_shift_mm: The 95th percentile of the shifts' size.
        beyond_tolerance_percent: The share of the weight whose shift exceeds the tolerance.
        untested_percent: The share that crosses what only one image shows, or an override.
        leaves_body_percent: The share of protons that go right through the patient.
        outside_body_mm: The mean of `Rays.shared_mm`.
    """

    name: str
    gantry_deg: float
    couch_deg: float
    spots: int
    mean_depth_mm: float
    mean_shift_mm: float
    p95_shift_mm: float
    beyond_tolerance_percent: float
    untested_percent: float
    leaves_body_percent: float
    outside_body_mm: float
    verdict: Verdict
    rays: Rays = field(repr=False, metadata=NOT_IN_JSON)


def beam_range(rays: Rays, limits: RangeTolerances) -> BeamRange:
    def mean(values: Array) -> float:
        return float(np.average(values, weights=rays.weights))

    size_mm = np.abs(rays.shift_mm)
    mean_mm, beyond = mean(rays.shift_mm), 100 * mean(size_mm > limits.shift_mm)
    verdict: Verdict = "pass"
    if beyond > limits.fail_percent:
        verdict = "fail"
    elif beyond > limits.review_percent or abs(mean_mm) > limits.mean_review_mm:
        verdict = "review"
    return BeamRange(
        *(rays.name, rays.gantry_deg, rays.couch_deg, len(size_mm), mean(rays.depth_mm), mean_mm),
        p95_shift_mm=float(np.percentile(size_mm, 95, weights=rays.weights, method="inverted_cdf")),
        beyond_tolerance_percent=beyond,
        untested_percent=100 * mean(1 - rays.is_tested),
        leaves_body_percent=100 * mean(rays.leaves_body),
        outside_body_mm=mean(rays.shared_mm),
        verdict=verdict,
        rays=rays,
    )


def worst_first(beams: Sequence[BeamRange]) -> list[BeamRange]:
    order = ("fail", "review", "pass")
    return sorted(beams, key=lambda beam: (order.index(beam.verdict), -beam.p95_shift_mm))


def range_checks(
    beams: Sequence[BeamRange], limits: RangeTolerances, *, judge_surroundings: bool
) -> list[Check]:
    """Judge the worst beam, and whether the rays could have shown a fault."""
    worst = worst_first(beams)[0]
    x, y, z = worst.rays.end_mm[
        np.argmax(np.abs(worst.rays.shift_mm) * worst.rays.weights)
    ].tolist()
    message = (
        f"{sum(beam.verdict == 'pass' for beam in beams)} of {len(beams)} beams pass. The worst, "
        f"{worst.name}, shifts by {worst.mean_shift_mm:+.1f} mm on average (review above "
        f"{limits.mean_review_mm:g}), and {worst.beyond_tolerance_percent:.1f}% of it by over "
        f"{limits.shift_mm:g} mm (review above {limits.review_percent:g}%, fail above "
        f"{limits.fail_percent:g}%)."
    )
    untested = max(beams, key=lambda beam: beam.untested_percent)
    status: Status = "review" if untested.untested_percent > _MOST_UNTESTED_PERCENT else "pass"
    extent = (
        f"Up to {untested.untested_percent:.0f}% of a beam crosses the end of a scan, a part that "
        "only one image shows or a density override, where it is not tested."
    )
    checks = [
        Check("range", worst.verdict, message, (x, y, z)),
        Check("extent tested", status, extent),
    ]
    if (lent := max(beam.outside_body_mm for beam in beams)) >= 0.05:
        message = (
            "Only one image shows matter outside the body that the rays cross, such as a couch or "
            f"mask. It counts in both, and is worth up to {lent:.1f} mm of water in a beam."
        )
        matters = judge_surroundings and lent > limits.mean_review_mm
        message += " If it is there at treatment, planning needs a structure for it." * matters
        checks.append(Check("outside the body", "review" if matters else "pass", message))
    return checks
