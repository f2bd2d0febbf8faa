"""Read an RTSTRUCT (DICOM PS3.3, C.8.8.5 to C.8.8.8)."""

import itertools
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydicom.dataset import Dataset

from synthct.core.errors import InputError
from synthct.core.grid import Floats
from synthct.core.structures import Contours, DensityOverride, Structure, StructureSet
from synthct.io.dicom.files import items, number, numbers, refusing_damage, required_numbers, text
from synthct.io.dicom.identity import read_identity
from synthct.io.rt.objects import open_rt_object
from synthct.sampling.rasterise import THICKEST_SLICE_MM, fill_loops, group_by_plane, plane_axes

DENSITY_QUANTITIES: dict[str, Literal["mass", "electron", "stopping"]] = {
    "REL_MASS_DENSITY": "mass",
    "REL_ELEC_DENSITY": "electron",
    "REL_STOP_RATIO": "stopping",
}
_SEQUENCES = ("StructureSetROISequence", "ROIContourSequence", "RTROIObservationsSequence")
_MOST_OFF_PLANE_MM = 0.5
_WIDEST_MM = 10_000
_OVERLAP_PIXELS = 32


def read_rtstruct(path: Path) -> StructureSet:
    """Read every structure that encloses a volume, and note the others."""
    dataset = open_rt_object(path, "structures")
    if not all(items(dataset, keyword) for keyword in _SEQUENCES):
        raise InputError(f"{path} has no structures, or is cut short. Export it again.")
    rois = _by_number(items(dataset, "StructureSetROISequence"), "ROINumber")
    drawings, observations = (
        _by_number(items(dataset, keyword), "ReferencedROINumber") for keyword in _SEQUENCES[1:]
    )
    structures: dict[str, Structure] = {}
    notes: list[str] = []
    with refusing_damage(path):
        for key, (roi, *others) in rois.items():
            if key is None or others:
                raise ValueError("its structures do not each have a ROINumber of their own")
            name = text(roi, "ROIName") or f"ROI {key:g}"
            if name in structures:
                name = f"{name} (ROI {key:g})"
            drawing, observation = drawings.get(key, []), observations.get(key, [Dataset()])[0]
            loops, remarks = _loops([c for d in drawing for c in items(d, "ContourSequence")])
            if not loops:
                notes.append(f"Skipped the structure '{name}': {remarks or 'no contours'}.")
                continue
            if remarks:
                notes.append(f"The structure '{name}': {remarks}.")
            frame_uid = text(roi, "ReferencedFrameOfReferenceUID") or _frame_of_set(dataset, path)
            structures[name] = Structure(
                name,
                Contours(tuple(loops), frame_uid),
                kind=text(observation, "RTROIInterpretedType"),
                density_override=_density_override(observation),
                colour=_colour(drawing[0]),
                number=int(key),
            )
    for keyword in _SEQUENCES:
        dataset.pop(keyword, None)
    listed = _with_slice_steps(list(structures.values()))
    return StructureSet(listed, read_identity(dataset), str(path), tuple(notes))


def _by_number(entries: list[Dataset], keyword: str) -> dict[float | None, list[Dataset]]:
    found: dict[float | None, list[Dataset]] = {}
    for entry in entries:
        found.setdefault(number(entry, keyword), []).append(entry)
    return found


def _frame_of_set(dataset: Dataset, path: Path) -> str:
    frames = items(dataset, "ReferencedFrameOfReferenceSequence")
    if len(frames) != 1 or not text(frames[0], "FrameOfReferenceUID"):
        raise InputError(f"{path} does not say which image it belongs to. Export it again.")
    return text(frames[0], "FrameOfReferenceUID")


def _loops(contours: list[Dataset]) -> tuple[list[Floats], str]:
    """Return the closed loops, and words for whatever was left out or is doubtful."""
    loops, seen, exclusive = [], set(), False
    left_out: Counter[str] = Counter()
    for contour in contours:
        kind, data = text(contour, "ContourGeometricType"), numbers(contour, "ContourData")
        if len(data) % 3 or (not data and text(contour, "ContourData")):
            raise ValueError("a contour's points are not whole triples of numbers")
        loop = np.reshape(data, (-1, 3))
        exclusive |= kind == "CLOSEDPLANAR_XOR"
        if kind not in ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR"):
            left_out["points" if kind == "POINT" else "open contours"] += 1
        elif len(loop) < 3 or np.linalg.matrix_rank(loop - loop[0], tol=1e-4) < 2:
            left_out["loops without an area"] += 1
        elif kind == "CLOSED_PLANAR" and data in seen:  # The even-odd rule would erase both.
            left_out["repeated loops"] += 1
        else:
            seen.add(data)
            loops.append(loop)
    remarks = [f"{what} ({count}) are not used" for what, count in left_out.items()]
    if loops:
        if np.ptp(np.concatenate(loops), axis=0).max() > _WIDEST_MM:
            raise ValueError(f"a structure is over {_WIDEST_MM / 1000:g} m across")
        axes = plane_axes(loops)
        if max(np.ptp(loop @ axes[:, 0]) for loop in loops) > _MOST_OFF_PLANE_MM:
            return [], "its contours are not on parallel planes"
        if not exclusive and _any_overlap(loops, axes):
            remarks.append("loops on one plane overlap, and their common part counts as outside")
    return loops, "; ".join(remarks)


def _any_overlap(loops: list[Floats], axes: Floats) -> bool:
    """Say whether two loops of a plane cross or coincide, rather than one holding the other."""
    for group in group_by_plane(loops, axes[:, 0])[1]:
        flat = [loops[index] @ axes[:, 1:] for index in group]
        boxes = [(loop.min(axis=0), loop.max(axis=0), loop) for loop in flat]
        boxes.sort(key=lambda box: float(np.prod(box[1] - box[0])))
        for (low, high, small), (start, end, large) in itertools.combinations(boxes, 2):
            if low[0] >= end[0] or low[1] >= end[1] or start[0] >= high[0] or start[1] >= high[1]:
                continue
            scale = _OVERLAP_PIXELS / (high - low)
            a, b = (
                fill_loops([(loop - low) * scale - 0.5], (_OVERLAP_PIXELS,) * 2)
                for loop in (small, large)
            )
            same = np.allclose([low, high], [start, end]) and np.array_equal(a, b)
            if same or 0.05 * a.sum() < (a & b).sum() < 0.95 * a.sum():
                return True
    return False


def _colour(drawing: Dataset) -> tuple[int, ...] | None:
    levels = tuple(map(int, numbers(drawing, "ROIDisplayColor")))
    return levels if len(levels) == 3 and min(levels) >= 0 and max(levels) <= 255 else None


def _density_override(observation: Dataset) -> DensityOverride | None:
    stated = {
        text(entry, "ROIPhysicalProperty"): entry
        for entry in items(observation, "ROIPhysicalPropertiesSequence")
    }
    for keyword, quantity in DENSITY_QUANTITIES.items():
        if keyword in stated and text(stated[keyword], "ROIPhysicalPropertyValue"):
            (density,) = required_numbers(stated[keyword], "ROIPhysicalPropertyValue", 1)
            return DensityOverride(quantity, density)
    return None


def _with_slice_steps(structures: list[Structure]) -> tuple[Structure, ...]:
    """Give each structure its own usual step between planes or, if it has few, the set's."""
    regions = [s.region for s in structures if isinstance(s.region, Contours)]
    steps = []
    for region in regions:
        gaps = np.diff(group_by_plane(region.loops_mm, plane_axes(region.loops_mm)[:, 0])[0])
        steps.append(gaps[gaps <= THICKEST_SLICE_MM])
    pooled = np.concatenate([[], *steps])

    def usual(own: Floats) -> float | None:
        gaps = own if len(own) > 2 else pooled
        return float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else None

    return tuple(
        replace(structure, region=replace(region, slice_step_mm=usual(own)))
        for structure, region, own in zip(structures, regions, steps, strict=True)
    )
