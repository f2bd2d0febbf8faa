"""One slice of every layer side by side, for a slide or a README."""

from pathlib import Path

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from synthct.report.pictures import layer_pairs, plane_rgb
from synthct.report.views import PLANES, Views

_PANEL_INCHES = 3.0
_LETTER_PLACES = {"left": (0.02, 0.5), "top": (0.485, 0.95)}


def save_poster(views: Views, path: Path) -> None:
    """Write the axial plane through the focus, in the format of the path's suffix."""
    plane, pairs = PLANES[0], layer_pairs(views)
    _, down_mm, across_mm = views.grid.spacing_mm * views.grid.shape
    picture_inches = _PANEL_INCHES * down_mm / across_mm
    size = (_PANEL_INCHES * len(pairs), picture_inches + 0.7)
    figure = Figure(size, facecolor="black", layout="constrained")
    panels, bars = figure.subplots(2, len(pairs), height_ratios=(picture_inches, 0.07))
    extent = (0, across_mm, down_mm, 0)
    y_mm, x_mm = ((np.arange(views.grid.shape[a]) + 0.5) * views.grid.spacing_mm[a] for a in (1, 2))
    for panel, bar, (image, overlay) in zip(panels, bars, pairs, strict=True):
        rgb = plane_rgb(views, plane, image, overlay)
        panel.imshow(rgb, extent=extent, interpolation="lanczos")
        panel.set_title((overlay or image).name, color="white", fontsize=13)
        for outline in views.outlines if overlay is views.overlays[-1] else ():
            inside = views.outline_in(plane, outline)
            panel.contour(x_mm, y_mm, inside, [0.5], colors="white", linewidths=0.7)
        letters = plane.letters(views.grid)
        for edge, place in _LETTER_PLACES.items():
            panel.annotate(
                letters[edge], place, xycoords="axes fraction", color="#ffd75e", va="center"
            )
        panel.axis("off")
        bar.axis("off")
        if overlay:
            colours = ListedColormap(np.asarray(overlay.scale.palette() / 255))
            key = bar.inset_axes((0.15, 0, 0.7, 1), facecolor="black")
            figure.colorbar(
                ScalarMappable(Normalize(*overlay.scale.limits), colours),
                key,
                orientation="horizontal",
                ticks=MaxNLocator(3, symmetric=overlay.scale.limits[0] < 0),
                format=f"%g {overlay.scale.unit}",
            ).ax.tick_params(colors="#c8ced6", labelsize=8)
    figure.text(0.008, 0.05, views.caption, color="#9aa4b2", fontsize=10)
    figure.savefig(path, dpi=120, bbox_inches="tight", pad_inches=0.12)
