import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates
from support.rt_shapes import bell_gy, centred_grid, sampled

from synthct import InputError, Volume
from synthct.io.rt.dose import read_dose
from synthct.metrics.gamma import GammaAnalysis, GammaCriterion
from synthct.metrics.gamma_search import search_tree

GRID = centred_grid((30, 32, 34), 2)
TWO = GammaCriterion(2, 2)


def analysis(reference, evaluated, **settings):
    return GammaAnalysis(reference, evaluated, normalisation_gy=60, **settings)


@pytest.mark.parametrize("shape", [(9, 9, 9), (1, 9, 9)])
@pytest.mark.parametrize("offset_gy", [1.0, 2.6])
def test_gamma_of_a_ramp_is_its_closed_form(shape, offset_gy):
    grid = centred_grid(shape, 2)
    reference = sampled(lambda x, y, z: 40 + 0.48 * x + 0.36 * y, grid)
    found = analysis(reference, reference.with_array(reference.array + offset_gy)).map(TWO)
    expected = offset_gy / np.hypot(1.2, 0.6 * 2)
    assert found.array[shape[0] // 2, 4, 4] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("offset_gy", [1.0, 2.6])
def test_voxels_far_finer_than_the_criterion_give_the_same_gamma(offset_gy):
    ramp = sampled(lambda x, y, z: 40 + 0.48 * x + 0.36 * y, centred_grid((81, 81, 81), 0.1))
    middle = ramp.crop(np.s_[40:41, 40:41, 40:41])
    found = analysis(middle, ramp.with_array(ramp.array + offset_gy)).map(TWO)
    assert found.array.item() == pytest.approx(offset_gy / np.hypot(1.2, 0.6 * 2), abs=0.01)


def test_pruning_gives_the_result_of_trying_every_search_point():
    random = np.random.default_rng(1)
    grid = centred_grid((5, 6, 7), (3, 2, 1.5))
    reference, evaluated = 40 + gaussian_filter(random.normal(0, 25, (2, *grid.shape)), 0.9)
    tree = search_tree((True, True, True), 1.0)
    offsets = np.r_[[[0, 0, 0]], tree.centres[~tree.half_sizes.any(axis=1)]]
    places = np.argwhere(reference > 0)[:, None] + offsets * 2 / grid.spacing_mm
    doses = map_coordinates(evaluated, np.moveaxis(places, -1, 0), order=1, mode="nearest")
    expected = np.hypot((doses - reference.reshape(-1, 1)) / 1.2, np.linalg.norm(offsets, axis=1))
    expected = expected.min(axis=1)
    found = analysis(Volume(reference, grid), Volume(evaluated, grid))
    assert 20 < found.pass_percent(TWO) == pytest.approx(100 * np.mean(expected <= 1))
    assert found.pass_percent(TWO) < 95
    assert found.map(TWO).array.ravel()[expected <= 1] == pytest.approx(
        expected[expected <= 1], abs=1e-4
    )


def test_local_gamma_is_stricter_at_low_dose():
    reference, evaluated = (Volume(np.full(GRID.shape, gy), GRID) for gy in (20.0, 21.0))
    assert analysis(reference, evaluated).pass_percent(TWO) == 100
    assert analysis(reference, evaluated, mode="local").pass_percent(TWO) == 0


def test_descending_axes_change_nothing():
    reference = sampled(bell_gy, GRID)
    evaluated = sampled(lambda x, y, z: bell_gy(x - 2.5, y, z + 0.5), GRID)
    backwards = (slice(None, None, -1),) * 3
    rate = analysis(reference, evaluated).pass_percent(TWO)
    assert 20 < rate < 99
    assert analysis(reference, evaluated.crop(backwards)).pass_percent(TWO) == rate
    assert analysis(reference.crop(backwards), evaluated).pass_percent(TWO) == rate


def test_points_beyond_the_evaluated_grid_are_counted_and_none_is_an_error():
    reference = sampled(bell_gy, GRID)
    half = analysis(reference, reference.crop(np.s_[:15, :, :]))
    assert (
        half.details.points == half.details.points_not_covered == np.sum(reference.array >= 6) / 2
    )
    assert half.pass_percent(TWO) == 100
    with pytest.raises(InputError, match="nothing to judge"):
        analysis(reference, reference.crop(np.s_[:2, :2, :2]))


@pytest.mark.parametrize(
    ("site", "ending", "mode", "threshold_percent", "published_percent"),
    [
        ("GeometricSquare", "_DTA_Test", "global", 0, 92.3),
        ("GeometricSquare", "_DD_Test", "global", 0, 96.0),
        ("H&N_VMAT", "", "local", 20, 93.6),
    ],
)
def test_pass_rates_match_those_published_for_agnew_and_mcgarrys_planes(
    public_data, site, ending, mode, threshold_percent, published_percent
):
    folder = public_data("gamma-agnew-mcgarry")
    reference = read_dose(folder / f"{site}_Reference_1mmPx.dcm").volume
    evaluated = read_dose(folder / f"{site}_Evaluated_1mmPx{ending}.dcm").volume
    found = GammaAnalysis(
        reference,
        evaluated,
        normalisation_gy=reference.array.max(),
        threshold_percent=threshold_percent,
        mode=mode,
    )
    assert found.pass_percent(GammaCriterion(1, 1)) == pytest.approx(published_percent, abs=0.2)
