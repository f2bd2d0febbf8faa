"""Each limit of the planning-CT route's checks, from both sides, on boxes with known answers."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.phantom_scans import rigid_matrix

from synthct.core.grid import Grid
from synthct.core.volume import Volume
from synthct.imaging.registration.checks import deformation_checks, registration_checks
from synthct.imaging.registration.pyramid import Level, MaskedImage
from synthct.sampling.resample import Warp
from synthct.synthesis.planning_ct.aligned import AlignedScans, Update
from synthct.synthesis.planning_ct.checks import set_up_check
from synthct.synthesis.planning_ct.merging import Merged, Origin
from synthct.synthesis.planning_ct.result_checks import (
    change_check,
    coverage_check,
    unconfirmed_check,
)

GRID = Grid.from_axes((100, 12, 12), spacing_mm=(1, 1, 1))
ALL = np.ones(GRID.shape, bool)
WATER = np.zeros(GRID.shape, np.float32)
SCANS = AlignedScans(GRID, WATER, ALL, ALL, ALL, ~ALL, WATER, ALL, ALL)
MERGED = Merged(WATER, ALL, ALL * Origin.PLANNING_CT, SCANS, np.s_[:, :, :], Update(WATER, ALL))


def first(slices):
    return ALL & (np.arange(100) < slices)[:, None, None]


def matched(*, moving=WATER, fixed=WATER, body=ALL, measured=ALL):
    def subject(*arrays):
        return MaskedImage(*(Volume(array.astype(np.float32), GRID) for array in arrays))

    level = Level(1, subject(fixed, ALL, ALL), subject(moving, body, measured), ALL, True)
    return registration_checks(level, Warp(np.eye(4)))


def overlap(share):
    return matched(measured=first(round(100 * share)))[0]


def outline(dice):
    return matched(body=first(round(100 * dice / (2 - dice))))[1]


def deformed(*, stretch=1.0, shift_mm=0.0):
    field = np.zeros((*GRID.shape, 3), np.float32)
    field[..., 0] = (stretch - 1) * np.arange(12) + shift_mm
    return deformation_checks(Warp(np.eye(4), field, GRID), Volume(ALL, GRID))


def stored(apart_mm):
    return set_up_check(rigid_matrix((0, apart_mm, 0)), np.eye(4), Volume(ALL, GRID), stored=True)


def coverage(length_mm):
    scans = replace(SCANS, prior_known=~first(length_mm))
    return coverage_check(replace(MERGED, scans=scans), by_model=True)


def guessed(length_mm):
    scans = replace(SCANS, prior_known=~first(length_mm), prior_body=~first(length_mm))
    origins = np.where(first(length_mm), Origin.GUESS, Origin.PLANNING_CT)
    return coverage_check(replace(MERGED, scans=scans, origins=origins), by_model=False)


def unconfirmed(length_mm):
    return unconfirmed_check(
        replace(MERGED, update=Update(WATER, ALL, unconfirmed=first(length_mm))), "CBCT"
    )[0]


def changed(share):
    return change_check(replace(MERGED, hu=-1000.0 * first(round(100 * share))))


@pytest.mark.parametrize(
    ("check_at", "values"),
    [
        (overlap, (0.5, 0.49, 0.2, 0.19)),
        (outline, (0.936, 0.924, 0.857, 0.843)),
        (lambda factor: deformed(stretch=factor)[1], (1.99, 2.01, 2.99, 3.01)),
        (lambda factor: deformed(stretch=1 / factor)[1], (1.99, 2.01, 2.99, 3.01)),
        (lambda mm: deformed(shift_mm=mm)[2], (30, 30.1, 45, 45.1)),
        (stored, (9.99, 10.01, 29.99, 30.01)),
        (coverage, (10, 11)),
        (guessed, (6, 13)),  # 1 cm3 is 6.9 slices, and the first 6 mm do not count.
        (unconfirmed, (34, 35)),  # 5 cm3 is 34.7 slices.
        (changed, (0.08, 0.09)),
    ],
)
def test_a_check_turns_at_its_stated_limits(check_at, values):
    found = [check_at(value).status for value in values]
    assert found == ["pass", "review", "review", "fail"][: len(values)]


def test_the_anatomy_match_turns_at_its_stated_limits():
    fixed, other = np.random.default_rng(0).normal(size=(2, *GRID.shape))
    checks = [matched(fixed=fixed, moving=fixed + k * other)[2] for k in np.linspace(0.6, 2, 50)]
    scores = {check.status: [] for check in checks}
    for check in checks:
        scores[check.status].append(float(re.search(r"0\.\d+", check.message)[0]))
    assert [min(scores["pass"]), max(scores["review"])] == pytest.approx([0.66] * 2, abs=0.015)
    assert [min(scores["review"]), max(scores["fail"])] == pytest.approx([0.45] * 2, abs=0.015)


def test_any_folding_fails():
    assert [deformed(stretch=factor)[0].status for factor in (0.01, 0)] == ["pass", "fail"]
