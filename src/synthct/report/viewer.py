"""The data that the three-plane viewer in a page reads; see `assets/viewer.js`."""

import base64
import itertools
import math
from typing import Any

import numpy as np
from isal import isal_zlib

from synthct.core.grid import Box
from synthct.core.parallel import thread_map
from synthct.core.volume import Array
from synthct.report.views import PLANES, Layer, Views, downsampling_steps


def viewer_data(views: Views, *, most_bytes: float) -> dict[str, Any]:
    """Return the voxels and their geometry, subsampled if needed to fit in `most_bytes`."""
    layers = [*views.images, *views.overlays]
    for halvings in itertools.count():
        steps = downsampling_steps(views.grid, math.prod(views.grid.shape) / 2**halvings).tolist()
        kept = tuple(slice(None, None, step) for step in steps)
        arrays = [layer.volume.array[kept] for layer in layers]
        arrays += [
            _subsampled_bits(outline.bits, kept, views.grid.shape[2]) for outline in views.outlines
        ]
        packed = thread_map(_packed, arrays)
        if sum(map(len, packed)) <= most_bytes:
            break
    grid = views.grid.crop(kept)
    described = [_described(*pair) for pair in zip(layers, packed, strict=False)]
    outlines = zip(views.outlines, packed[len(layers) :], strict=True)
    return {
        "shape": grid.shape,
        "spacing": grid.spacing_mm.tolist(),
        "toPatient": grid.affine.tolist(),
        "toIndex": np.linalg.inv(grid.affine).tolist(),
        "focus": np.floor_divide(views.focus, steps).tolist(),
        "planes": [vars(plane) for plane in PLANES],
        "images": described[: len(views.images)],
        "overlays": described[len(views.images) :],
        "outlines": [{"colour": outline.colour, "voxels": text} for outline, text in outlines],
    }


def _subsampled_bits(bits: Array, kept: Box, columns: int) -> Array:
    return np.packbits(np.unpackbits(bits, axis=-1, count=columns)[kept], axis=-1)


def _packed(codes: Array) -> str:
    """Delta-encode and deflate the bytes. This is lossless, and browsers inflate natively."""
    steps = np.diff(codes.ravel(), prepend=np.uint8(0))
    return base64.b64encode(isal_zlib.compress(steps.tobytes(), 1)).decode()


def _described(layer: Layer, voxels: str) -> dict[str, Any]:
    scale = layer.scale
    return {
        "voxels": voxels,
        "values": [float(f"{value:.{4 if scale.window else 3}g}") for value in scale.decoded()],
        "palette": scale.palette().tolist(),
        "unit": scale.unit,
        "windowed": scale.window is not None,
    }
