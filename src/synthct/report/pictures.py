"""Draw still pictures of three planes, for printing, cohort reports and DICOM summaries."""

import base64
import functools
import io
import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from synthct.core.volume import Array
from synthct.report.blocks import Banner, Picture
from synthct.report.views import PLANES, Layer, Plane, Views

_MARGIN_PX, _LINE_PX = 22, 22
_OPACITY = 0.65
_BAR_PX = (160, 10)
_MAX_REASON_LINES = 12
_BANNER_COLOURS = {"pass": "#17703a", "review": "#9a5b00", "fail": "#b3261e"}
_font = functools.cache(ImageFont.load_default)


def still(views: Views) -> Picture:
    """Draw every layer in three planes, with two layers to a row."""
    strips = [_strip(views, *pair, width=560, height=300) for pair in _layer_pairs(views)]
    file = io.BytesIO()
    _tiled(strips, columns=2).save(file, "JPEG", quality=85)
    return Picture(base64.b64encode(file.getvalue()).decode(), views.caption)


def summary(views: Views, banner: Banner) -> Array:
    """Return the verdict and its reasons above every layer in three planes, as RGB."""
    strips = [_strip(views, *pair, width=826, height=360) for pair in _layer_pairs(views)]
    sheet = _tiled(strips, columns=1)
    lines = [
        line
        for reason in banner.reasons
        for line in textwrap.wrap(reason, 115, initial_indent="- ", subsequent_indent="  ")
    ]
    if len(lines) > _MAX_REASON_LINES:
        lines[_MAX_REASON_LINES - 1 :] = ["There is more in the report."]
    top = 56 + _LINE_PX * len(lines)
    picture = Image.new("RGB", (sheet.width, top + sheet.height + 2 * _LINE_PX))
    picture.paste(sheet, (0, top))
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 0, sheet.width, top - 1), _BANNER_COLOURS[banner.status])
    _write(draw, (_MARGIN_PX, 26), banner.headline, size=26)
    for number, line in enumerate(lines):
        _write(draw, (_MARGIN_PX, 58 + _LINE_PX * number), line)
    footer = "Synthetic CT by synthct. Research use only."
    _write(draw, (_MARGIN_PX, picture.height - _LINE_PX), footer)
    return np.asarray(picture)


def poster(views: Views) -> Image.Image:
    """Draw the axial plane of every layer side by side, for a slide or a README."""
    strips = [_strip(views, *pair, width=400, height=400, planes=1) for pair in _layer_pairs(views)]
    row = _tiled(strips, columns=len(strips))
    sheet = row.crop((0, 0, row.width, row.height + _LINE_PX))
    _write(ImageDraw.Draw(sheet), (6, row.height + 6), views.caption, colour="#9aa4b2")
    return sheet


def _plane_rgb(views: Views, plane: Plane, image: Layer, overlay: Layer | None) -> Array:
    """Return one plane through the focus, a pixel per voxel."""
    rgb = image.scale.palette()[plane.cut(image.volume.array, views.focus), :3]
    if overlay is None:
        return rgb
    rgba = overlay.scale.palette()[plane.cut(overlay.volume.array, views.focus)]
    alpha = rgba[..., 3:] * (_OPACITY / 255)
    return np.asarray(rgb * (1 - alpha) + rgba[..., :3] * alpha, np.uint8)


def _layer_pairs(views: Views) -> list[tuple[Layer, Layer | None]]:
    """Return each image alone, then each overlay on its image."""
    alone: list[tuple[Layer, Layer | None]] = [(image, None) for image in views.images]
    return alone + [(views.images[overlay.under], overlay) for overlay in views.overlays]


def _strip(
    views: Views, image: Layer, overlay: Layer | None, *, width: int, height: int, planes: int = 3
) -> Image.Image:
    sizes = views.plane_sizes(width=width * 3 // planes, height=height)[:planes]
    tallest = max(down for _, down in sizes)
    strip_width = max(width, sizes[0][0]) + 3 * planes * _MARGIN_PX
    text_lines = 1 if planes > 1 else 2
    strip = Image.new("RGB", (strip_width, tallest + 2 * _MARGIN_PX + _LINE_PX * text_lines))
    draw = ImageDraw.Draw(strip)
    window = None if overlay else image.scale.window
    title = (overlay or image).name + (f" ({window[0]:g} to {window[1]:g} HU)" if window else "")
    _write(draw, (6, _LINE_PX // 2 + 2), title)
    if overlay:
        _colour_bar(strip, overlay, top=8 if planes > 1 else strip.height - 14)
    gap = (strip.width - sum(across for across, _ in sizes)) // planes
    left = gap // 2
    for plane, (across, down) in zip(PLANES, sizes, strict=False):
        top = _LINE_PX + _MARGIN_PX + (tallest - down) // 2
        tile = Image.fromarray(_plane_rgb(views, plane, image, overlay))
        strip.paste(tile.resize((across, down), Image.Resampling.BILINEAR), (left, top))
        for outline in views.outlines if overlay else ():
            inside = Image.fromarray(views.outline_in(plane, outline)).resize((across, down))
            strip.paste(outline.colour, (left, top), _edge(inside))
        draw.rectangle((left - 1, top - 1, left + across, top + down), outline="#39424f")
        _cross(draw, np.add((left, top), plane.place(views.grid, views.focus) * (across, down)))
        x, y, out = left + across // 2, top + down // 2, _MARGIN_PX // 2
        places = {
            "left": (left - out, y),
            "right": (left + across + out, y),
            "top": (x, top - out),
            "bottom": (x, top + down + out),
        }
        for edge, letters in plane.letters(views.grid).items():
            _write(draw, places[edge], letters, size=14, anchor="mm", colour="#ffd75e")
        left += across + gap
    return strip


def _cross(draw: ImageDraw.ImageDraw, centre: Array) -> None:
    for arm in ((1, 0), (0, 1), (-1, 0), (0, -1)):
        draw.line((centre + np.outer((5, 10), arm)).ravel().tolist(), "#38e0ff")


def _edge(mask: Image.Image) -> Image.Image:
    inside = np.pad(np.asarray(mask), 1)
    core = inside[:-2, 1:-1] & inside[2:, 1:-1] & inside[1:-1, :-2] & inside[1:-1, 2:]
    return Image.fromarray(inside[1:-1, 1:-1] & ~core)


def _colour_bar(strip: Image.Image, overlay: Layer, *, top: int) -> None:
    scale, left = overlay.scale, strip.width - _BAR_PX[0] - 150
    bar = Image.fromarray(scale.palette()[None]).resize(_BAR_PX, Image.Resampling.NEAREST)
    strip.paste(bar, (left, top), bar)
    draw, (low, high) = ImageDraw.Draw(strip), scale.limits
    _write(draw, (left - 6, top + 5), f"{low:.3g}", size=14, anchor="rm")
    _write(draw, (left + _BAR_PX[0] + 6, top + 5), f"{high:.3g} {scale.unit}", size=14)


def _tiled(tiles: Sequence[Image.Image], *, columns: int) -> Image.Image:
    width, height = tiles[0].size
    sheet = Image.new("RGB", (columns * width, -(-len(tiles) // columns) * height))
    for number, tile in enumerate(tiles):
        sheet.paste(tile, (number % columns * width, number // columns * height))
    return sheet


def _write(
    draw: ImageDraw.ImageDraw,
    at: tuple[int, int],
    text: str,
    *,
    size: int = 16,
    anchor: str = "lm",
    colour: str = "white",
) -> None:
    draw.text(at, text, colour, _font(size), anchor)
