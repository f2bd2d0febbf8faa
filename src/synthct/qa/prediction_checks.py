"""Checks on an sCT for which there is no CT to compare with."""

import numpy as np

from synthct.core.card import Card
from synthct.core.verdict import Check
from synthct.synthesis.ensemble import Synthesis

_LOWEST_MEDIAN_HU, _HIGHEST_MEDIAN_HU = -600, 200


def prediction_checks(synthesis: Synthesis, card: Card, *, filled_in: bool = False) -> list[Check]:
    """Examine a model's input and its result."""
    return [_modality(synthesis, card), _plausible(synthesis)]


def _modality(synthesis: Synthesis, card: Card) -> Check:
    values = next(iter(synthesis.source.channels.values())).array[::2, ::4, ::4]
    low, high = np.percentile(values, [0.5, 99.5])
    if card.modality == "MR" and low < -20 and high < -3 * low:
        message = "The image has the negative values of a CT or CBCT, but the model is for MR."
        return Check("modality", "fail", message)
    return Check("modality", "pass", f"The image's values are possible for {card.modality}.")


def _plausible(synthesis: Synthesis) -> Check:
    from synthct.imaging.morphology import axial

    body = synthesis.source.body.array[::2, ::4, ::4]
    median_hu = np.median(axial(synthesis.sct).array[::2, ::4, ::4][body])
    fine = _LOWEST_MEDIAN_HU <= median_hu <= _HIGHEST_MEDIAN_HU
    return Check(
        "plausible", "pass" if fine else "fail", f"The body's median is {median_hu:.0f} HU."
    )
