"""Decide whether two objects can be overlaid, from their frames of reference."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from synthct.core.errors import InputError
from synthct.core.grid import Floats, Grid
from synthct.core.scan import Scan


@dataclass(frozen=True, eq=False)
class FrameLinks:
    """The content of a rigid DICOM REG."""

    # For each frame of reference UID, the 4 x 4 matrix from that frame to the REG's own frame.
    matrices: Mapping[str, Floats]
    # The same by SOP instance UID, where the REG names images but not their frame.
    of_images: Mapping[str, Floats] = field(default_factory=dict)

    def among(self, *scans: Scan) -> "FrameLinks":
        """Add the frames of the scans whose images it names, or that were made from those."""
        matrices = dict(self.matrices)
        known = [(s.grid.frame_uid, s.identity) for s in scans if s.identity and s.grid.frame_uid]
        for frame_uid, images in (
            *((frame_uid, identity.image_uids) for frame_uid, identity in known),
            *((frame_uid, identity.source_image_uids) for frame_uid, identity in known),
        ):
            for image in images & self.of_images.keys():
                matrices.setdefault(frame_uid, self.of_images[image])
        return FrameLinks(matrices, self.of_images)


def frame_change(
    source_uid: str | None,
    target_uid: str | None,
    *,
    names: tuple[object, object],
    links: FrameLinks | None = None,
) -> Floats:
    """Return the 4 x 4 matrix that takes points of the source frame into the target frame.

    If either UID is unknown, the coordinates are taken as given. Frames that differ are refused
    unless `links` joins them.
    """
    if not source_uid or not target_uid or source_uid == target_uid:
        return np.eye(4)
    if links and source_uid in links.matrices and target_uid in links.matrices:
        return np.asarray(np.linalg.inv(links.matrices[target_uid]) @ links.matrices[source_uid])
    remedy = "The registration given does not link them" if links else "Register them first"
    raise InputError(
        f"{names[0]} and {names[1]} are in different frames of reference ({source_uid} and "
        f"{target_uid}), so their coordinates cannot be compared. {remedy}; check that they "
        "belong together."
    )


def place_in_frame(
    source: Grid, target: Grid, *, names: tuple[object, object], links: FrameLinks | None = None
) -> Grid:
    """Return `source` in the coordinates of `target`, if they share a frame and overlap."""
    matrix = frame_change(source.frame_uid, target.frame_uid, names=names, links=links)
    placed = source.moved(matrix, frame_uid=target.frame_uid)
    if not placed.overlaps(target):
        raise InputError(
            f"{names[0]} ({placed}) and {names[1]} ({target}) do not overlap. "
            "Check that they belong together, and register them first."
        )
    return placed
