import numpy as np
import pytest

from synthct.metrics.dvh import Dvh
from synthct.metrics.dvh_goals import Goal

RAMP = Dvh(np.linspace(0, 50, 10_001), 0.02)  # 200 cm3, with doses spread evenly up to 50 Gy.


@pytest.mark.parametrize(
    ("text", "value", "unit", "met"),
    [
        ("D95%", 2.5, "Gy", None),
        ("D95% >= 2 Gy", 2.5, "Gy", True),
        ("d0.03cc[%] ≤ 107", 125, "%", False),
        ("D20cc < 4600 cGy", 4500, "cGy", True),
        ("V20Gy < 30%", 60, "%", False),
        ("V50%[cc]>100", 120, "cc", True),
        ("CV10Gy >= 700cc", 40, "cc", False),
        ("DC40cc", 10, "Gy", None),
        ("Mean < 26Gy", 25, "Gy", True),
        ("Dmax", 50, "Gy", None),
    ],
)
def test_goals_on_a_ramp(text, value, unit, met):
    found = Goal.parse(text).on(RAMP, RAMP, prescription_gy=40)
    assert found.reference == pytest.approx(value, rel=3e-3)
    assert (found.unit, found.met_on_reference) == (unit, met)


@pytest.mark.parametrize(
    "text", ["D95", "D95% > 95", "V20Gy < 30 Gy", "D20Gy", "D0,03cc", "D150%", "D95%[Gy] > 9%", ""]
)
def test_an_unclear_goal_is_refused(text):
    with pytest.raises(ValueError, match="is not a goal"):
        Goal.parse(text)
