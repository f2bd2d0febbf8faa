"""Checks on an sCT for which there is no CT to compare with."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from synthct.core.card import Card
from synthct.core.hounsfield import BONE_ABOVE_HU, GAS_BELOW_HU
from synthct.core.scan import Scan
from synthct.core.verdict import Check
from synthct.core.volume import Array, Volume
from synthct.imaging.morphology import axial
from synthct.qa.coverage import blank_slices_check, side_cut, truncation_check
from synthct.qa.headers import header_checks
from synthct.qa.measures import measure
from synthct.qa.uncertainty import expected_doubt, half_widths_hu
from synthct.qa.view import View, place

if TYPE_CHECKING:
    from synthct.synthesis.ensemble import Synthesis

_LEAST_SOFT_SHARE = 0.2  # A crop of the lungs has more.
_LEAST_BONE_SHARE = 0.002
_UNCERTAINTY_MARGIN = 1.3
_UNCERTAINTY_SAMPLES = 20_000


def prediction_checks(synthesis: Synthesis, card: Card, *, filled_in: bool = False) -> list[Check]:
    """Examine a model's input and its result.

    Args:
        synthesis: What the model was given, and what it made.
        card: Of the model, or of the first in an ensemble.
        filled_in: A planning CT supplies what the scan does not show.
    """
    view = View.of(synthesis.source)
    hu = np.ascontiguousarray(axial(synthesis.sct).array[view.box])
    cut = side_cut(view)
    return [
        *([_not_a_ct(synthesis.scan)] if card.modality == "MR" else []),
        blank_slices_check(view),
        truncation_check(cut, card, filled_in=filled_in),
        *header_checks(synthesis.scan.acquisition, synthesis.source.body.grid.spacing_mm, card),
        *(
            rule.judge(name, finding, card.scope.ranges.get(name))
            for name, rule, finding in measure(view, hu, view.body)
        ),
        _plausible(hu[view.body], whole=cut is None),
        _uncertainty(view, hu, synthesis.raw_error, card),
        *_agreement(synthesis.disagreement_hu, card),
    ]


def _not_a_ct(scan: Scan) -> Check:
    values = next(iter(scan.channels.values())).array[::2, ::8, ::8]
    low, high = np.percentile(values, [0.5, 99.5])
    if low < -20 and high < -3 * low:
        message = "The image has the negative values of a CT or CBCT, but the model is for MR."
        return Check("modality", "fail", message)
    return Check("modality", "pass", "The image's values are possible for an MR.")


def _plausible(hu: Array, *, whole: bool) -> Check:
    if not np.isfinite(hu).all():
        return Check("plausible", "fail", "The model gave values that are not numbers. Retrain it.")
    share = np.mean((hu >= GAS_BELOW_HU) & (hu <= BONE_ABOVE_HU))
    message = f"Soft tissue makes up {share:.0%} of the body in the sCT"
    if share < _LEAST_SOFT_SHARE:
        return Check("plausible", "fail", f"{message}, which no patient's CT would show.")
    if whole and np.mean(hu > BONE_ABOVE_HU) < _LEAST_BONE_SHARE:
        return Check("plausible", "review", "The sCT shows whole sections of a body but no bone.")
    return Check("plausible", "pass", f"{message}.")


def _uncertainty(view: View, hu: Array, raw_error: Volume | None, card: Card) -> Check:
    if raw_error is None:
        return Check("uncertainty", "not checked", "The method does not estimate its own error.")
    if card.calibration is None:
        return Check("uncertainty", "not checked", "The model had no validation cases.")
    body = np.flatnonzero(view.body)
    at = np.unravel_index(body[:: 1 + len(body) // _UNCERTAINTY_SAMPLES], view.body.shape)
    indices = np.stack(at, axis=1)
    nearest = raw_error.grid.indices(view.grid.points_mm(indices)).round().astype(int)
    raw = raw_error.array[tuple(nearest.clip(0, np.subtract(raw_error.grid.shape, 1)).T)]
    widths_hu = half_widths_hu(hu[at], expected_doubt(raw), card.calibration)
    median_hu, limit_hu = (
        np.median(widths_hu),
        _UNCERTAINTY_MARGIN * card.calibration.highest_median_hu,
    )
    message = f"The median uncertainty in the body is {median_hu:.0f} HU"
    if median_hu <= limit_hu:
        return Check("uncertainty", "pass", f"{message} (allowed: at most {limit_hu:.0f} HU).")
    message += f", above this model's limit of {limit_hu:.0f} HU. The scan is unfamiliar to it."
    worst = indices[np.argsort(widths_hu)[-1 - len(indices) // 50 :]]
    return Check("uncertainty", "review", message, place(view.grid, worst))


def _agreement(disagreement_hu: float | None, card: Card) -> list[Check]:
    """Sound models cannot differ from their mean by as much as they differ from the truth."""
    if disagreement_hu is None:
        return []
    message = f"The ensemble's models lie {disagreement_hu:.0f} HU from their mean"
    if card.validation is None:
        return [Check("agreement", "not checked", f"{message}, but have no validation error.")]
    message += f"; the first one's validation error is {card.validation.mae:.0f} HU."
    return [
        Check("agreement", "pass" if disagreement_hu <= card.validation.mae else "review", message)
    ]
