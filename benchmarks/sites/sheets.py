"""Contact sheets: a row for each case, with each of its images in three planes."""

from dataclasses import dataclass

import numpy as np
from common import WORK
from PIL import Image, ImageDraw

from synthct import Volume
from synthct.imaging.morphology import axial, erode
from synthct.sampling.resample import resample

FOLDER = WORK / "anatomy"
WIDE_HU, SOFT_HU = (-1000, 1000), (-300, 300)
_ROWS_PER_SHEET = 8
_CAPTION_PIXELS = 14


@dataclass(frozen=True)
class Panel:
    """An image, its grey window (None: its own range), and a mask to outline in red."""

    image: Volume
    window: tuple[float, float] | None = WIDE_HU
    outline: Volume | None = None


class Sheets:
    """Collects rows, and writes them as `NAME-1.png`, `NAME-2.png` and so on."""

    def __init__(self, name, *, pixels=210):
        self.name, self.pixels, self.rows = name, pixels, []

    def add(self, caption, *panels, at_mm=None):
        """Draw the panels on the first one's grid, through a point or else the middle."""
        grid = panels[0].image.grid.reordered()
        centre = grid.indices(grid.centre_mm if at_mm is None else at_mm).round().astype(int)
        centre = centre.clip(0, np.subtract(grid.shape, 1))
        tiles = [tile for panel in panels for tile in self._planes(panel, grid, centre)]
        height = _CAPTION_PIXELS + max(tile.height for tile in tiles)
        row = Image.new("RGB", (self.pixels * len(tiles), height), "navy")
        for number, tile in enumerate(tiles):
            row.paste(tile, (number * self.pixels, _CAPTION_PIXELS))
        ImageDraw.Draw(row).text((2, 1), caption, "yellow")
        self.rows.append(row)
        self._write_last_sheet()

    def _planes(self, panel, grid, centre):
        values = panel.image.array
        low, high = panel.window or (values.min(), np.percentile(values[:, ::4, ::4], 99.5))
        values = resample(panel.image, grid, fill=float(values.min())).array
        mask = panel.outline and resample(axial(panel.outline), grid, fill=False).array
        for axis, at in enumerate(centre):
            extent_mm = np.delete(grid.spacing_mm * grid.shape, axis)[::-1]
            size = np.maximum(extent_mm * (self.pixels - 2) / extent_mm.max(), 1).astype(int)

            def plane(array, axis=axis, at=at, size=size):
                cut = array.take(at, axis).astype(np.float32)[:: -1 if axis else 1]
                return np.asarray(Image.fromarray(cut).resize(size, Image.Resampling.BILINEAR))

            grey = (255 * np.clip((plane(values) - low) / (high - low), 0, 1)).astype(np.uint8)
            colours = np.repeat(grey[..., None], 3, axis=2)
            if mask is not None:
                inside = plane(mask) > 0.5
                colours[inside & ~erode(inside)] = (255, 40, 40)
            yield Image.fromarray(colours)

    def _write_last_sheet(self):
        number = (len(self.rows) - 1) // _ROWS_PER_SHEET
        rows = self.rows[number * _ROWS_PER_SHEET :]
        sheet = Image.new("RGB", (max(r.width for r in rows), sum(r.height for r in rows)))
        for row, top in zip(rows, np.cumsum([0, *(r.height for r in rows[:-1])]), strict=True):
            sheet.paste(row, (0, int(top)))
        FOLDER.mkdir(parents=True, exist_ok=True)
        sheet.save(FOLDER / f"{self.name}-{number + 1}.png")
