import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from synthct import Grid, InputError, Scan, Volume
from synthct.core.recipe import Preprocessing, Recipe
from synthct.synthesis.preprocessing import Source, from_network, to_network


def source_of(volume, modality="CBCT"):
    body = volume.with_array(np.ones(volume.grid.shape, bool))
    return Source.of(Scan.of(volume), modality=modality, body=body)


def through_identity_network(volume, **settings):
    recipe = Recipe(method="any", preprocessing=Preprocessing(normalisation="hu", **settings))
    values, grid = to_network(source_of(volume), recipe)
    return from_network(Volume(values[0], grid), volume.grid, recipe.preprocessing)


def test_the_whole_ct_scale_survives_the_round_trip():
    ramp = np.linspace(-1024, 3071, 3 * 17 * 33, dtype=np.float32).reshape(3, 17, 33)
    volume = Volume(ramp, Grid.from_axes(ramp.shape, spacing_mm=(3, 1, 1)))
    back = through_identity_network(volume, spacing_mm=(3.2, 0.98, 0.98))
    np.testing.assert_allclose(back.array, ramp, atol=0.01)


@given(
    st.integers(0, 999),
    st.sampled_from(
        [
            {"spacing_mm": (2, 1.3, 1.3)},
            {"resize_to": (32, 32, 32)},
            {"spacing_mm": (2, 2, 2), "pad_to": (48, 48, 48)},
        ]
    ),
)
def test_an_off_centre_marker_comes_back_to_its_place(seed, settings):
    axes = Rotation.random(rng=seed).as_matrix() * [(-1) ** seed, 1, 1]
    grid = Grid.from_axes(
        (19, 40, 45), spacing_mm=(3, 1, 0.8), origin_mm=(5, -70, 33), directions=axes
    )
    indices, marker = np.moveaxis(np.indices(grid.shape), 0, -1), (7, 25, 17)
    ball = 1000 * np.exp(-(((indices - marker) * grid.spacing_mm / 4) ** 2).sum(axis=-1))
    back = through_identity_network(Volume(ball, grid), **settings).array.clip(0)
    np.testing.assert_allclose(np.tensordot(back, indices, 3) / back.sum(), marker, atol=0.1)


@pytest.mark.parametrize(
    ("modality", "normalisation", "offset"),
    [("MR", "bright-tissue", 0), ("CBCT", "soft-tissue", -1000)],
)
def test_the_scanners_intensity_scale_does_not_matter(modality, normalisation, offset):
    values = np.random.default_rng(0).uniform(0, 900, (8, 20, 20)).astype(np.float32)
    grid = Grid.from_axes(values.shape, spacing_mm=2)
    recipe = Recipe(method="any", preprocessing=Preprocessing(normalisation=normalisation))
    first, second = (
        to_network(source_of(Volume(image, grid), modality), recipe)[0]
        for image in (values, 37 * values + offset)
    )
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_a_constant_image_is_refused_by_name():
    blank = Volume(np.zeros((4, 8, 8), np.float32), Grid.from_axes((4, 8, 8), spacing_mm=1))
    with pytest.raises(InputError, match="The scan has no contrast"):
        to_network(source_of(blank, "MR"), Recipe(method="any"))


def test_a_grid_too_large_at_the_models_spacing_is_refused_before_allocating():
    volume = Volume(np.ones((9, 9, 9)), Grid.from_axes((9, 9, 9), spacing_mm=(1000, 1000, 1000)))
    with pytest.raises(InputError, match="Check its voxel size"):
        through_identity_network(volume, spacing_mm=(1, 1, 1))
