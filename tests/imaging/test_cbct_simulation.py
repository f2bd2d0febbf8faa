import numpy as np
import pytest
from support.phantom_scans import distance_mm

from synthct.core.errors import InputError
from synthct.imaging.body import grey_scale
from synthct.imaging.cbct_simulation import simulate_cbct
from synthct.imaging.cbct_simulation.cone_beam import SOURCE_MM, Detector, project, reconstruct
from synthct.imaging.field_of_view import field_of_view
from synthct.imaging.phantom import pelvis_phantom

PHANTOM = pelvis_phantom(spacing_mm=(6, 4, 4), extent_mm=(48, 260, 380))


@pytest.mark.slow
def test_a_ball_projects_to_its_chords_and_reconstructs_to_its_density():
    axes = tuple(2.0 * np.arange(-size, size + 1) for size in (35, 40, 25))
    y, x, z = np.meshgrid(*axes, indexing="ij")
    distance = np.sqrt((x + 20) ** 2 + (y - 12) ** 2 + (z - 6) ** 2)
    ball = 0.02 * np.clip((30 - distance) / 2 + 0.5, 0, 1)
    detector = Detector(np.arange(-90, 90, 2.0), np.arange(-50, 50, 2.0))
    projections = project(ball, axes, 2 * np.pi * np.arange(90) / 90, detector)

    # The first view's source is on the negative x axis.
    rays = np.stack(
        np.meshgrid([SOURCE_MM], detector.across_mm, detector.along_mm, indexing="ij"), -1
    )[0]
    miss = np.linalg.norm(np.cross(rays, (SOURCE_MM - 20, 12, 6)), axis=-1) / np.linalg.norm(
        rays, axis=-1
    )
    chords = 2 * np.sqrt(np.maximum(30**2 - miss**2, 0))
    assert projections[0][miss < 25] == pytest.approx(0.02 * chords[miss < 25], rel=0.03)
    image = reconstruct(projections, axes, detector, radius_mm=70)
    assert image[distance < 24] == pytest.approx(0.02, rel=0.03)
    assert np.abs(image[distance > 36]).mean() < 2e-4


@pytest.mark.slow
def test_each_seed_is_another_scanner_showing_the_same_patient():
    first, again, other = (simulate_cbct(PHANTOM.ct, seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(first.volume.array, again.volume.array)
    assert np.abs(first.volume.array - other.volume.array).mean() > 20
    for scan in (first, other):
        seen = scan.field_of_view.array
        cbct, ct = scan.volume.array[seen], PHANTOM.ct.array[seen]
        air, water = grey_scale(scan.volume.array)
        assert np.corrcoef(cbct, ct)[0, 1] > 0.7
        assert np.abs(1000 * (cbct - water) / (water - air) - ct).mean() > 20


@pytest.mark.slow
def test_a_narrow_field_is_padded_and_can_be_found_from_the_voxels():
    scan = simulate_cbct(PHANTOM.ct, seed=2, diameter_mm=180)
    seen = scan.field_of_view.array
    assert seen[4].sum() * 16 == pytest.approx(np.pi * 90**2, rel=0.03)
    assert np.ptp(scan.volume.array[~seen]) == 0
    assert (field_of_view(scan.of(scan.volume), modality="CBCT").array != seen).mean() < 0.01


@pytest.mark.slow
def test_two_prostheses_stay_bright_and_have_a_dark_band_between_them():
    grid = PHANTOM.ct.grid
    metal = np.any([distance_mm(grid, (x, 0, 0)) < 22 for x in (-90, 90)], axis=0)
    ct = PHANTOM.ct.with_array(np.where(metal, 9000, PHANTOM.ct.array))
    plain, streaked = (
        simulate_cbct(image, seed=1, diameter_mm=450, centre_mm=(0, 0, 0)).volume.array
        for image in (PHANTOM.ct, ct)
    )
    between, beside = (distance_mm(grid, (0, y, 0)) < 12 for y in (0, 60))
    assert np.median((streaked - plain)[metal]) > 2000
    assert (streaked - plain)[between].mean() < (streaked - plain)[beside].mean() - 200


def test_an_image_without_tissue_is_refused():
    with pytest.raises(InputError, match="in HU"):
        simulate_cbct(PHANTOM.ct.with_array(PHANTOM.ct.array - 5000), seed=0)
