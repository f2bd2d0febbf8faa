"""Charts, laid out here and drawn by the page as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

_COLOURS = (
    *("#e6194b", "#1f77d0", "#2ca02c", "#f58231", "#a550e0", "#12b5b5"),
    *("#c9a400", "#f032e6", "#9a6324", "#7f9c1c", "#7a86ff", "#ff8fa3"),
)
COLOUR_COUNT = len(_COLOURS)


def colour_of(number: int) -> str:
    """Return the colour of the nth curve or contour. All show on both white and black."""
    return _COLOURS[number % COLOUR_COUNT]


@dataclass(frozen=True, eq=False)
class Series:
    """The points of one curve. Non-finite points are skipped. An unnamed curve has no legend."""

    name: str
    x: ArrayLike
    y: ArrayLike
    colour: str = _COLOURS[1]
    style: Literal["line", "dashes", "dots"] = "line"

    @property
    def points(self) -> np.ndarray:
        both = np.stack([np.asarray(self.x, float), np.asarray(self.y, float)], axis=-1)
        return np.asarray(both[np.isfinite(both).all(axis=-1)])


@dataclass(frozen=True, eq=False)
class Chart:
    """Series on linear axes, which begin and end at round numbers."""

    x_label: str
    y_label: str
    series: Sequence[Series]
    caption: str = ""

    # The plot area, in SVG coordinates.
    left, right, top, bottom = 62, 544, 12, 272

    @cached_property
    def x_ticks(self) -> dict[float, float]:
        """The SVG coordinate of each tick, by its value."""
        return self._ticks(0, self.left, self.right)

    @cached_property
    def y_ticks(self) -> dict[float, float]:
        return self._ticks(1, self.bottom, self.top)

    def placed(self, series: Series) -> list[tuple[float, float]]:
        """Return the points of a series in SVG coordinates."""
        x, y = (
            np.interp(values, list(ticks), list(ticks.values())).round(1).tolist()
            for values, ticks in zip(series.points.T, (self.x_ticks, self.y_ticks), strict=True)
        )
        return list(zip(x, y, strict=True))

    def _ticks(self, axis: int, start: float, end: float) -> dict[float, float]:
        values = np.concatenate([series.points[:, axis] for series in self.series])
        low, high = (values.min(), values.max()) if len(values) else (0, 1)
        if math.isclose(low, high, abs_tol=1e-9):
            low, high = low - 1, high + 1
        power = 10.0 ** math.floor(math.log10((high - low) / 6))
        step = next(n * power for n in (1, 2, 5, 10) if n * power * 7 >= high - low)
        counts = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
        places = np.linspace(start, end, len(counts)).round(1).tolist()
        return {count * step: place for count, place in zip(counts, places, strict=True)}
