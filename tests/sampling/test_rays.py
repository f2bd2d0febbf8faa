import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from synthct.core.grid import Grid
from synthct.core.volume import Volume
from synthct.sampling.rays import trace


@pytest.mark.parametrize("seed", range(8))
def test_the_integral_is_that_of_fine_samples_on_any_grid(seed):
    random = np.random.default_rng(seed)
    axes = Rotation.random(rng=random).as_matrix() * random.choice([-1, 1], 3)
    grid = Grid.from_axes(
        random.integers(1, 9, 3), spacing_mm=random.uniform(1, 5, 3), directions=axes
    )
    volume = Volume(random.uniform(0.5, 2, grid.shape), grid)
    directions = np.vstack([Rotation.random(20, rng=random).apply([1, 0, 0]), axes.T])
    starts = (
        grid.centre_mm + random.normal(0, 2, (23, 3)) - directions * random.uniform(0, 30, (23, 1))
    )
    steps_mm = np.arange(0.001, 80, 0.002)
    index = np.rint(grid.indices(starts[:, None] + steps_mm[:, None] * directions[:, None])).astype(
        int
    )
    inside = ((index >= 0) & (index < grid.shape)).all(axis=-1)
    values = volume.array[*(index * inside[..., None]).T].T * inside
    expected = 0.002 * values.sum(axis=1)
    assert trace(volume, starts, directions).integral_mm == pytest.approx(expected, abs=0.02)

    half_way_mm = trace(volume, starts, directions, limit_mm=expected / 2).reached_mm
    found = trace(volume, starts, directions, length_mm=half_way_mm).integral_mm
    assert found == pytest.approx(expected / 2, abs=1e-6)
