"""The image measures that are compared with the training scans, and the limits of each."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from synthct.core.card import Range
from synthct.core.hounsfield import BONE_ABOVE_HU, GAS_BELOW_HU
from synthct.core.parallel import thread_map
from synthct.core.verdict import Check
from synthct.core.volume import Array
from synthct.imaging.morphology import erode, fill_holes
from synthct.qa.scan import artefacts, contrast, coverage
from synthct.qa.scan.view import Finding, View

_FAT_BELOW_HU = -40


@dataclass(frozen=True)
class Rule:
    """The limits and the message of one measure.

    Attributes:
        name: The name of the check, and of its range in the model's card.
        finding: The message's template, with `{}` for the value and no full stop.
        unit: The format string for the value and its limits.
        meaning: What a value beyond the limits suggests.
        above, below: The factors by which the value may lie beyond the training scans' range.
        always_fine: The lowest that the upper limit can be, however clean the training scans were.
            It is also the limit if the card has no range.
        fallback: The measure whose range applies if the card has none for this one.
    """

    name: str
    finding: str
    unit: str
    meaning: str
    above: float = math.inf
    below: float = math.inf
    always_fine: float = 0.0
    status: Literal["review", "fail"] = "review"
    fallback: str = ""

    def judge(self, name: str, found: Finding | None, ranges: Mapping[str, Range]) -> Check:
        """Compare what was found with the ranges in a model's card."""
        usual = ranges.get(name) or ranges.get(self.fallback)
        if found is None:
            return Check(name, "not checked", f"The scan shows too little for a check of {name}.")
        words = self.finding.format(self.unit.format(found.value))
        if name != self.name:
            words += f" in the {name.removeprefix(f'{self.name}, ')} channel"
        if usual is None and not self.always_fine:
            return Check(name, "not checked", f"{words}, but the model's card has no range for it.")
        usual = usual or (0.0, 0.0)
        lowest = usual[0] / self.below
        highest = usual[1] * self.above if self.above < math.inf else math.inf
        highest = max(highest, self.always_fine)
        if lowest <= found.value <= highest:
            limits = [f"at least {self.unit.format(lowest)}"] if lowest > 0 else []
            if highest < math.inf:
                limits.append(f"at most {self.unit.format(highest)}")
            return Check(name, "pass", f"{words} (allowed: {' and '.join(limits)}).")
        side, limit = ("below", lowest) if found.value < lowest else ("above", highest)
        message = f"{words}, {side} this model's limit of {self.unit.format(limit)}. {self.meaning}"
        return Check(name, self.status, message, found.where_mm)


def _body_width(view: View) -> Finding:
    area_mm2 = np.count_nonzero(view.body, axis=(1, 2)).max() * view.grid.spacing_mm[1:].prod()
    return Finding(2 * math.sqrt(area_mm2 / math.pi))


_OTHER_CONTRAST = "This suggests another sequence, fat suppression or inverted values."

# fmt: off
_SCAN_RULES: dict[Rule, Callable[[View], Finding | None]] = {
    Rule("body size", "The body is {} across", "{:.0f} mm",
         "Check the body part and the voxel size.", above=1.5, below=1.6): _body_width,
    Rule("noise", "Noise is {} of bright tissue", "{:.1%}",
         "It may be taken for bone or gas.", above=2.5, always_fine=0.02): artefacts.noise,
    Rule("blur", "The sharpest edges are {} wide", "{:.1f} mm",
         "Thin bone may be lost; look for motion.", above=1.7): artefacts.edge_width,
    Rule("ghosting", "Displaced copies or stripes reach {} of the image", "{:.0%}",
         "Look for motion, fold-over or interference.",
         above=1.5, always_fine=0.1): artefacts.ghosting,
    Rule("shading", "The signal drifts by a factor of {} across the body", "{:.2f}",
         "Look for a bias field or a faulty coil.", above=1.3, always_fine=1.5): artefacts.shading,
    Rule("signal void", "The widest region without signal is {} across", "{:.0f} mm",
         "Look for metal or gas: its CT numbers cannot be known.",
         above=1.3, always_fine=14): artefacts.void_width,
    Rule("saturation", "{} of the body has the image's highest value", "{:.0%}",
         "The values were clipped.", above=2, always_fine=0.05): artefacts.saturation,
    Rule("slice jump", "The largest step between slices is {} times those beside it", "{:.1f}",
         "The patient moved, or slices are missing or scaled differently.",
         above=1.5, always_fine=2.2): artefacts.slice_jump,
    Rule("slice order", "Adjacent slices differ {} as much as alternate ones", "{:.0%}",
         "Look for motion between interleaved slices, or slices out of order.",
         above=1.2, always_fine=0.93): artefacts.slice_disorder,
}
_MR_RULES: dict[Rule, Callable[[View], Finding | None]] = {
    Rule("soft-tissue contrast", "{} of the tissue has nearly the same value", "{:.0%}",
         "This is a CT, or an MR of quite another contrast.",
         above=1.25, always_fine=0.85, status="fail"): contrast.evenness,
    Rule("motion", "The signal in the air varies by {} of bright tissue", "{:.1%}",
         "Look for motion or ghosts.", above=2, always_fine=0.04): artefacts.stray_signal,
    Rule("notch", "The widest notch in the body's outline is {} across", "{:.0f} mm",
         "Look for metal at the skin, or a slice that is partly blank.",
         above=1.3, always_fine=12): coverage.notch_width,
    Rule("hot spot", "The brightest patch has {} times the signal of bright tissue", "{:.1f}",
         "Look for pile-up beside metal, or a contrast agent.",
         above=1.3, always_fine=1.8): artefacts.hot_spot,
    Rule("offset", "The darkest signal is {} of bright tissue", "{:.0%}",
         "A constant was added to the values.",
         above=2, always_fine=0.12): artefacts.darkest_signal,
    Rule("wrap-around", "Opposite edges of the image have a correlation of {}", "{:.2f}",
         "The body leaves the image on one side and comes back on the other.",
         above=1.2, always_fine=0.7): artefacts.wrap_around,
}
_CHANNEL_RULES: dict[Rule, Callable[[View, Array], Finding | None]] = {
    Rule("fat signal", "The layer under the skin is {} times as bright as deep tissue", "{:.2f}",
         _OTHER_CONTRAST, above=1.6, below=1.4): contrast.skin_brightness,
    Rule("contrast", "Bright tissue is {} times as bright as dim tissue", "{:.2f}",
         _OTHER_CONTRAST, above=1.4, below=1.3): contrast.tissue_span,
    Rule("texture", "Bright tissue has {} times the structure of dark tissue", "{:.2f}",
         _OTHER_CONTRAST, above=2.5, below=1.6): contrast.bright_texture,
}
_IMPLAUSIBLE = "The model may have misread the scan."
_BONE = Rule("bone", "Bone makes up {} of the body", "{:.1%}", _IMPLAUSIBLE,
             above=2, always_fine=0.2)
_FAT = Rule("fat", "Fat makes up {} of the body", "{:.0%}", _IMPLAUSIBLE,
            above=1.35, always_fine=0.8)
_GAS = Rule("gas", "The body holds {} of gas or lung", "{:.0f} cm3",
            "Check that it is real, and whether it will be there at treatment.",
            above=1.5, always_fine=20)
_METAL = Rule("metal", "The widest region without signal that borders on bone is {} across",
              "{:.0f} mm", "It may be a metal implant, which an MR cannot show and the sCT lacks.",
              above=1.3, always_fine=14, fallback="signal void")
# fmt: on


def measure(view: View, hu: Array, known: Array) -> Iterator[tuple[str, Rule, Finding | None]]:
    """Yield the name, the rule and the finding of each measure of a scan and its CT.

    `hu` is the CT or sCT on the view's grid, and `known` is the mask of where it has data.
    """
    is_mr = view.source.modality == "MR"
    rules = _SCAN_RULES | _MR_RULES if is_mr else _SCAN_RULES
    for rule, finding in zip(rules, thread_map(lambda r: rules[r](view), rules), strict=True):
        yield rule.name, rule, finding
    for channel, values in view.channels.items():
        for rule, of_channel in _CHANNEL_RULES.items():
            name = f"{rule.name}, {channel}" if len(view.channels) > 1 else rule.name
            yield name, rule, of_channel(view, values)
    if is_mr:
        # A model of the pelvis must accept wide voids, as of rectal gas, but none in the hip.
        yield _METAL.name, _METAL, artefacts.void_width(view, beside=hu > BONE_ABOVE_HU)
    inside = erode(view.body, 2) & known
    count, gas = np.count_nonzero(inside), hu < GAS_BELOW_HU
    for rule, tissue in ((_BONE, hu > BONE_ABOVE_HU), (_FAT, ~gas & (hu < _FAT_BELOW_HU))):
        yield rule.name, rule, Finding(np.count_nonzero(tissue & inside) / count) if count else None
    pockets = erode(gas) & inside & fill_holes(view.body & ~gas)
    yield _GAS.name, _GAS, artefacts.volume_of(pockets, view)
