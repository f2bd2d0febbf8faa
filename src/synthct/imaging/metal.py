"""Find metal in an image in HU, and the region that its artefacts affect."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from synthct.core.grid import Box, bounding_box
from synthct.core.hounsfield import METAL_ABOVE_HU
from synthct.core.verdict import Check
from synthct.core.volume import Array, Volume
from synthct.imaging.morphology import axial, on_axes_of

_SMALLEST_IMPLANT_CM3 = 1.0  # A screw. Markers and clips are far smaller, even with their bloom.
_TALLEST_DENTAL_WORK_MM = 40.0
_WIDEST_HEAD_MM = 220.0
_MOUTH_DEPTH = 0.5  # The teeth lie within this share of the head, from its front.
_MAX_NAMED = 4
_MIN_SHADOW_MM = 5.0
_SHADOW_PER_RADIUS = {"CBCT": 1.5, "MR": 2.5}
_BAND_LENGTH_PER_RADIUS = 40.0


@dataclass(frozen=True)
class Piece:
    """Connected voxels of metal.

    Attributes:
        is_implant: False for markers, clips and dental work, which most patients have.
    """

    volume_cm3: float
    peak_hu: float
    centre_mm: tuple[float, float, float]
    is_implant: bool


@dataclass(frozen=True, eq=False)
class Metal:
    """The metal in one image: a mask on its grid, and the pieces, largest first."""

    mask: Volume
    pieces: tuple[Piece, ...]

    @property
    def implants(self) -> list[Piece]:
        return [piece for piece in self.pieces if piece.is_implant]

    def check(self, *, image: str, remedy: str) -> Check:
        """Name the metal, and ask for review if any of it is an implant.

        Args:
            image: The image's name in the message, such as `The sCT`.
            remedy: What was done about an implant, and what the user should do.
        """
        if not self.pieces:
            return Check("metal", "pass", f"{image} shows no metal.")
        implants = self.implants
        if not implants:
            total_cm3 = sum(piece.volume_cm3 for piece in self.pieces)
            message = (
                f"{image} shows {len(self.pieces)} piece(s) of metal, {total_cm3:.2g} cm3 in all, "
                "of the size and place of markers, clips or dental work."
            )
            return Check("metal", "pass", message, self.pieces[0].centre_mm)
        sizes = ", ".join(f"{piece.volume_cm3:.1f}" for piece in implants[:_MAX_NAMED])
        message = (
            f"{image} shows {len(implants)} metal implant(s) of {sizes} cm3, at up to "
            f"{max(piece.peak_hu for piece in implants):.0f} HU. {remedy}"
        )
        return Check("metal", "review", message, implants[0].centre_mm)


def find_metal(hu: Volume, *, body: Volume) -> Metal:
    """Return the voxels inside `body` that are denser than any bone."""
    mask = hu.with_array((hu.array > METAL_ABOVE_HU) & body.array)
    if not mask.array.any():
        return Metal(mask, ())
    upright, values, inside = axial(mask), axial(hu).array, axial(body).array
    around = bounding_box(upright.array)
    labels, _ = ndimage.label(upright.array[around], np.ones((3, 3, 3)))
    grid, pieces = upright.grid, []
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        own = labels[box] == label
        first = [outer.start + part.start for outer, part in zip(around, box, strict=True)]
        centre = np.argwhere(own).mean(axis=0) + first
        volume_cm3 = int(own.sum()) * grid.voxel_volume_mm3 / 1000
        is_implant = volume_cm3 >= _SMALLEST_IMPLANT_CM3 and not _is_dental(
            box, centre, inside, grid.spacing_mm
        )
        x, y, z = grid.points_mm(centre).round(1).tolist()
        peak_hu = float(values[around][box][own].max())
        pieces.append(Piece(volume_cm3, peak_hu, (x, y, z), is_implant))
    return Metal(mask, tuple(sorted(pieces, key=lambda piece: -piece.volume_cm3)))


def _is_dental(box: Box, centre: Array, body: Array, spacing_mm: Array) -> bool:
    """Crowns and bridges may be as large as a screw, but lie flat in the front of a head."""
    height_mm = (box[0].stop - box[0].start) * spacing_mm[0]
    level, row, column = centre.round().astype(int)
    # The section that holds the piece, without the shoulders or arms beside it.
    sections, _ = ndimage.label(body[level])
    if not sections[row, column]:
        return False
    rows, columns = ndimage.find_objects(sections)[sections[row, column] - 1]
    is_whole = columns.start > 0 and columns.stop < body.shape[2]
    width_mm = (columns.stop - columns.start) * spacing_mm[2]
    depth = (row - rows.start) / (rows.stop - rows.start)
    is_head = is_whole and width_mm <= _WIDEST_HEAD_MM
    return bool(is_head and height_mm <= _TALLEST_DENTAL_WORK_MM and depth <= _MOUTH_DEPTH)


def shadow(metal: Volume, *, modality: Literal["MR", "CBCT"]) -> Volume:
    """Return the region in which metal artefacts hide the anatomy. It grows with the metal.

    A CBCT has streaks around each piece and dark bands between them, in the pieces' own slices. An
    MR has a void all around each.
    """
    upright = axial(metal)
    result, spacing_mm = np.zeros(upright.grid.shape, bool), upright.grid.spacing_mm
    for level in np.flatnonzero(upright.array.any(axis=(1, 2))):
        labels, count = ndimage.label(upright.array[level], np.ones((3, 3)))
        radii_mm = np.sqrt(np.bincount(labels.ravel())[1:] * spacing_mm[1:].prod() / np.pi)
        reach_mm = _MIN_SHADOW_MM + _SHADOW_PER_RADIUS[modality] * radii_mm.max()
        cores = labels > 0
        if modality == "CBCT" and count > 1:
            cores |= _bands(labels, radii_mm, spacing_mm[1:])
        margin = np.ceil(reach_mm / spacing_mm).astype(int)
        _, rows, columns = bounding_box(cores[None], margin=margin.tolist())
        away_mm = ndimage.distance_transform_edt(~cores[rows, columns], spacing_mm[1:])
        slices = margin[0] if modality == "MR" else math.ceil(_MIN_SHADOW_MM / spacing_mm[0])
        result[max(level - slices, 0) : level + slices + 1, rows, columns] |= away_mm <= reach_mm
    return on_axes_of(upright.with_array(result), metal.grid)


def _bands(labels: Array, radii_mm: Array, pixel_mm: Array) -> Array:
    """Return the dark bands between pieces of metal in a slice that are large for their gap."""
    from PIL import Image, ImageDraw

    centres = np.array(ndimage.center_of_mass(labels > 0, labels, range(1, len(radii_mm) + 1)))
    picture = Image.new("1", labels.shape[::-1])
    for pair in map(list, itertools.combinations(range(len(centres)), 2)):
        length_mm = np.linalg.norm(np.diff(centres[pair], axis=0) * pixel_mm)
        if length_mm < _BAND_LENGTH_PER_RADIUS * (radius_mm := radii_mm[pair].min()):
            width = math.ceil(2 * radius_mm / pixel_mm.mean())
            ImageDraw.Draw(picture).line(centres[pair][:, ::-1].ravel().tolist(), 1, width)
    return np.asarray(picture)
