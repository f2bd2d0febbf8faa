"""The reports of `synthct predict`, and the picture that goes with a DICOM series."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from synthct.core.frames import place_in_frame
from synthct.core.scan import Scan
from synthct.core.verdict import Check
from synthct.core.volume import Array, Volume
from synthct.report.blocks import Banner, Checks, Facts, Notes, Section, not_checked
from synthct.report.charts import COLOUR_COUNT
from synthct.report.cohort import CaseRow, Cohort, verdicts_banner
from synthct.report.page import Page, patient_facts
from synthct.report.scales import HOUNSFIELD, UNCERTAINTY, mask_scale
from synthct.report.scans import SEEN_IN_TRAINING, provenance_section, source_layers
from synthct.report.views import Layer, Views
from synthct.sampling.rasterise import in_frame
from synthct.workflows.batch import Failure, failure_reasons
from synthct.workflows.predict.results import Prediction

_HEADLINES = {
    "pass": "Pass",
    "review": "Review before use",
    "fail": "Fail: do not use this sCT",
}
_UNCERTAINTY_CAPTION = "Uncertainty is half the width of the 90% interval."
_UNCERTAINTY_VOXELS = 6_000_000  # This is more than a viewer shows.


def summary_picture(prediction: Prediction, scan: Scan) -> Array:
    """Return an RGB picture of the verdict, the source and the sCT, with no patient identity."""
    from synthct.report.pictures import summary

    return summary(_views(prediction, scan), _banner(prediction))


def prediction_page(prediction: Prediction, scan: Scan) -> Page:
    views = _views(prediction, scan)
    carried = prediction.structures
    series_uid = scan.identity and scan.identity.series_uid
    files = {"Scan": scan.name, "Series UID": series_uid, "sCT": prediction.output}
    subject = patient_facts(scan.identity, carried.identity if carried else None) | files
    geometry = {"grid": str(scan.grid), "channels": list(scan.channels)}
    sections = [
        Section("Images and checks", [views, Checks(prediction.checks)]),
        Section("Notes", [Notes(prediction.notes)]),
        Section("Scan", [Facts.of(vars(scan.acquisition) | geometry)]),
        provenance_section(prediction.provenance),
    ]
    return Page("Synthetic CT", _banner(prediction), subject, sections)


def prediction_row(name: str, prediction: Prediction) -> CaseRow:
    """Return a case's row in the cohort report, with the passed checks counted in one line."""
    statuses = Counter(check.status for check in prediction.checks)
    flagged = [check for check in prediction.checks if check.status in ("review", "fail")]
    passed = Check("other checks", "pass", f"{statuses['pass']} passed.")
    return CaseRow(
        name,
        severity=len(flagged),
        checks=[*flagged, passed] if statuses["pass"] else prediction.checks,
        notes=prediction.notes,
        provenance=prediction.provenance,
        labels={
            "sCT written": "yes" if prediction.output else "no",
            "Not checked": str(statuses["not checked"]),
        },
    )


def prediction_cohort(rows: Sequence[CaseRow], failures: Sequence[Failure], cases: Path) -> Cohort:
    banner = verdicts_banner(rows, failures=len(failures))
    title = "Synthetic CT of a cohort"
    return Cohort(title, banner, {"Cases": cases}, failure_reasons(failures), Facts({}))


def _banner(prediction: Prediction) -> Banner:
    reasons = list(prediction.reasons)
    if prediction.provenance.trained_on:
        reasons.append(SEEN_IN_TRAINING)
    reasons += not_checked(prediction.checks)
    return Banner(prediction.verdict, _HEADLINES[prediction.verdict], reasons)


def _origin_layers(origins: Volume) -> tuple[list[Layer], str]:
    """Return overlays of voxels not from the planning CT, and a caption with each volume."""
    from synthct.synthesis.planning_ct import Origin

    planned, today, guessed = (
        origins.array == origin for origin in (Origin.PLANNING_CT, Origin.TODAY, Origin.GUESS)
    )
    shown = [("Guessed", guessed, "#ff30ff")] if guessed.any() else []
    shown.append(("From today's scan", today, "#20c8ff"))
    layers = [
        Layer(name, origins.with_array(mask * np.uint8(100)), mask_scale(colour))
        for name, mask, colour in shown
    ]
    voxel_cm3 = origins.grid.voxel_volume_mm3 / 1000
    cm3 = [f"{np.count_nonzero(mask) * voxel_cm3:,.0f}" for mask in (planned, today, guessed)]
    caption = "{} cm3 came from the planning CT, {} from today's scan, {} from a guess."
    return layers, caption.format(*cm3)


def _views(prediction: Prediction, scan: Scan) -> Views:
    """Return the views in the scan's frame of reference, in which the checks give positions."""
    sct, links = prediction.sct, prediction.links
    assert sct is not None
    grid = place_in_frame(sct.grid, scan.grid, names=("The sCT", scan.name), links=links)
    images = [*source_layers(scan), Layer("sCT", Volume(sct.array, grid), HOUNSFIELD)]
    step = math.ceil(math.sqrt(sct.array.size / _UNCERTAINTY_VOXELS))
    uncertainty = prediction.make_uncertainty(step) if prediction.make_uncertainty else None
    overlays = [Layer("Uncertainty", uncertainty, UNCERTAINTY)] if uncertainty else []
    caption = _UNCERTAINTY_CAPTION if uncertainty else ""
    if prediction.origins:
        overlays, caption = _origin_layers(Volume(prediction.origins.array, grid))
    carried = prediction.structures.structures if prediction.structures else ()
    structures = [in_frame(s, grid.frame_uid, links=links) for s in carried[:COLOUR_COUNT]]
    flagged = [check for check in Checks(prediction.checks).ordered if check.status != "pass"]
    focus_mm = next((check.where_mm for check in flagged if check.where_mm), None)
    return Views.of(
        images,
        overlays,
        like=grid,
        structures=structures,
        focus_mm=focus_mm,
        caption=caption,
        overlay_on=False,
    )
