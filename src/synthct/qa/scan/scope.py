"""Describe a model's training scans, for its card."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from synthct.core.card import Anatomy, Range, Scope
from synthct.core.recipe import Recipe
from synthct.learning.method import Method
from synthct.qa.scan.anatomy import learned_anatomy
from synthct.qa.scan.coverage import side_cut
from synthct.qa.scan.headers import SPACINGS, stated_ranges, stated_words
from synthct.qa.scan.measures import measure
from synthct.qa.scan.view import View
from synthct.synthesis.features import body_features
from synthct.synthesis.pairing import RegisteredPair
from synthct.synthesis.prepared import PreparedCase, PreparedData
from synthct.synthesis.preprocessing import to_network

_MAX_CASES = 48
_FEATURES_PER_CASE = 800
# Percentiles are used so that one faulty training scan does not widen the limits.
_PERCENTILES = (10, 90)


def some_pairs(
    prepared: PreparedData, cases: Sequence[PreparedCase], *, most: int = _MAX_CASES
) -> Iterator[RegisteredPair]:
    """Read, one at a time, cases spread evenly over a cohort."""
    return map(prepared.read_pair, _evenly_spaced(cases, most))


def described_anatomy(
    prepared: PreparedData, cases: Sequence[PreparedCase], method: Method[Any], recipe: Recipe
) -> Anatomy | None:
    """Return the prototypes of a trained network's features on a subset of its cases."""
    by_patient = defaultdict(list)
    for case in _evenly_spaced(cases, _MAX_CASES):
        source = prepared.read_pair(case).source
        features = body_features(method, *to_network(source, recipe), source.body)
        if features is None:
            return None
        by_patient[case.patient].append(features[:_FEATURES_PER_CASE].astype(np.float16))
    return learned_anatomy(by_patient)


def described(
    scope: Scope, cases: Sequence[PreparedCase], pairs: Iterable[RegisteredPair]
) -> Scope:
    """Return `scope` with the header values of `cases` and the measured ranges of `pairs`."""
    found: dict[str, list[float]] = defaultdict(list)
    cut = []
    for pair in pairs:
        view = View.of(pair.source)
        cut.append(side_cut(view) is not None)
        for name, _, finding in measure(view, pair.ct_hu[view.box], pair.measured[view.box]):
            if finding:
                found[name].append(finding.value)
    found |= zip(SPACINGS, np.transpose([case.spacing_mm for case in cases]).tolist(), strict=True)
    headers = [case.acquisition for case in cases]
    return scope.changed(
        cut_share=round(float(np.mean(cut)), 3),
        stated=stated_words(headers),
        ranges=stated_ranges(headers)
        | {name: _percentile_range(values) for name, values in found.items()},
    )


def _evenly_spaced(cases: Sequence[PreparedCase], most: int) -> list[PreparedCase]:
    return [cases[round(index)] for index in np.linspace(0, len(cases) - 1, min(most, len(cases)))]


def _percentile_range(values: Sequence[float]) -> Range:
    low, high = (float(f"{value:.4g}") for value in np.percentile(values, _PERCENTILES))
    return low, high
