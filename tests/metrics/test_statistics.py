import math

import pytest

from synthct.metrics.statistics import paired_difference, summarise


def test_a_summary_counts_only_finite_values():
    found = summarise([1, 2, 3, 6, math.nan, math.inf])
    assert (found.count, found.mean, found.median, found.lower_quartile) == (4, 3, 2.5, 1.75)
    assert found.sd == pytest.approx(math.sqrt(3.5))
    assert summarise([]).count == 0


def test_the_interval_matches_students_sleep_data():
    first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    found = paired_difference([*zip(first, second, strict=True), (math.nan, 1)])
    assert (found.count, found.mean) == pytest.approx((10, -1.58))
    assert found.interval_95 == pytest.approx((-2.4598858, -0.7001142))
    assert found.p_value == pytest.approx(2 / 2**9)


def test_one_case_gives_no_interval():
    assert math.isnan(paired_difference([(1, 2)]).interval_95[0])
