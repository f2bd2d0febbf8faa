import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from support.phantom_scans import distance_mm

from synthct.core.errors import InputError
from synthct.core.grid import Grid
from synthct.core.scan import Scan
from synthct.core.volume import Volume
from synthct.imaging.body import body_mask, grey_scale
from synthct.imaging.field_of_view import field_of_view
from synthct.imaging.morphology import dilate, on_axes_of, over_squares
from synthct.imaging.phantom import pelvis_phantom
from synthct.imaging.smoothing import smooth
from synthct.io.images import read_scan

PHANTOM = pelvis_phantom(spacing_mm=(6, 1.5, 1.5), extent_mm=(96, 300, 400))
BODY = PHANTOM.body.array


def mask_of(array, modality, grid=PHANTOM.ct.grid):
    return body_mask(Scan.of(Volume(array, grid)), modality=modality).array


def assert_is_the_body(mask, body=BODY):
    in_plane = np.ones((1, 3, 3))
    assert mask[ndimage.binary_erosion(body, in_plane)].all()
    assert not mask[~ndimage.binary_dilation(body, in_plane, iterations=2)].any()


@pytest.mark.parametrize(
    ("array", "modality"),
    [
        (PHANTOM.ct.array, "CT"),
        (PHANTOM.t1.array / 1e4, "MR"),
        (PHANTOM.truefisp.array.astype(np.uint16), "MR"),
        (PHANTOM.t1.array * np.geomspace(0.25, 1, BODY.shape[1])[:, None], "MR"),
        (PHANTOM.cbct.array, "CBCT"),
        (0.6 * (PHANTOM.cbct.array + 1000), "CBCT"),
    ],
    ids=["CT", "tiny values", "low field", "strong bias", "CBCT", "other grey scale"],
)
def test_the_outline_is_found_with_gas_and_bone_inside(array, modality):
    assert_is_the_body(mask_of(array, modality))


@given(arrays(np.int8, array_shapes(min_dims=3, max_dims=3, max_side=6)))
def test_neighbourhoods_are_scipys_and_stay_within_their_row_and_slice(values):
    values = values.T  # Not contiguous.
    assert np.array_equal(
        over_squares(np.minimum, values), ndimage.minimum_filter(values, (1, 3, 3))
    )
    cross = ndimage.generate_binary_structure(2, 1)[None]
    assert np.array_equal(dilate(values > 0), ndimage.binary_dilation(values > 0, cross))


def test_smoothing_is_scipys_away_from_the_edges():
    grid = Grid.from_axes((60, 110, 70), spacing_mm=(2, 1, 1))
    values = np.random.default_rng(0).random(grid.shape)
    error = smooth(Volume(values, grid), 2.0).array - ndimage.gaussian_filter(values, (1, 2, 2))
    assert np.abs(error[10:-10, 10:-10, 10:-10]).max() < 1e-4


def test_the_order_of_the_axes_does_not_matter():
    sagittal = PHANTOM.t1.grid.reordered(np.eye(3))
    mask = body_mask(Scan.of(on_axes_of(PHANTOM.t1, sagittal)), modality="MR")
    assert np.array_equal(on_axes_of(mask, PHANTOM.t1.grid).array, mask_of(PHANTOM.t1.array, "MR"))


@pytest.mark.parametrize("image", [PHANTOM.t1, PHANTOM.truefisp], ids=["T1", "low field"])
def test_a_crop_through_bone_and_gas_is_all_body(image):
    _, row, _ = image.grid.indices(PHANTOM.gas_mm).round().astype(int)
    crop = image.crop(np.s_[:, 65:row, 75:190])
    assert mask_of(crop.array, "MR", crop.grid).all()


def test_the_couch_goes_and_an_arm_stays():
    ct, back = PHANTOM.ct.array.copy(), np.flatnonzero(BODY.any(axis=(0, 2)))[-1]
    arm = distance_mm(PHANTOM.ct.grid, (165, -110, 0), axes=(0, 1)) < 30
    ct[arm] = 30
    ct[:, back + 8 : back + 10] = 200
    ct[:, back + 8 : back + 22, 5:20] = 50
    assert_is_the_body(mask_of(ct, "CT"), BODY | arm)


@pytest.mark.parametrize("modality", ["MR", "CBCT", "CT"])
def test_an_empty_image_is_refused(modality):
    with pytest.raises(InputError, match="No body"):
        mask_of(np.full(BODY.shape, 0 if modality == "MR" else -1000), modality)


def test_a_cbct_cylinder_is_found_where_air_looks_like_padding():
    inside = distance_mm(PHANTOM.ct.grid, (10, -25, 0), axes=(0, 1)) < 115
    inside[:3] = False
    scan = Scan.of(PHANTOM.cbct.with_array(np.where(inside & BODY, PHANTOM.cbct.array, -1000)))
    found = field_of_view(scan, modality="CBCT").array
    assert (inside & ~BODY).mean() > 0.02
    assert (found != inside).mean() < 0.005
    assert body_mask(scan, modality="CBCT").array[inside & BODY].mean() > 0.99


def test_zeros_beyond_a_straight_cut_through_an_mr_are_not_data():
    _, rows, columns = np.indices(BODY.shape)
    inside = rows + 2 * columns > 220
    found = field_of_view(Scan.of(PHANTOM.t1.with_array(PHANTOM.t1.array * inside)), modality="MR")
    assert (found.array != inside).mean() < 0.003


def test_a_single_slice_has_an_outline():
    grid = Grid.from_axes((1, *BODY.shape[1:]), spacing_mm=(6, 1.5, 1.5))
    assert (mask_of(PHANTOM.t1.array[8:9], "MR", grid) != BODY[8:9]).mean() < 0.01


@pytest.mark.slow
def test_a_real_ct_loses_its_couch_and_no_tissue(public_data):
    scan = read_scan(public_data("pelvic-ref-002") / "CT")
    ct, mask = scan.volume, body_mask(scan, modality="CT").array
    couch_row = 376
    assert mask[:, couch_row + 4 :].sum() < 1e-3 * mask.sum()
    tissue = ndimage.minimum_filter(ct.array[:, :couch_row] > -200, (1, 5, 5))
    assert mask[:, :couch_row][tissue].mean() > 0.999


def test_a_small_body_in_a_wide_noisy_field_sets_the_grey_scale():
    values = np.random.default_rng(0).normal(-1000, 20, (20, 100, 100))
    values[:, 40:52, 40:52] += 1000
    assert grey_scale(values) == pytest.approx((-1000, 0), abs=60)
