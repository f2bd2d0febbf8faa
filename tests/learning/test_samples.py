import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synthct.core.recipe import Augmentation
from synthct.learning.pairs import SCORED, Pair, write_pair
from synthct.learning.samples import cut_sample

SPACING_MM = np.array([3.0, 1.0, 1.0])
CENTRE = (10, 30, 30)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Source and CT both hold the distance from the centre, in hundredths of a millimetre."""
    distance = 100 * np.linalg.norm((np.indices((21, 61, 61)).T - CENTRE) * SPACING_MM, axis=-1).T
    folder = tmp_path_factory.mktemp("pair")
    use = np.full(distance.shape, SCORED)
    write_pair(folder, source=distance[None] / 1000, ct_hu=distance, use=use, spacing_mm=SPACING_MM)
    return Pair(folder)


def cut(pair, seed, augmentation, centre=CENTRE):
    random = np.random.default_rng(seed)
    return cut_sample(
        pair,
        centre=centre,
        shape=(3, 16, 16),
        augmentation=augmentation,
        random=random,
        extra_slices=2,
    )


@given(st.integers(0, 999))
def test_source_and_ct_get_the_same_transform(pair, seed):
    wild = Augmentation(rotation_deg=(180, 30, 30), scale=0.2, mirror=True, shift_voxels=2)
    sample = cut(pair, seed, wild)
    np.testing.assert_allclose(sample.source[:, 2:-2], sample.ct, atol=2e-3)


@given(st.integers(0, 999))
def test_turning_thick_slices_keeps_distances(pair, seed):
    turned = cut(pair, seed, Augmentation(rotation_deg=(180, 90, 90), mirror=True))
    np.testing.assert_allclose(turned.ct, cut(pair, 0, Augmentation()).ct, atol=0.06)


def test_voxels_beyond_the_pair_have_no_weight(pair):
    weight = cut(pair, 0, Augmentation(), centre=(10, 30, 0)).weight
    assert not weight[..., :8].any()
    assert weight[..., 8:].all()
