"""Clinical goals on a dose-volume histogram, in the notation of AAPM TG-263."""

import operator
import re
from dataclasses import dataclass

from synthct.metrics.dvh import Dvh

_NUMBER = r"\d*\.?\d+"
_GOAL = re.compile(
    rf"(?:D?(?P<whole>MEAN|MAX|MIN)|(?P<kind>DC|CV|D|V)(?P<at>{_NUMBER})(?P<at_unit>%|CC|C?GY))"
    r"(?:\[(?P<unit>%|CC|C?GY)\])?"
    rf"(?:(?P<relation>[<>]=?)(?P<limit>{_NUMBER})(?P<limit_unit>%|CC|C?GY)?)?"
)
_RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_DOSE_UNITS, _VOLUME_UNITS = ("GY", "CGY", "%"), ("%", "CC")
_WRITTEN = {"GY": "Gy", "CGY": "cGy", "CC": "cc", "%": "%"}


@dataclass(frozen=True)
class GoalResult:
    """A goal on both doses. For a metric without a limit, the last two are None."""

    goal: str
    unit: str
    reference: float
    evaluated: float
    met_on_reference: bool | None
    met_on_evaluated: bool | None


@dataclass(frozen=True)
class Goal:
    """A metric, such as `V20Gy`, the unit of its value, and perhaps a limit."""

    text: str
    kind: str
    at: float
    at_unit: str
    unit: str
    relation: str | None
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Goal":
        """Read a goal, or raise a `ValueError` that says how to write it."""
        plain = "".join(text.upper().split()).replace("≤", "<=").replace("≥", ">=")
        if found := _GOAL.fullmatch(plain.replace("CM3", "CC")):
            kind = found["whole"] or found["kind"]
            is_volume = kind in ("V", "CV")
            takes, gives = (_DOSE_UNITS, _VOLUME_UNITS)[:: 1 if is_volume else -1]
            units = {found["unit"], found["limit_unit"]} - {None}
            units = units or (set() if found["relation"] else {gives[0]})
            at, at_unit = float(found["at"] or 0), found["at_unit"] or "%"
            is_possible = at_unit in takes and (is_volume or at_unit != "%" or at <= 100)
            if len(units) == 1 and units <= {*gives} and is_possible:
                limit = float(found["limit"] or 0)
                return cls(text.strip(), kind, at, at_unit, units.pop(), found["relation"], limit)
        raise ValueError(
            f"'{text}' is not a goal. Write it with a decimal point and the limit's unit, such as "
            "'D95% >= 57 Gy', 'D0.03cc[%] <= 107', 'V20Gy < 30%' or 'Mean < 26 Gy'."
        )

    def on(self, reference: Dvh, evaluated: Dvh, *, prescription_gy: float) -> GoalResult:
        before, after = (self._value(one, prescription_gy) for one in (reference, evaluated))
        meets = _RELATIONS.get(self.relation or "", lambda value, limit: None)
        met = meets(before, self.limit), meets(after, self.limit)
        return GoalResult(self.text, _WRITTEN[self.unit], before, after, *met)

    def _value(self, histogram: Dvh, prescription_gy: float) -> float:
        gy_per = {"GY": 1.0, "CGY": 0.01, "%": prescription_gy / 100}
        percent_per = {"%": 1.0, "CC": 100 / histogram.volume_cm3}
        if self.kind in ("V", "CV"):
            hot = float(histogram.volume_percent(self.at * gy_per[self.at_unit]))
            return (hot if self.kind == "V" else 100 - hot) / percent_per[self.unit]
        percent = min(self.at * percent_per[self.at_unit], 100)
        percent = {"DC": 100 - percent, "MAX": 0, "MIN": 100}.get(self.kind, percent)
        dose_gy = histogram.mean_gy if self.kind == "MEAN" else histogram.dose_gy(percent)
        return dose_gy / gy_per[self.unit]
