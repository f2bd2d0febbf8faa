import math

import numpy as np
import pytest
from support.tiny_models import tiny_phantom

import synthct
from synthct.core.card import Calibration
from synthct.core.grid import Grid
from synthct.core.volume import Volume
from synthct.io.images import read_volume, write_image
from synthct.qa.scan import uncertainty
from synthct.qa.scan.uncertainty import calibrate, uncertainty_map
from synthct.synthesis.pairing import RegisteredPair
from synthct.synthesis.preprocessing import Source

GRID = Grid.from_axes((20, 60, 60), spacing_mm=(3, 1, 1))


def case(seed):
    """Laplace errors whose scale is the raw error in soft tissue, and thrice that in bone."""
    random = np.random.default_rng(seed)
    hu = random.choice([40.0, 800.0], GRID.shape, p=[0.8, 0.2]).astype(np.float32)
    raw = random.uniform(0.03, 0.3, GRID.shape).astype(np.float32)
    scale_hu = 1000 * raw * np.where(hu > 250, 3, 1)
    body = np.ones(GRID.shape, bool)
    source = Source("", "MR", {}, Volume(body, GRID))
    pair = RegisteredPair(source, hu + random.laplace(0, scale_hu), body, ~body)
    return (pair, Volume(hu, GRID), Volume(raw, GRID)), scale_hu


def test_calibration_finds_the_intervals_of_laplace_errors():
    calibration = calibrate(case(seed)[0] for seed in range(2))
    (pair, sct, raw), scale_hu = case(5)
    widths = uncertainty_map(sct, raw, calibration).array
    assert widths == pytest.approx(math.log(10) * scale_hu, rel=0.08)
    for tissue in (sct.array < 250, sct.array > 250):
        assert np.mean((abs(sct.array - pair.ct_hu) <= widths)[tissue]) == pytest.approx(0.9, 0.015)


def test_a_method_with_no_error_of_its_own_is_calibrated_too():
    calibration = calibrate([(*case(0)[0][:2], None)])
    pair, sct, _ = case(5)[0]
    widths = uncertainty_map(sct, None, calibration).array
    assert np.mean(abs(sct.array - pair.ct_hu) <= widths) == pytest.approx(0.9, 0.015)


def test_there_is_no_calibration_without_validation_cases():
    assert calibrate([]) is None


@pytest.mark.parametrize("has_raw_error", [True, False])
def test_the_map_keeps_its_place_in_any_slab_size(monkeypatch, has_raw_error):
    coarse = GRID.enclosing((5, 2, 2))
    ramp = coarse.points_mm(np.moveaxis(np.indices(coarse.shape), 0, -1)).sum(axis=-1)
    places = GRID.points_mm(np.moveaxis(np.indices(GRID.shape), 0, -1)).sum(axis=-1)
    sct = Volume(places.astype(np.float32), GRID)
    raw = Volume(ramp.astype(np.float32) / 1000, coarse) if has_raw_error else None
    monkeypatch.setattr(uncertainty, "_SLAB_VOXELS", 3 * 60 * 60)
    law = Calibration(cases=1, power=1, scales=(10, 10, 10), highest_median_hu=0)
    expected = 10 * (3 + (places if has_raw_error else np.full(GRID.shape, math.sqrt(3))))
    inner = np.s_[1:-1, 1:-1, 1:-1]
    assert abs(uncertainty_map(sct, raw, law).array - expected)[inner].max() <= 0.51


def test_a_trained_model_covers_most_of_a_new_patient(tiny_model, tmp_path, cli):
    patient = tiny_phantom()
    write_image(patient.t1, tmp_path / "mr.mha")
    files = ("-o", tmp_path / "sct.mha", "--uncertainty", tmp_path / "uncertainty.nii.gz")
    assert cli("predict", tmp_path / "mr.mha", "--model", tiny_model, *files).status == 0
    sct, widths = (read_volume(path) for path in files[1::2])
    assert widths.grid.matches(patient.t1.grid)
    covered = abs(sct.array - patient.ct.array) <= widths.array
    assert 0.85 < covered[patient.body.array].mean() < 0.95
    assert not widths.array[:, 0, 0].any()


def test_a_failed_scan_gets_a_map_only_by_force(tiny_model, tmp_path):
    mr, path = tiny_phantom().t1, tmp_path / "uncertainty.mha"
    mr.array[10] = 0
    assert synthct.predict(mr, model=tiny_model, uncertainty=path, force=True).verdict == "fail"
    assert path.exists()
    synthct.predict(mr, model=tiny_model, uncertainty=path, overwrite=True)
    assert not path.exists()


def test_the_map_never_replaces_the_sct(tiny_model, tmp_path):
    path = tmp_path / "sct.mha"
    with pytest.raises(synthct.InputError, match="its own place"):
        synthct.predict(tiny_phantom().t1, path, model=tiny_model, uncertainty=path, overwrite=True)
    assert not path.exists()
