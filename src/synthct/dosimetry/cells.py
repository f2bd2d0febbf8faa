"""Pack images of matter into the cells that the transport kernels read."""

import numpy as np
from scipy import ndimage

from synthct.core.volume import Array
from synthct.dosimetry.kernels import DENSITY_SHIFT, DENSITY_STEP, FAR_BIT, UNIFORM_BIT, kernel

_UNIFORM_RATIO = 1.5
_BLOCK = 3  # Voxels. What is far lies over one such block from the body.


def cells_of(density: Array, material: Array, body: Array | None) -> Array:
    """Return `Voxels.cells` for arrays of the shape (z, y, x, images), and a mask of the body."""
    material = material.astype(np.uint8)
    if body is not None:
        material |= _far_from(body)[..., None] * np.uint8(FAR_BIT)
    cells = np.empty(density.shape, np.uint32)
    _pack(np.ascontiguousarray(density, np.float32), np.ascontiguousarray(material), cells)
    return cells.reshape(-1, density.shape[-1])


def _far_from(body: Array) -> Array:
    blocks = ndimage.maximum_filter(body[::_BLOCK, ::_BLOCK, ::_BLOCK], size=3)
    near = blocks.repeat(_BLOCK, axis=2).repeat(_BLOCK, axis=1).repeat(_BLOCK, axis=0)
    return np.asarray(~(near[tuple(map(slice, body.shape))] | body))


@kernel
def _pack(density: Array, material: Array, cells: Array) -> None:
    nz, ny, nx, images = density.shape
    for k in range(nz):
        below, above = density[max(k - 1, 0)], density[min(k + 1, nz - 1)]
        for j in range(ny):
            before, row, after = (
                density[k, max(j - 1, 0)],
                density[k, j],
                density[k, min(j + 1, ny - 1)],
            )
            for i in range(nx):
                # All images share the flag, so that their electrons stay correlated.
                uniform = True
                for n in range(images):
                    near = (
                        below[j, i, n], above[j, i, n], before[i, n], after[i, n],
                        row[max(i - 1, 0), n], row[min(i + 1, nx - 1), n],
                    )  # fmt: skip
                    uniform &= max(near) < _UNIFORM_RATIO * row[i, n]
                    uniform &= min(near) * _UNIFORM_RATIO > row[i, n]
                for n in range(images):
                    steps = int(row[i, n] / DENSITY_STEP + 0.5) << DENSITY_SHIFT
                    cells[k, j, i, n] = steps | material[k, j, i, n] | uniform * UNIFORM_BIT
