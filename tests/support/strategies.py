"""Random geometry for property-based tests."""

import itertools

import numpy as np
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from synthct.core.grid import Grid


def triples(elements):
    return st.tuples(elements, elements, elements)


@st.composite
def grids(draw, *, oblique=True, smallest=3, largest=12):
    """Grids with any axis order, flips, spacing, origin and, if `oblique`, rotation."""
    order = draw(st.sampled_from(list(itertools.permutations(range(3)))))
    directions = np.eye(3)[:, order] * draw(triples(st.sampled_from([-1.0, 1.0])))
    if oblique:
        directions = Rotation.from_rotvec(draw(triples(st.floats(-0.4, 0.4)))).apply(directions.T).T
    return Grid.from_axes(
        draw(triples(st.integers(smallest, largest))),
        spacing_mm=draw(triples(st.floats(0.5, 4.0))),
        origin_mm=draw(triples(st.floats(-300, 300))),
        directions=directions,
    )


def voxel_points_mm(grid):
    """The (x, y, z) of every voxel, of the shape (*grid.shape, 3)."""
    return grid.points_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
