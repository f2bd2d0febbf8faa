"""Connected components, held as runs along rows. This is many times faster than a label image."""

import numpy as np

from synthct.core.compiled import compiled
from synthct.core.volume import Array

_UNBOUNDED_GAP = 254  # Gaps are measured in bytes.


class Regions:
    """The face-connected components of a mask, in 3D or within each slice.

    Measurements are arrays with one value for each component.
    """

    def __init__(self, mask: Array, *, per_slice: bool = False) -> None:
        self._shape = mask.shape
        self._runs, first_run = _runs(_lines(mask))
        self._labels, self._count = _labelled(self._runs, first_run, mask.shape[1], per_slice)

    def sizes(self) -> Array:
        """Return the numbers of voxels."""
        return self._totals(self._runs[:, 2] - self._runs[:, 1])

    def count(self, mask: Array) -> Array:
        """Return the numbers of voxels that lie in `mask`."""
        return self._totals(_counts(self._runs, _lines(mask)))

    def extents(self) -> Array:
        """Return the bounding boxes' numbers of slices, rows and columns, of the shape (n, 3)."""
        line, start, stop = self._runs.T
        slices, rows = np.divmod(line, self._shape[1])
        extents = np.empty((self._count, 3), int)
        for axis, (low, high) in enumerate(((slices, slices + 1), (rows, rows + 1), (start, stop))):
            first, last = np.full(self._count, self._shape[axis]), np.zeros(self._count, int)
            np.minimum.at(first, self._labels, low)
            np.maximum.at(last, self._labels, high)
            extents[:, axis] = last - first
        return extents

    def mask(self, chosen: Array) -> Array:
        """Return the voxels of the components for which `chosen` is true."""
        result = np.zeros(self._shape, bool)
        _paint(self._runs[chosen[self._labels]], _lines(result))
        return result

    def touching(self, mask: Array) -> Array:
        """Return the voxels of the components that overlap `mask`."""
        return self.mask(self.count(mask) > 0)

    def _totals(self, by_run: Array) -> Array:
        return np.bincount(self._labels, by_run, minlength=self._count)


def between(mask: Array, *, axis: int, most: int | None = None) -> Array:
    """Return `mask` with its gaps along `axis` filled, or only those of at most `most` voxels."""
    result = np.array(mask, order="C")
    if axis == 2:
        lines = _lines(result)
        _bridge_runs(_runs(lines)[0], lines, mask.shape[2] if most is None else most)
    else:
        planes = (result.reshape(1, len(result), -1) if axis == 0 else result).view(np.uint8)
        _bridge_rows(planes, *((1, 0) if most is None else (min(most, _UNBOUNDED_GAP - 1), 1)))
    return result


def convex_hulls(mask: Array) -> Array:
    """Return the convex hull of `mask` in each slice."""
    result = np.zeros(mask.shape, bool)
    _paint_hulls(*_runs(_lines(mask)), result.view(np.uint8))
    return result


def longest_runs(mask: Array, *, axis: int) -> Array:
    """Return the longest unbroken stretch of each row (`axis` 2) or column (1) of each slice."""
    if axis == 1:
        return _longest_in_columns(np.ascontiguousarray(mask).view(np.uint8))
    line, start, stop = _runs(_lines(mask))[0].T
    longest = np.zeros(mask.shape[:2], int)
    np.maximum.at(longest.ravel(), line, stop - start)
    return longest


def _lines(mask: Array) -> Array:
    return np.ascontiguousarray(mask).reshape(-1, mask.shape[2]).view(np.uint8)


def _runs(lines: Array) -> tuple[Array, Array]:
    """Return the runs of true voxels as (line, start, stop), and each line's first run index."""
    flat = lines.ravel()
    return _split_runs(flat, flat[: len(flat) // 8 * 8].view(np.uint64), lines.shape[1])


@compiled()
def _split_runs(flat: Array, words: Array, width: int) -> tuple[Array, Array]:
    """Find where the voxels change, skipping eight equal ones at a time, and cut at line ends."""
    lines = len(flat) // width
    same = (np.uint64(0), np.uint64(0x0101010101010101))
    runs, first_run = np.empty((2 * lines, 3), np.int64), np.empty(lines + 1, np.int64)
    count = 0
    for line in range(lines):
        first_run[line] = count
        if count + width > len(runs):
            runs = _doubled(runs, width)
        at, end = line * width, (line + 1) * width
        while at < end:
            value, start = flat[at], at
            while at < end and flat[at] == value:
                at += 1
                if at & 7 == 0:
                    word = same[1] if value else same[0]
                    while at + 8 <= end and words[np.uint64(at >> 3)] == word:
                        at += 8
            if value:
                runs[count, 0] = line
                runs[count, 1], runs[count, 2] = start - line * width, at - line * width
                count += 1
    first_run[lines] = count
    return runs[:count], first_run


@compiled()
def _doubled(runs: Array, spare: int) -> Array:
    longer = np.empty((2 * len(runs) + spare, 3), np.int64)
    for run in range(len(runs)):
        for column in range(3):
            longer[run, column] = runs[run, column]
    return longer


@compiled()
def _labelled(runs: Array, first_run: Array, rows: int, per_slice: bool) -> tuple[Array, int]:
    """Join overlapping runs of neighbouring lines by union-find. A parent precedes its child."""
    parent = np.empty(len(runs), np.int64)
    for run in range(len(runs)):
        parent[run] = run
    for line in range(len(first_run) - 1):
        for other in (line - 1 if line % rows else -1, -1 if per_slice else line - rows):
            if other < 0:
                continue
            here, there = first_run[line], first_run[other]
            while here < first_run[line + 1] and there < first_run[other + 1]:
                if runs[here, 1] < runs[there, 2] and runs[there, 1] < runs[here, 2]:
                    a, b = here, there
                    while parent[a] != parent[b]:
                        if parent[a] < parent[b]:
                            a, b = b, a
                        above = parent[a]
                        parent[a] = parent[b]
                        a = above
                if runs[here, 2] < runs[there, 2]:
                    here += 1
                else:
                    there += 1
    count = 0
    for run in range(len(runs)):
        if parent[run] == run:
            parent[run] = count
            count += 1
        else:
            parent[run] = parent[parent[run]]
    return parent, count


@compiled()
def _counts(runs: Array, lines: Array) -> Array:
    counts = np.empty(len(runs), np.int64)
    for run in range(len(runs)):
        part, total = lines[runs[run, 0], runs[run, 1] : runs[run, 2]], 0
        for at in range(len(part)):
            total += part[at]
        counts[run] = total
    return counts


@compiled()
def _paint(runs: Array, lines: Array) -> None:
    for run in range(len(runs)):
        lines[runs[run, 0], runs[run, 1] : runs[run, 2]] = 1


@compiled()
def _bridge_runs(runs: Array, lines: Array, most: int) -> None:
    for run in range(1, len(runs)):
        if runs[run, 0] == runs[run - 1, 0] and runs[run, 1] - runs[run - 1, 2] <= most:
            lines[runs[run, 0], runs[run - 1, 2] : runs[run, 1]] = 1


@compiled()
def _bridge_rows(planes: Array, most: int, step: int) -> None:
    """Fill gaps along the middle axis: measure them going down, and fill them coming back."""
    rows, width = planes.shape[1:]
    carried = np.empty(width, np.uint8)
    byte, limit, growth = np.uint8, np.uint8(most), np.uint8(step)
    for index in range(len(planes)):
        carried[:] = _UNBOUNDED_GAP
        for row in range(rows):
            line = planes[index, row]
            for at in range(width):
                longer = min(byte(carried[at] + growth), byte(_UNBOUNDED_GAP))
                gap = byte(0) if line[at] else max(longer, byte(1))
                carried[at] = line[at] = gap
        carried[:] = 0
        for row in range(rows - 1, -1, -1):
            line = planes[index, row]
            for at in range(width):
                filled = byte(line[at] == 0) | (carried[at] & byte(line[at] <= limit))
                carried[at] = line[at] = filled


@compiled()
def _paint_hulls(runs: Array, first_run: Array, planes: Array) -> None:
    """Each side of a hull is the envelope of the rows' ends on that side (Andrew's chain)."""
    rows = planes.shape[1]
    corner_rows, corner_ends = np.empty(rows, np.int64), np.empty(rows, np.int64)
    reach = np.empty((2, rows), np.int64)
    for index in range(len(planes)):
        reach[:] = 0
        for side in range(2):
            count = 0
            for row in range(rows):
                first, stop = first_run[index * rows + row], first_run[index * rows + row + 1]
                if first == stop:
                    continue
                end = runs[stop - 1, 2] if side else -runs[first, 1]
                while count > 1:
                    top, left = corner_rows[count - 2], corner_ends[count - 2]
                    down, out = corner_rows[count - 1] - top, corner_ends[count - 1] - left
                    if out * (row - top) > (end - left) * down:
                        break
                    count -= 1
                corner_rows[count], corner_ends[count] = row, end
                reach[side, row] = end
                count += 1
            for at in range(count - 1):
                top, left = corner_rows[at], corner_ends[at]
                down, out = corner_rows[at + 1] - top, corner_ends[at + 1] - left
                for step in range(down):
                    reach[side, top + step] = left + out * step // down
        for row in range(rows):
            planes[index, row, -reach[0, row] : reach[1, row]] = 1


@compiled()
def _longest_in_columns(planes: Array) -> Array:
    longest = np.zeros((len(planes), planes.shape[2]), np.int16)
    current = np.empty(planes.shape[2], np.int16)
    for index in range(len(planes)):
        current[:] = 0
        best = longest[index]
        for row in range(planes.shape[1]):
            line = planes[index, row]
            for at in range(len(line)):
                length = np.int16((current[at] + 1) * line[at])
                current[at], best[at] = length, max(best[at], length)
    return longest
