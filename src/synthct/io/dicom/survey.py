"""Read the headers under a folder, and classify the files."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydicom import uid
from pydicom.dataset import Dataset

from synthct.core.errors import InputError
from synthct.core.progress import Progress, silent
from synthct.io.dicom.files import (
    NotDicomError,
    open_dicom,
    refusing_damage,
    series_uid_despite_damage,
    text,
)
from synthct.io.dicom.frames import Frame, read_frames
from synthct.io.dicom.stacks import Stack, sort_series
from synthct.io.folders import some_names
from synthct.io.formats.image_file import image_suffix

IMAGE_CLASSES = {
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
    uid.MRImageStorage,
    uid.EnhancedMRImageStorage,
    uid.LegacyConvertedEnhancedMRImageStorage,
}
RT_CLASSES: dict[str, str] = {
    uid.RTStructureSetStorage: "structures",
    uid.RTPlanStorage: "plan",
    uid.RTIonPlanStorage: "plan",
    "1.2.246.352.70.1.70": "plan",  # Varian's private class, for Halcyon and Ethos.
    "2.16.840.1.114493.1.2.1.4.1.1.481.5": "plan",  # ViewRay's, for MRIdian A3i.
    uid.RTDoseStorage: "dose",
    uid.SpatialRegistrationStorage: "registration",
    uid.DeformableSpatialRegistrationStorage: "deformable registration",
}
_SERIES_KEY = ("PatientID", "SeriesInstanceUID", "Modality", "FrameOfReferenceUID")
_SCATTERED = "one for each slice"
_FILES_PER_REPORT = 500


@dataclass(frozen=True)
class Skipped:
    """A file that is part of no volume, and why."""

    path: Path
    reason: str


@dataclass
class Survey:
    """What a set of files holds. No pixels have been read."""

    stacks: list[Stack] = field(default_factory=list)
    rt_files: dict[Path, str] = field(default_factory=dict)  # Each one's kind, from RT_CLASSES.
    image_files: list[Path] = field(default_factory=list)  # NIfTI, MHA and NRRD files.
    skipped: list[Skipped] = field(default_factory=list)
    damaged: list[Skipped] = field(default_factory=list)  # DICOM files that cannot be read.

    @property
    def notes(self) -> list[str]:
        """A line for each kind of file that was left out."""
        return skipped_notes([*self.skipped, *(Skipped(d.path, "damaged") for d in self.damaged)])

    def why_no_image(self, where: Path) -> str:
        """Explain what was found instead of an image."""
        if self.damaged:
            return self.damaged[0].reason
        others = [Skipped(path, f"an RT object ({kind})") for path, kind in self.rt_files.items()]
        lines = [f"{where} holds no CT or MR image.", *skipped_notes([*others, *self.skipped])]
        return " ".join([*lines, "Pass a DICOM folder, or a NIfTI, MHA or NRRD file."])


def skipped_notes(skipped: Sequence[Skipped]) -> list[str]:
    """Return a line for each reason, naming a few of its files."""
    by_reason = defaultdict(list)
    for item in skipped:
        by_reason[item.reason].append(item.path)
    return [f"Skipped {some_names(paths)}: {reason}." for reason, paths in by_reason.items()]


def survey(paths: Sequence[Path], *, progress: Progress = silent) -> Survey:
    """Classify files by their content, reading each header once."""
    found = Survey()
    series: dict[tuple[str, ...], list[Frame]] = defaultdict(list)
    # Damage is listed by series UID or, if that is unreadable, by folder.
    damage: dict[str | Path, list[str]] = defaultdict(list)
    for count, path in enumerate(paths):
        if count and count % _FILES_PER_REPORT == 0:
            progress("Reading headers", count / len(paths), "")
        try:
            dataset = open_dicom(path, pixels=False)
            if frames := _sort_file(dataset, path, found):
                series[tuple(text(dataset, keyword) for keyword in _SERIES_KEY)] += frames
        except NotDicomError:
            if image_suffix(path):
                found.image_files.append(path)
            else:
                found.skipped.append(Skipped(path, "not DICOM"))
        except InputError as error:
            found.damaged.append(Skipped(path, str(error)))
            damage[series_uid_despite_damage(path) or path.parent].append(str(error))
    for (_, series_uid, _, frame_uid), frames in _with_scattered_slices_joined(series).items():
        stacks, lone = sort_series(frames)
        found.skipped += [Skipped(f.file.path, "a lone slice of another orientation") for f in lone]
        for stack in stacks:
            places = [series_uid, *dict.fromkeys(path.parent for path in stack.paths)]
            nearby = tuple(damage[place][0] for place in places if place in damage)
            is_common = frame_uid != _SCATTERED
            found.stacks.append(replace(stack, damage=nearby, has_common_frame_uid=is_common))
    if len(paths) > _FILES_PER_REPORT:
        progress("Reading headers", 1.0, "")
    return found


def _with_scattered_slices_joined(
    series: dict[tuple[str, ...], list[Frame]],
) -> dict[tuple[str, ...], list[Frame]]:
    """Join a series in which each slice has a frame of reference of its own."""
    parts = Counter(key[:-1] for key in series)
    with_volumes = {key[:-1] for key, frames in series.items() if len(frames) > 1}
    joined: dict[tuple[str, ...], list[Frame]] = defaultdict(list)
    for key, frames in series.items():
        is_scattered = parts[key[:-1]] > 2 and key[:-1] not in with_volumes
        joined[(*key[:-1], _SCATTERED) if is_scattered else key] += frames
    return joined


def _sort_file(dataset: Dataset, path: Path, found: Survey) -> list[Frame]:
    """Return the frames of a CT or MR file, and list any other file in `found`."""
    sop_class = text(dataset, "SOPClassUID")
    if sop_class in RT_CLASSES:
        found.rt_files[path] = RT_CLASSES[sop_class]
    elif reason := _reason_to_skip(dataset, sop_class):
        found.skipped.append(Skipped(path, reason))
    else:
        with refusing_damage(path):
            return read_frames(dataset, path)
    return []


def _reason_to_skip(dataset: Dataset, sop_class: str) -> str:
    if sop_class not in IMAGE_CLASSES:
        return f"not a CT or MR image: {uid.UID(sop_class).name or 'DICOMDIR'}"
    image_type = text(dataset, "ImageType").split("\\")
    if "LOCALIZER" in image_type:
        return "a localiser"
    if "MOSAIC" in image_type:
        return "a Siemens mosaic"
    colours = text(dataset, "PhotometricInterpretation")
    return "" if colours in ("MONOCHROME2", "") else f"a {colours} picture"
