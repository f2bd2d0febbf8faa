"""Choose among the volumes in a folder, or make the user choose."""

from collections import Counter
from collections.abc import Sequence

from synthct.core.errors import InputError
from synthct.core.scan import Modality
from synthct.io.channels import DIXON_CHANNELS, channel_name
from synthct.io.dicom.files import text
from synthct.io.dicom.stacks import Stack

_MOST_LISTED = 20


def selectors(stacks: Sequence[Stack]) -> list[str]:
    """Return for each stack the simplest value of `--series` that picks it alone."""
    names = [_names(stack) for stack in stacks]
    counts = Counter(name.casefold() for own in names for name in set(own))
    return [
        next((name for name in own if counts[name.casefold()] == 1), f"#{count}")
        for count, own in enumerate(names, 1)
    ]


def choose(
    stacks: Sequence[Stack], *, modality: Modality | None, series: str | None, where: object
) -> list[Stack]:
    """Return one stack, or the channels of one scan.

    Args:
        stacks: Every stack that was found.
        modality: The expected modality. It decides only among series of different modalities.
        series: A series' number, UID or description, a part such as `water`, or both joined by a
            colon. Several are separated by commas.
        where: The name, for messages, of the place that was searched.
    """
    chosen = _named(stacks, series, where) if series else _of_modality(stacks, modality)
    if len(chosen) > 1 and not are_channels(chosen):
        raise InputError(
            f"{where} holds {len(chosen)} images that could be meant. Choose one with --series, "
            f"or pass its own folder:\n{_listing(stacks, chosen)}"
        )
    return chosen


def are_channels(stacks: Sequence[Stack]) -> bool:
    """Say whether stacks are the parts of one series, or the Dixon images of one scan."""
    names = {stack.channel for stack in stacks}
    one_series = len({stack.series_uid for stack in stacks}) == 1
    return (
        len(names - {""}) == len(stacks)
        and (one_series or names <= set(DIXON_CHANNELS))
        and len(set(map(scan_key, stacks))) == 1
    )


def scan_key(stack: Stack) -> tuple[object, ...]:
    """Return what the channels of one scan have in common: patient, study, frame and plane."""
    first = stack.frames[0]
    owner = (text(stack.header, "PatientID"), text(stack.header, "StudyInstanceUID"))
    plane = [round(value, 2) for value in (*first.cosines, *first.pixel_spacing_mm)]
    return (*owner, stack.frame_uid, stack.acquisition.modality, *first.file.shape, *plane)


def _names(stack: Stack) -> list[str]:
    """Return the values of `--series` that select a stack, simplest first."""
    own = [text(stack.header, "SeriesNumber"), stack.series_uid]
    own = [name for name in own if name]
    parts = [f"{name}:{stack.part}" for name in own if stack.part]
    return [*own[:1], *parts[:1], *own[1:], *parts[1:]]


def _named(stacks: Sequence[Stack], series: str, where: object) -> list[Stack]:
    def matching(wanted: str) -> list[Stack]:
        wanted = wanted.strip().casefold()
        return [
            stack
            for count, stack in enumerate(stacks, 1)
            if wanted in map(str.casefold, (*_names(stack), stack.description, f"#{count}"))
            or (stack.channel and channel_name(wanted) == stack.channel)
        ]

    found = [matching(series)] if matching(series) else list(map(matching, series.split(",")))
    if not all(found):
        raise InputError(
            f"{where} holds no series '{series}'. Choose from:\n{_listing(stacks, stacks)}"
        )
    return list(dict.fromkeys(stack for group in found for stack in group))


def _of_modality(stacks: Sequence[Stack], modality: Modality | None) -> list[Stack]:
    """Prefer the expected modality, then the other of CT and CBCT, and then any stack."""
    for allowed in ([modality], ["CT", "CBCT"] if modality in ("CT", "CBCT") else []):
        if fitting := [stack for stack in stacks if stack.acquisition.modality in allowed]:
            return fitting
    return list(stacks)


def _listing(stacks: Sequence[Stack], shown: Sequence[Stack]) -> str:
    wanted = set(shown)
    patients = {stack: text(stack.header, "PatientID") for stack in stacks}
    mixed = len(set(patients.values())) > 1
    lines = [
        f"  --series {selector}   {stack.name}, {len(stack.frames)} slices"
        + (f", of patient '{patients[stack]}'" if mixed else "")
        for selector, stack in zip(selectors(stacks), stacks, strict=True)
        if stack in wanted
    ]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = ["  and more; `synthct inspect` lists them all"]
    return "\n".join(lines)
