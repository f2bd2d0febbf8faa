"""Sort the frames of one series into volumes."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from synthct.core.errors import InputError
from synthct.core.scan import Acquisition
from synthct.io.channels import DIXON_CHANNELS, channel_name, plain_word
from synthct.io.dicom.acquisition import read_acquisition
from synthct.io.dicom.files import open_dicom, text
from synthct.io.dicom.frames import Contrast, Frame, frame_views
from synthct.io.dicom.geometry import TOLERANCE_MM, Placement, depths_mm, place, plane_name

_SAME_COSINES = 1e-4
_COMPONENTS = {"m": "magnitude", "p": "phase", "r": "real", "i": "imaginary"}
# The other Rescale Types of PS3.3 C.11.1.1.2, and a concentration as a vendor may spell it.
# True CTs state HU, US (unspecified), free text or nothing.
_NOT_HU = re.compile(r"OD|MGML|Z_EFF|EDW?|HU_MOD|PCT|.*G/.*", re.I)


@dataclass(frozen=True, eq=False)
class Stack:
    """The frames of one volume, in order along their normal.

    Attributes:
        part: The name that distinguishes it in its series, such as `water` or `sagittal`, if any.
        copies: Pairs of frames that are one instance stored twice. The first is in `frames`.
        damage: Messages about unreadable files that may belong to it.
        has_common_frame_uid: False if an anonymiser gave each slice its own frame of reference.
    """

    frames: tuple[Frame, ...]
    part: str = ""
    copies: tuple[tuple[Frame, Frame], ...] = ()
    damage: tuple[str, ...] = ()
    has_common_frame_uid: bool = True

    @functools.cached_property
    def header(self) -> Dataset:
        return open_dicom(self.frames[0].file.path, pixels=False)

    @functools.cached_property
    def acquisition(self) -> Acquisition:
        return read_acquisition(self.header)

    @property
    def is_ct(self) -> bool:
        return self.acquisition.modality in ("CT", "CBCT")

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(frame.file.path for frame in self.frames))

    @property
    def series_uid(self) -> str:
        return text(self.header, "SeriesInstanceUID")

    @property
    def frame_uid(self) -> str | None:
        stated = text(self.header, "FrameOfReferenceUID")
        return stated if stated and self.has_common_frame_uid else None

    @property
    def description(self) -> str:
        return text(self.header, "SeriesDescription")

    @property
    def channel(self) -> str:
        """Its name as a channel: its part, or the Dixon image that the whole series is."""
        return self.part or _dixon_name(self.frames[0].contrast.image_type, self.description)

    @property
    def name(self) -> str:
        """The name used in messages."""
        words = [f"{text(self.header, 'Modality')} series", text(self.header, "SeriesNumber")]
        words += [f"'{self.description}'" if self.description else "", self.part]
        paths = self.paths
        return f"{' '.join(filter(None, words))} in {paths[0].parent if paths[1:] else paths[0]}"

    def placement(self) -> Placement:
        """Return its grid, or raise InputError if its headers show that it cannot be read."""
        if self.damage:
            raise InputError(
                f"{self.damage[0]} {self.name} may be incomplete without it; if it is no part "
                "of that series, remove it."
            )
        unscaled = [frame for frame in self.frames if not frame.rescale]
        if unscaled and (self.is_ct or len(unscaled) < len(self.frames)):
            raise InputError(
                f"{unscaled[0].file.path} lacks a RescaleSlope or RescaleIntercept, so the scale "
                "of its values is unknown. Export it again."
            )
        units = text(frame_views(self.header)[self.frames[0].index], "RescaleType")
        if self.is_ct and _NOT_HU.fullmatch(units):
            raise InputError(
                f"{self.name} is not in HU: its RescaleType is {units}, as in a dual-energy map. "
                "Export the conventional CT."
            )
        return place(self.frames, frame_uid=self.frame_uid, name=self.name)


def sort_series(frames: Sequence[Frame]) -> tuple[list[Stack], list[Frame]]:
    """Return the volumes in one series, and the lone slices of other orientations."""
    groups = _by_geometry(frames)
    volumes = [group for group in groups if len(group) > 1]
    lone = [
        group[0]
        for group in groups
        if len(group) == 1
        and volumes
        and not any(_is_nearly_parallel(group[0], v) for v in volumes)
    ]
    dropped = set(map(id, lone))
    groups = [group for group in groups if id(group[0]) not in dropped]
    planes = _numbered([plane_name(group[0]) for group in groups]) if groups[1:] else [""]
    stacks = []
    for plane, group in zip(planes, groups, strict=False):
        kept, copies = _without_copies(group)
        ordered = [kept[k] for k in np.argsort(depths_mm(kept), kind="stable")]
        for words, part in _by_contrast(ordered, Contrast._fields):
            stacks.append(Stack(tuple(part), "_".join(filter(None, (plane, *words))), copies))
    return stacks, lone


def _by_geometry(frames: Sequence[Frame]) -> list[list[Frame]]:
    exact: dict[tuple[float, ...], list[Frame]] = defaultdict(list)
    for frame in frames:
        exact[*frame.cosines, *frame.pixel_spacing_mm, *frame.file.shape].append(frame)
    keys = np.array(list(exact))
    members = list(exact.values())
    groups, left = [], np.arange(len(keys))
    while left.size:
        same = np.abs(keys[left] - keys[left[0]]).max(axis=1) <= _SAME_COSINES
        groups.append([frame for k in left[same] for frame in members[k]])
        left = left[~same]
    return groups


def _is_nearly_parallel(frame: Frame, volume: Sequence[Frame]) -> bool:
    """A lone frame that is nearly parallel to a volume is not a localiser."""
    return bool(np.abs(np.subtract(frame.cosines, volume[0].cosines)).max() < 0.01)


def _without_copies(frames: Sequence[Frame]) -> tuple[list[Frame], tuple[tuple[Frame, Frame], ...]]:
    kept: dict[object, Frame] = {}
    copies = []
    for frame in frames:
        instance = frame.file.sop_uid or frame.file.path
        first = kept.setdefault((instance, frame.index, frame.position_mm, frame.contrast), frame)
        if first is not frame:
            copies.append((first, frame))
    return list(kept.values()), tuple(copies)


def _by_contrast(
    frames: list[Frame], fields: Sequence[str]
) -> Iterator[tuple[tuple[str, ...], list[Frame]]]:
    """Split frames only where positions repeat, by the first field that tells those apart."""
    repeats = np.flatnonzero(np.diff(depths_mm(frames)) <= TOLERANCE_MM)
    for tried, field in enumerate(fields, 1):
        values = [getattr(frame.contrast, field) for frame in frames]
        # A part with only one slice is a stray image, not a volume. `place` refuses the repeat.
        if any(values[k] != values[k + 1] for k in repeats) and min(Counter(values).values()) > 1:
            distinct = sorted(set(values), key=lambda found: (found is None, found))
            for name, wanted in zip(_part_names(field, distinct), distinct, strict=True):
                part = list(itertools.compress(frames, (found == wanted for found in values)))
                for words, inner in _by_contrast(part, fields[tried:]):
                    yield (name, *words), inner
            return
    volumes = _by_order(frames, len(frames) - len(repeats))
    for number, volume in enumerate(volumes, 1):
        yield (f"volume_{number}",) if volumes[1:] else (), volume


def _by_order(frames: list[Frame], positions: int) -> list[list[Frame]]:
    """Split whole volumes that differ only in `Frame.order`, if there is just one way to do so."""
    count, rest = divmod(len(frames), positions)
    if count == 1 or rest or positions == 1:
        return [frames]
    if np.ptp(depths_mm(frames).reshape(positions, count), axis=1).max() > TOLERANCE_MM:
        return [frames]
    orders = np.array([frame.order for frame in frames]).reshape(positions, count, -1)
    for values in np.moveaxis(orders, -1, 0):
        ranked = np.sort(values, axis=1)
        in_blocks = (ranked[:, :-1].max(axis=0) < ranked[:, 1:].min(axis=0)).all()
        in_step = np.ptp(np.diff(ranked), axis=0).max() < 1e-3 and np.diff(ranked).min() > 0
        if in_blocks or in_step:
            places = np.argsort(values, axis=1) + count * np.arange(positions)[:, None]
            return [[frames[k] for k in volume] for volume in places.T]
    return [frames]


def _part_names(field: str, values: Sequence[object]) -> list[str]:
    if field == "component":
        return _numbered([plain_word(str(found)) or field for found in values])
    if field != "image_type":
        return [f"{field}_{count}" for count in range(1, len(values) + 1)]
    terms = [[plain_word(term) for term in str(found).split("\\")] for found in values]
    common = set.intersection(*map(set, terms))
    own = [next((term for term in each if term and term not in common), "image") for each in terms]
    names = [
        _dixon_name(str(found), "") or _COMPONENTS.get(term, term)
        for found, term in zip(values, own, strict=True)
    ]
    return _numbered(names)


def _dixon_name(image_type: str, description: str) -> str:
    """Return the Dixon image that ImageType names, or else the first or last word of the title."""
    words = image_type.split("\\")[2:]
    title = plain_word(description).split("_")
    if any(word in description.casefold() for word in ("dixon", "flex", "ideal")):
        words += ["_".join(title[-2:]), title[-1], title[0]]
    return next((name for name in map(channel_name, words) if name in DIXON_CHANNELS), "")


def _numbered(names: Sequence[str]) -> list[str]:
    """Make names distinct by numbering those that repeat."""
    totals, counters = Counter(names), defaultdict[str, Iterator[int]](lambda: itertools.count(1))
    return [f"{name}_{next(counters[name])}" if totals[name] > 1 else name for name in names]
