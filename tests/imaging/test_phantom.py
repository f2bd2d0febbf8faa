import numpy as np
import pytest

from synthct.imaging.bias import correct_bias
from synthct.imaging.phantom import pelvis_phantom


@pytest.mark.parametrize("spacing_mm", [(4, 4, 4), (6, 2.5, 3)])
def test_the_marker_is_on_the_left_and_brightest_in_every_image(spacing_mm):
    phantom = pelvis_phantom(3, spacing_mm=spacing_mm)
    assert phantom.marker_mm[0] > 50
    for image in (phantom.ct, phantom.t1, phantom.truefisp, phantom.cbct):
        at = image.grid.points_mm(np.unravel_index(image.array.argmax(), image.grid.shape))
        assert np.linalg.norm(at - phantom.marker_mm) < 8


def test_a_seed_is_one_patient_with_or_without_gas():
    first, again, other = (pelvis_phantom(seed, spacing_mm=(6, 6, 6)) for seed in (1, 1, 2))
    filled = pelvis_phantom(1, spacing_mm=(6, 6, 6), gas=False)
    assert np.array_equal(first.t1.array, again.t1.array)
    assert (first.body.array != other.body.array).any()
    changed = np.abs(filled.ct.array - first.ct.array) > 500
    assert changed.any()
    assert first.structures["Rectum"].array[changed].all()


@pytest.mark.slow
def test_bias_correction_removes_most_of_a_known_gradient():
    phantom = pelvis_phantom(spacing_mm=(6, 6, 6))
    biased = phantom.t1.array * np.linspace(0.5, 1.5, phantom.t1.grid.shape[2])
    corrected = correct_bias(phantom.t1.with_array(biased), mask=phantom.body).array
    muscle = np.abs(phantom.ct.array - 45) < 15
    before, after = (
        np.subtract(*np.percentile(image[muscle], [75, 25])) for image in (biased, corrected)
    )
    assert after < before / 3
