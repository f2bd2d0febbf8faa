import json
import math

import numpy as np
import pytest

from synthct import Grid, InputError, Volume
from synthct.metrics.image import image_scores
from synthct.metrics.ssim import ms_ssim_levels, shifted_hu


def volumes(*arrays):
    return [Volume(a, Grid.from_axes(a.shape, spacing_mm=(3, 1, 1))) for a in arrays]


def official_case(rng, shape, dtype, offset, amplitude, gain, bias, noise, centre, radii):
    random = np.random.default_rng(rng)
    frequencies, phases = random.uniform(0.5, 3.0, (4, 3)), random.uniform(0, 2 * np.pi, 4)
    first, second = random.standard_normal(shape), random.standard_normal(shape)
    u = np.stack(np.meshgrid(*[(2 * np.arange(n) + 1) / n - 1 for n in shape], indexing="ij"), -1)
    ct = offset + amplitude * np.cos(np.pi * u @ frequencies.T + phases).mean(-1) + 20 * first
    sct = gain * ct + bias + noise * second
    if dtype == "int16":
        ct, sct = np.rint(ct).astype(dtype), np.rint(sct).astype(dtype)
    return ct, sct, (((u - centre) / radii) ** 2).sum(-1) <= 1


@pytest.mark.parametrize("number", range(6))
def test_scores_equal_those_of_the_official_code(shared, number):
    case = json.loads((shared / "spec" / "metric_values.json").read_text())["cases"][number]
    ct, sct, inside = official_case(**case["recipe"])
    assert inside.sum() == case["input_check"]["mask_voxels"]
    levels = ms_ssim_levels(shifted_hu(ct, inside), shifted_hu(sct, inside), inside)
    assert levels == pytest.approx(case["ms_ssim_levels"], abs=1e-6)
    ct, sct, mask = volumes(ct, sct, inside)
    scores = image_scores(ct, sct, mask=mask)
    for name, expected in case["expected"].items():
        expected = math.nan if expected is None else expected
        assert getattr(scores, name) == pytest.approx(expected, abs=1e-6, nan_ok=True), name


def test_errors_are_split_by_the_tissue_of_the_real_ct():
    ct = np.array([-900, -200, 250, 251, 30000], np.int16).reshape(1, 1, 5)
    sct = np.array([-890, -220, 290, 51, -30000], np.int16).reshape(1, 1, 5)
    ct, sct, mask = volumes(ct, sct, np.ones(ct.shape, np.uint8))
    found = image_scores(ct, sct, mask=mask).tissues
    assert {name: (t.voxels, t.mae, t.mean_error) for name, t in found.items()} == {
        "gas": (1, 10, 10),
        "soft_tissue": (2, 30, 10),
        "bone": (2, 30100, -30100),
    }


def test_nothing_outside_the_mask_matters():
    random = np.random.default_rng(0)
    ct, sct = random.normal(0, 300, (2, 20, 20, 20))
    inside = np.pad(np.ones((12, 12, 12), bool), 4)

    def score(*arrays):
        ct, sct, mask = volumes(*arrays)
        return image_scores(ct, sct, mask=mask)

    plain = score(ct, sct, inside)
    assert score(np.where(inside, ct, 3000), np.where(inside, sct, np.nan), inside) == plain
    margins = score(*(np.pad(a, 5, constant_values=-1000) for a in (ct, sct)), np.pad(inside, 5))
    for name in ("mae", "psnr", "ssim"):
        assert getattr(margins, name) == pytest.approx(getattr(plain, name))


def test_equal_images_score_perfectly():
    ct, mask = volumes(np.random.default_rng(0).normal(0, 300, (8, 8, 8)), np.ones((8, 8, 8), bool))
    scores = image_scores(ct, ct, mask=mask)
    assert (scores.mae, scores.psnr) == (0, math.inf)
    assert (scores.ssim, scores.ms_ssim) == pytest.approx((1, 1))


@pytest.mark.parametrize(("value", "inside", "cause"), [(0, 0, "empty"), (np.nan, 1, "NaN")])
def test_an_empty_mask_or_a_nan_is_refused(value, inside, cause):
    ct, sct, mask = volumes(*(np.full((8, 8, 8), fill) for fill in (0, value, inside)))
    with pytest.raises(InputError, match=cause):
        image_scores(ct, sct, mask=mask)
