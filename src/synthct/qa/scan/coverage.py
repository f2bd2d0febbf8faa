"""Find what a scan leaves out: the sides of the body, a piece of it, or whole slices."""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from synthct.core.card import Card
from synthct.core.grid import bounding_box
from synthct.core.scan import Scan
from synthct.core.verdict import Check, Status
from synthct.core.volume import Array
from synthct.imaging.field_of_view import field_of_view
from synthct.imaging.morphology import dilate, erode, fill_holes
from synthct.qa.scan.view import Finding, View, place

# A cut of this length takes 2 mm off a body of 100 mm radius.
_SHORTEST_CUT_MM = 40.0
_SOME_CROPS, _MOSTLY_CROPS = 0.25, 0.6
_CYLINDER_RIM_MM = 3.0
_LONGEST_NOTCH_MM = 50.0


def side_cut(view: View) -> Finding | None:
    """Return the longest stretch in mm that the edge of the data cuts through the body, if any."""
    body, grid = view.slices_body, view.slices.grid
    pixel_mm = float(grid.spacing_mm[1:].mean())
    seen = np.pad(_measured_box(view), 1)
    edges = (dilate(~seen) & seen)[1:-1, 1:-1]
    if view.source.modality == "CBCT":
        edges |= _cylinder_edge(view, round(_CYLINDER_RIM_MM / pixel_mm))
    lengths_mm = np.count_nonzero(body & edges, axis=(1, 2)) * pixel_mm
    index = int(lengths_mm.argmax())
    if lengths_mm[index] < _SHORTEST_CUT_MM:
        return None
    cut = np.insert(np.argwhere(body[index] & edges), 0, index, axis=1)
    return Finding(float(lengths_mm[index]), place(grid, cut))


def _measured_box(view: View) -> Array:
    """Return the rectangle of the slices that is not padding."""
    data = view.slices.array != view.slices.array[0, 0, 0]
    if not data.any():
        return np.ones(data.shape[1:], bool)
    _, rows, columns = bounding_box(data)
    air = ~view.slices_body[:, rows, columns]
    if np.count_nonzero(data[:, rows, columns] & air) < 0.5 * np.count_nonzero(air):
        # The air is blank too, so the rectangle touches the skin. A back may lie flat on the
        # couch, and a side is cut only if it ends abruptly.
        chords = np.count_nonzero(view.slices_body[:, :, columns], axis=(0, 1))
        first, last = (side[0] > 0.75 * side[:5].max() for side in (chords, chords[::-1]))
        rows = slice(None)
        columns = slice(columns.start if first else None, columns.stop if last else None)
    box = np.zeros(data.shape[1:], bool)
    box[rows, columns] = True
    return box


def _cylinder_edge(view: View, rim: int) -> Array:
    """Return a circle just inside a CBCT's field of view, whose very edge may be dark."""
    seen = field_of_view(Scan.of(view.slices), modality="CBCT").array
    beyond = dilate(~np.asarray(seen.any(axis=0)), rim)
    return np.asarray(dilate(beyond) & ~beyond)


def truncation_check(cut: Finding | None, card: Card, *, filled_in: bool) -> Check:
    """Fail a truncated body, unless a planning CT fills it in or the model trained on such."""
    share = card.scope.cut_share
    if cut is None:
        return Check("truncation", "pass", "The body lies within the field of view.")
    message = f"The field of view cuts through the body, over up to {cut.value:.0f} mm of a slice"
    status: Status
    if filled_in:
        status, remark = "pass", "The planning CT fills in the rest."
    elif share < _SOME_CROPS:
        status, remark = "fail", "Scan a wider field, or give --planning-ct to fill in the rest."
    else:
        status = "pass" if share >= _MOSTLY_CROPS and card.modality == "MR" else "review"
        message += f", as in {share:.0%} of the training scans"
        remark = "No beam may enter through the cut."
    return Check("truncation", status, f"{message}. {remark}", cut.where_mm)


def notch_width(view: View) -> Finding:
    """Return the width in mm of the widest gap in the outline that has body above and below it.

    The body mask takes a void that opens through the skin for air, so the sCT has a hole there.
    """
    outline, spacing_mm = fill_holes(view.body & ~view.dark), view.grid.spacing_mm
    slices = round(_LONGEST_NOTCH_MM / spacing_mm[0]) | 1
    padded = np.pad(outline, [(slices - 1,), (0,), (0,)])
    # This closing along the slice axis is many times faster than scipy's filters.
    dilated = sliding_window_view(padded, slices, axis=0).any(axis=-1)
    closed = sliding_window_view(dilated, slices, axis=0).all(axis=-1)
    notches = closed & ~outline & view.dark
    widest = Finding(0.0)
    for index in np.flatnonzero(erode(notches).any(axis=(1, 2))):
        depths_mm = ndimage.distance_transform_edt(np.pad(notches[index], 1), spacing_mm[1:])
        width_mm = float(2 * depths_mm.max() - spacing_mm[1:].mean())
        if width_mm > widest.value:
            row, column = np.unravel_index(depths_mm.argmax(), depths_mm.shape)
            widest = Finding(width_mm, place(view.grid, (index, row - 1, column - 1)))
    return widest


def blank_slices_check(view: View) -> Check:
    """Fail a gap in the body: slices with no signal between slices with much."""
    grid = view.source.body.grid
    axis = int(grid.spacing_mm.round(2).argmax())
    body = np.moveaxis(view.source.body.array, axis, 0)[:, ::4, ::4]
    varies = np.zeros(len(body), bool)
    for channel in view.source.channels.values():
        spans = np.ptp(np.moveaxis(channel.array, axis, 0)[:, ::4, ::4].astype(np.float32), (1, 2))
        if spans.any():
            varies |= spans > 0.1 * np.median(spans[spans > 0])
    areas = np.count_nonzero(body, axis=(1, 2)) * varies
    shown = np.flatnonzero(areas)
    gaps = [
        range(before + 1, after)
        for before, after in itertools.pairwise(shown)
        if after > before + 1 and min(areas[before], areas[after]) > areas.max() / 4
    ]
    if not gaps:
        return Check("blank slices", "pass", "No slice within the body is blank.")
    centre = (np.array(grid.shape) - 1) / 2
    centre[axis] = gaps[0][0]
    message = f"The body is missing from {sum(map(len, gaps))} slice(s) in the middle of the scan."
    return Check("blank slices", "fail", f"{message} Export the series again.", place(grid, centre))
