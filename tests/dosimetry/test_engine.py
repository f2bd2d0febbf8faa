import importlib
from pathlib import Path

import numpy as np
import pytest
from support.rt_plans import ball, jaws, plan_of, water_box, wedge_tilt_deg

from synthct.core.grid import Grid
from synthct.core.volume import Volume
from synthct.dosimetry import physics
from synthct.dosimetry.calculation import DoseSettings, calculate_doses
from synthct.dosimetry.delivery import Delivery
from synthct.dosimetry.density import load_density_curve
from synthct.dosimetry.machines import load_machine
from synthct.dosimetry.smoothing import smoothed

LINAC = load_machine("linac")[1]
WATER = water_box().with_array(load_density_curve().density(water_box().array))
DENSER = WATER.with_array(WATER.array * np.float32(1.05))
TARGET = ball(WATER).array


def doses_of(*densities, tesla=0.0, plan=None, region=TARGET, **settings):
    delivery = Delivery(plan or plan_of(), LINAC.changed(field_tesla=tesla), np.eye(4))
    doses, noise = calculate_doses(densities, delivery, DoseSettings(**settings), region=region)
    return [dose.array for dose in doses], noise


@pytest.fixture
def depth_dose(monkeypatch, shared):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("depth_dose")


def test_the_metals_have_the_published_coefficients():
    # NIST's mass attenuation at 2 MeV, of which coherent scattering is under 0.3%.
    total = 10 * sum(physics.coefficients(p, 2) for p in ("compton", "pair", "photo"))
    assert total[[physics.TITANIUM, physics.STEEL]] == pytest.approx([0.0418, 0.04265], rel=5e-3)


@pytest.mark.parametrize(
    ("angle", "orientation", "collimator", "thin_end"),
    [
        (60, 0, 0, (0, 1)),
        (30, 90, 0, (-1, 0)),
        *[
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (60, 180, 0, (0, -1)),
                (30, 270, 0, (1, 0)),
                (60, 0, 90, (-1, 0)),
                (30, 90, 270, (0, 1)),
            ]
        ],
    ],
)
def test_a_wedge_tilts_the_isodoses_by_its_angle(angle, orientation, collimator, thin_end):
    """The patient is HFS: x runs along the collimator's X, and z towards the gantry."""
    tilt = wedge_tilt_deg(angle, histories=100_000, orientation=orientation, collimator=collimator)
    assert tilt == pytest.approx(angle * np.array(thin_end), abs=4)


def test_water_has_the_published_coefficients():
    total = sum(physics.coefficients(p, [1, 2, 6]) for p in ("compton", "pair", "photo"))
    assert 10 * total[physics.WATER] == pytest.approx([0.07072, 0.04942, 0.02770], rel=1e-3)
    collision = physics.coefficients("collision", 1)[physics.WATER]
    assert 10 * collision == pytest.approx(1.849, rel=1e-3)
    # NIST's mass energy-transfer coefficient at 1 MeV.
    assert 10 * physics.water_kerma_mev_per_mm(np.ones(1)) == pytest.approx(0.0311, rel=3e-3)


@pytest.mark.parametrize(
    ("beam", "phantom", "tesla", "histories"),
    [
        ("6MV", "air", 1.5, 150_000),
        pytest.param("2MeV", "air", 0.35, 1_000_000, marks=pytest.mark.slow),
        pytest.param("6MV", "bone", 0, 1_000_000, marks=pytest.mark.slow),
    ],
)
def test_depth_dose_agrees_with_egsnrc(depth_dose, beam, phantom, tesla, histories):
    slab = depth_dose.PHANTOMS[phantom]
    curve, _ = depth_dose.depth_dose(beam, slab, phantom, tesla, histories // 3)
    found = depth_dose.deviations(curve, depth_dose.reference_curve(beam, phantom, tesla))
    assert depth_dose.agrees(found), found
    if tesla:
        assert not depth_dose.agrees(
            depth_dose.deviations(curve, depth_dose.reference_curve(beam, phantom, 0))
        )


def test_identical_images_give_exactly_the_same_dose():
    (first, second), noise = doses_of(DENSER, DENSER, tesla=1.5, max_histories=10_000)
    assert first.max() > 0
    assert np.array_equal(first, second)
    assert noise.difference_percent == 0
    assert not noise.reached


def test_the_seed_decides_the_dose_and_the_threads_do_not(monkeypatch):
    doses = []
    for threads, seed in (("1", 0), ("3", 0), ("1", 1)):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        doses += doses_of(WATER, seed=seed, max_histories=10_000)[0]
    assert np.array_equal(doses[0], doses[1])
    assert not np.array_equal(doses[0], doses[2])


def test_the_noise_reported_is_the_spread_between_seeds():
    region = ball(WATER, 20).array
    (one, noise), (two, _) = (
        doses_of(WATER, DENSER, seed=seed, region=region, max_histories=40_000) for seed in (1, 2)
    )
    spread = 100 * (np.array(one) - two)[:, region] / np.sqrt(2) / one[0][region].mean()
    assert noise.dose_percent == pytest.approx(spread[0].std(), rel=0.2)
    assert noise.difference_percent == pytest.approx((spread[1] - spread[0]).std(), rel=0.2)
    assert noise.difference_percent < noise.dose_percent / 4


@pytest.mark.slow
def test_it_runs_until_the_noise_asked_for():
    _, noise = doses_of(WATER, noise_percent=1.2)
    assert noise.reached
    assert 0.9 < noise.dose_percent <= 1.2


@pytest.mark.slow
def test_shared_streams_find_the_change_that_independent_runs_find():
    deep = np.zeros_like(TARGET)
    deep[11:19, 18:27, 11:19] = True
    (before, after), _ = doses_of(WATER, DENSER, max_histories=100_000)
    alone = [
        doses_of(image, seed=seed, noise_percent=0.05, max_histories=2_500_000)[0][0][deep].mean()
        for seed, image in enumerate((WATER, DENSER), 1)
    ]
    change = after[deep].mean() / before[deep].mean() - 1
    assert change < -0.01
    assert change == pytest.approx(alone[1] / alone[0] - 1, abs=0.004)


def test_the_dose_to_a_small_cavity_is_that_of_the_water_round_it():
    """Fano's theorem. A voxel of air that took any of water's share would get a huge dose."""
    cavity = ball(WATER, 9).array
    hollow = WATER.with_array(np.where(cavity, np.float32(0.0012), WATER.array))
    (dose,), _ = doses_of(hollow, region=None, noise_percent=0.05, max_histories=100_000)
    assert dose[cavity].mean() / dose[TARGET & ~cavity].mean() == pytest.approx(0.9, abs=0.12)


def test_a_monitor_unit_gives_a_centigray_at_the_peak_of_the_reference_field():
    grid = Grid.from_axes((20, 30, 20), spacing_mm=(10, 4, 10), origin_mm=(-95, -14, -95))
    water = Volume(np.ones(grid.shape, np.float32), grid)
    plan = plan_of(jaws("X", -50, 50), jaws("Y", -50, 50))
    (dose,), _ = doses_of(water, plan=plan, region=None, smoothing_mm=0, max_histories=100_000)
    depth_dose = dose[7:13, :, 7:13].mean(axis=(0, 2))
    assert depth_dose[3:5].mean() == pytest.approx(1.0, rel=0.05)
    assert 0.62 < depth_dose[24:26].mean() / depth_dose[3:5].mean() < 0.71  # 6 MV at 10 cm.


def test_smoothing_has_the_stated_width_and_never_crosses_gas():
    spike, regions = np.zeros((3, 21, 21)), np.zeros((3, 21, 21), np.uint8)
    spike[1, 10, 10] = 1
    regions[:, 11] = 1
    blurred = smoothed(spike, regions, sigma_mm=2, spacing_mm=np.array([5, 1, 1.5]))
    assert blurred.sum() == pytest.approx(1)
    assert not blurred[:, 11:].any()
    assert blurred.sum(axis=(0, 1)) @ (1.5 * np.arange(-10, 11)) ** 2 == pytest.approx(4)
