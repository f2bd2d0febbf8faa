import base64
import itertools
import json
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.rt_shapes import centred_grid, sampled

from synthct import Grid, Volume
from synthct.core.grid import AXIAL_DIRECTIONS
from synthct.core.structures import Structure
from synthct.report import views as views_module
from synthct.report.blocks import Banner, Facts, Section
from synthct.report.charts import Chart, Series
from synthct.report.page import Page
from synthct.report.pictures import summary
from synthct.report.render import render
from synthct.report.scales import GAMMA, HOUNSFIELD, difference_scale, grey_scale_of
from synthct.report.viewer import viewer_data
from synthct.report.views import PLANES, Layer, Views

GRID = centred_grid((12, 21, 26), (3, 2, 1.5))


def slope_hu(x, y, z):
    return 50 + 3 * x - 2 * y + 4 * z


def ct_views(volume, **options):
    return Views.of([Layer("CT", volume, HOUNSFIELD)], like=volume.grid, **options)


def values(layer):
    return layer.scale.decoded()[layer.volume.array]


@given(st.sampled_from(list(itertools.permutations(range(3)))), st.tuples(*[st.booleans()] * 3))
def test_every_value_keeps_its_place_however_it_was_stored_and_merged(order, flips):
    directions = AXIAL_DIRECTIONS[:, order] * np.where(flips, -1, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(views_module, "_MAX_TOTAL_VOXELS", 500)
        views = ct_views(sampled(slope_hu, GRID.reordered(directions)))
    assert 100 < np.prod(views.grid.shape) <= 500
    assert np.allclose(views.grid.directions, AXIAL_DIRECTIONS)
    assert np.abs(values(views.images[0]) - sampled(slope_hu, views.grid).array).max() <= 2.6


def test_an_overlay_on_another_grid_lands_in_place_and_is_clear_beyond_it():
    ct, small = sampled(slope_hu, GRID), centred_grid((5, 5, 5), 4.3)
    overlay = Layer("Error", sampled(lambda x, y, z: 2 * x, small), difference_scale(50, "HU"))
    views = Views.of([Layer("CT", ct, HOUNSFIELD)], [overlay], like=GRID)
    reach = sampled(lambda *xyz: np.abs(xyz).max(axis=0), views.grid).array
    shown, x = values(views.overlays[0]), sampled(lambda x, y, z: x, views.grid).array
    assert np.abs(shown - 2 * x)[reach < 8].max() <= 0.6
    assert not shown[reach > 11].any()


def test_cropping_keeps_a_body_that_only_the_source_shows():
    grid = centred_grid((4, 80, 80), 2)
    source = sampled(lambda x, y, z: 500.0 * ((np.abs(x) < 40) & (np.abs(y) < 30)), grid)
    sct = sampled(lambda x, y, z: np.where(np.hypot(x, y) < 9, 0.0, -1000), grid)
    layers = [Layer("MR", source, grey_scale_of(source)), Layer("sCT", sct, HOUNSFIELD)]
    views = Views.of(layers, like=grid)
    assert np.count_nonzero(views.images[0].volume.array) == np.count_nonzero(source.array)
    assert views.grid.shape[1] < 80


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [(0, ["R", "L", "A", "P"]), (5, ["R", "L", "A", "P"]), (30, ["RA", "LP", "AL", "PR"])],
)
def test_an_oblique_edge_gets_a_second_letter(degrees, expected):
    turned = Rotation.from_euler("z", degrees, degrees=True).as_matrix() @ AXIAL_DIRECTIONS
    grid = Grid.from_axes((2, 2, 2), spacing_mm=1, directions=turned)
    assert list(PLANES[0].letters(grid).values()) == expected


def test_a_still_picture_hangs_the_left_front_and_head_as_radiologists_do():
    ct = sampled(lambda x, y, z: np.where((x > 5) & (y < -5) & (z > 5), 0.0, -500), GRID)
    picture = summary(ct_views(ct, focus_mm=(15, -15, 14)), Banner.of("fail", ["Why."]))
    assert picture[2, 2, 0] > 4 * int(picture[2, 2, 1])
    frames = (picture == (0x39, 0x42, 0x4F)).all(axis=-1)
    tissue = (picture == 85).all(axis=-1)  # Water in a window of -400 to 800 HU.
    columns = np.flatnonzero(frames.any(axis=0))
    panes = np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1)
    for pane, side in zip(panes, (1, 1, -1), strict=True):
        offset = np.median(np.argwhere(tissue[:, pane]), 0) - np.argwhere(frames[:, pane]).mean(0)
        assert offset[0] < -20
        assert offset[1] * side > 20


def test_gamma_turns_red_just_above_one():
    red, green = GAMMA.palette()[GAMMA.encode(np.array([0.99, 1.02]))][:, :2].T.astype(int)
    assert list(red > green) == [False, True]


def test_a_viewer_that_is_thinned_to_fit_keeps_its_geometry():
    ct = sampled(slope_hu, GRID)
    noisy = ct.with_array(ct.array + np.random.default_rng(0).uniform(-20, 20, GRID.shape))
    left = Structure("Left", sampled(lambda x, y, z: x > 0, GRID))
    data = viewer_data(ct_views(noisy, structures=[left]), most_bytes=2000)
    grid = Grid(data["shape"], data["toPatient"])
    codes, bits = (
        np.frombuffer(zlib.decompress(base64.b64decode(layer["voxels"])), "u1").cumsum(dtype="u1")
        for layer in (data["images"][0], data["outlines"][0])
    )
    hu = np.take(data["images"][0]["values"], codes).reshape(grid.shape)
    assert np.prod(grid.shape) < np.prod(GRID.shape) / 2
    assert np.abs(hu - sampled(slope_hu, grid).array).max() < 23
    inside = np.unpackbits(bits.reshape(*grid.shape[:2], -1), axis=-1, count=grid.shape[2])
    assert np.array_equal(inside, sampled(lambda x, y, z: x > 0, grid).array)
    json.dumps(data, allow_nan=False)


def test_a_large_volume_of_pure_noise_stays_under_ten_megabytes():
    grid = centred_grid((100, 340, 340), 1)
    noise = Volume(np.random.default_rng(0).integers(-300, 1500, grid.shape, np.int16), grid)
    page = Page("Noise", Banner.of("pass", []), {}, [Section("Images", [ct_views(noise)])])
    assert 1e6 < len(render(page, anonymous=False).encode()) < 1e7


def test_a_chart_places_points_between_round_ticks_and_skips_gaps():
    series = Series("", [0, 5, 7, 10], [0.12, 0.3, np.nan, 0.58])
    chart = Chart("x", "y", [series])
    assert np.allclose(list(chart.y_ticks), [0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    assert len(chart.placed(series)) == 3
    assert chart.placed(series)[1] == ((chart.left + chart.right) / 2, 272 - 0.4 * 260)


def test_a_density_curve_is_listed_in_pairs():
    listed = Facts.of({"points": [[-1000, 0.0012], [0, 1.0]]})
    assert listed == Facts({"points": "(-1000, 0.0012), (0, 1)"})
