"""Quantise values to one byte each, and map those bytes to colours."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from synthct.core.grid import Floats
from synthct.core.hounsfield import MAX_HU, MIN_HU
from synthct.core.volume import Array, Volume

WINDOWS_HU = {
    "Wide": (-400, 800),
    "Soft tissue": (-160, 240),
    "Bone": (-450, 1350),
    "Lung": (-1024, 200),
}
_TABLE_STEPS = 4095
_OVERLAY_STEPS = 100
_GREYS = ("#000000ff", "#ffffffff")


@dataclass(frozen=True, eq=False)
class Scale:
    """A piecewise linear map from values to one-byte codes. Values beyond its ends are clipped.

    Attributes:
        values, codes: The breakpoints of the map.
        colours: `#rrggbbaa` colours, spread evenly over `window`, or else over all the values.
    """

    values: Sequence[float]
    codes: Sequence[int]
    unit: str = ""
    colours: Sequence[str] = _GREYS
    window: tuple[float, float] | None = None

    @property
    def limits(self) -> tuple[float, float]:
        """The values at the two ends of the colours."""
        return self.window or (self.values[0], self.values[-1])

    def encode(self, values: Array) -> Array:
        """Return the codes of float voxels, by look-up table. `values` is overwritten."""
        low, high = self.values[0], self.values[-1]
        values -= low
        values *= _TABLE_STEPS / (high - low)
        values += 0.5
        return self._table.take(values.clip(0, _TABLE_STEPS, out=values).astype(np.uint16))

    def decoded(self) -> Floats:
        """Return the value of each code."""
        return np.asarray(np.interp(np.arange(self.codes[-1] + 1), self.codes, self.values))

    def palette(self) -> Array:
        """Return the red, green, blue and opacity of each code."""
        corners = np.array([list(bytes.fromhex(colour[1:])) for colour in self.colours])
        at = np.linspace(*self.limits, len(corners))
        channels = [np.interp(self.decoded(), at, channel) for channel in corners.T]
        return np.stack(channels, axis=-1).round().astype(np.uint8)

    @cached_property
    def _table(self) -> Array:
        steps = np.linspace(self.values[0], self.values[-1], _TABLE_STEPS + 1)
        return np.asarray(np.interp(steps, self.values, self.codes).round(), np.uint8)


# Steps of 4 HU in soft tissue, 20 in lung and 15 in bone. Air and water are exact.
HOUNSFIELD = Scale(
    (MIN_HU, -1000, -200, 300, 1500, MAX_HU), (0, 1, 41, 166, 246, 255), "HU", window=(-400, 800)
)


def grey_scale_of(image: Volume) -> Scale:
    """Return a scale for an MR or CBCT, whose values have no fixed meaning."""
    low, high = np.percentile(image.array[::2, ::5, ::5].astype(np.float32), [0.5, 99.8]).tolist()
    return Scale((low, high if high > low else low + 1), (0, 127))


def difference_scale(limit: float, unit: str) -> Scale:
    """Return a scale that is blue below zero, clear at zero and red above."""
    colours = ("#1f5bffff", "#58b4ffdd", "#b0b0b000", "#ffa040dd", "#f01818ff")
    return Scale((-limit, limit), (0, _OVERLAY_STEPS), unit, colours)


def mask_scale(colour: str) -> Scale:
    """Return a scale of one `#rrggbb` colour, opaque where a mask fills 100% of a voxel."""
    return Scale((0, 100), (0, _OVERLAY_STEPS), "%", (f"{colour}00", f"{colour}ff"))


def dose_scale(max_gy: float) -> Scale:
    """Return a colour wash that fades out in the lowest doses."""
    colours = ("#2030c000", "#2060ffe0", "#00c8e0ff", "#30d040ff", "#f0e820ff", "#ff8c10ff")
    return Scale((0, max_gy), (0, 2 * _OVERLAY_STEPS), "Gy", (*colours, "#f01010ff"))


# Gamma is green up to and including 1, and red above.
GAMMA = Scale(
    (0, 2),
    (0, _OVERLAY_STEPS),
    colours=("#20a05000", *["#20a05090"] * 50, *["#ff2020ff"] * 50),
)
UNCERTAINTY = Scale(
    (0, 400),
    (0, _OVERLAY_STEPS),
    "HU",
    ("#50108000", "#8a20a0c0", "#e04870ff", "#ff9840ff", "#fff8a0ff"),
)
BONE = Scale((150, 750), (0, _OVERLAY_STEPS), "HU", ("#ff8c1000", "#ff8c10ff", "#fff060ff"))
