"""What the planning-CT route makes of a short CT, of new matter and of metal."""

import numpy as np
import pytest
from scipy import ndimage
from support.phantom_scans import distance_mm

import synthct
from synthct.core.scan import Scan
from synthct.core.structures import StructureSet
from synthct.core.verdict import overall
from synthct.imaging.phantom import pelvis_phantom
from synthct.io.images import read_volume
from synthct.sampling.resample import resample
from synthct.synthesis.planning_ct import Origin, Planning, adapt_planning_ct

PHANTOM = pelvis_phantom(spacing_mm=(6, 2.5, 2.5), extent_mm=(132, 300, 400), gas=False)
GRID, BODY, CT = PHANTOM.ct.grid, PHANTOM.body.array, PHANTOM.ct.array


def as_cbct(hu):
    """Another grey scale, cupping and noise."""
    cupping = 1 - 0.12 * np.exp(-((distance_mm(GRID, (0, 0, 0), axes=(0, 1)) / 120) ** 2))
    noise = np.random.default_rng(0).normal(0, 15, GRID.shape)
    return np.minimum(0.9 * (hu + 1000) * cupping - 1000 + noise, 3071).astype(np.float32)


def adapt(today, ct=CT, modality="CBCT"):
    """Return the sCT and its origins on the phantom's grid, and the checks by name."""
    ct = PHANTOM.ct.with_array(ct) if isinstance(ct, np.ndarray) else ct
    scan = Scan.of(PHANTOM.ct.with_array(today))
    result = adapt_planning_ct(scan, Planning(Scan.of(ct)), modality=modality)
    sct, origins = (
        resample(image, GRID, fill=fill, interpolation="nearest").array
        for image, fill in ((result.sct, -1000), (result.origins, 0))
    )
    return sct, origins, {check.name: check for check in result.checks}


def ball(centre_mm, radius_mm):
    return distance_mm(GRID, centre_mm) < radius_mm


def test_beyond_a_short_ct_an_mr_gives_water_and_no_repeated_bone():
    sct, origins, checks = adapt(PHANTOM.t1.array, PHANTOM.ct.crop(np.s_[9:, :, :]), "MR")
    inside = ndimage.binary_erosion(BODY, np.ones((1, 5, 5)))
    assert (sct[:7][inside[:7]] == 0).all()
    assert (origins[:7][inside[:7]] == Origin.GUESS).all()
    assert (origins[11:][inside[11:]] == Origin.PLANNING_CT).mean() > 0.99
    assert (sct[:7][~ndimage.binary_dilation(BODY, iterations=2)[:7]] == -1000).all()
    assert checks["coverage"].status == "review"


def test_what_neither_scan_shows_is_air():
    seen = distance_mm(GRID, (0, 0, 0), axes=(0, 1)) < 110
    cbct = np.where(seen, as_cbct(CT), -1000)
    sct, origins, checks = adapt(cbct, PHANTOM.ct.crop(np.s_[9:, :, :]))
    assert (sct[:7][~seen[:7]] == -1000).all()
    assert (origins[:7][(ball((0, 0, -50), 60) & BODY)[:7]] == Origin.TODAY).all()
    assert checks["coverage"].status == "review"


def test_a_bolus_has_its_own_density_and_not_that_of_stretched_fat():
    front_mm = GRID.points_mm(np.argwhere(BODY))[:, 1].min()
    bolus = ndimage.distance_transform_edt(~BODY, GRID.spacing_mm) <= 10
    bolus &= (CT < -150) & ball((0, front_mm, 0), 50)
    sct, origins, checks = adapt(as_cbct(np.where(bolus, 0, CT)))
    assert sct[bolus].mean() == pytest.approx(0, abs=30)
    assert (origins[bolus] == Origin.TODAY).mean() > 0.9
    assert overall(checks.values()) == "pass"


def test_lung_that_has_come_back_has_the_density_that_the_cbct_shows():
    lung, tumour = ball((60, -20, 0), 55), ball((60, -20, 0), 20)
    planned = np.where(tumour, 30, np.where(lung, -880, CT))
    sct, _, _ = adapt(as_cbct(np.where(tumour, -750, planned)), planned)
    assert sct[tumour].mean() == pytest.approx(-750, abs=40)


def test_a_bright_rim_leaves_no_trace():
    radial_mm = distance_mm(GRID, (0, 0, 0), axes=(0, 1))
    rim = (radial_mm > 85) & (radial_mm < 105) & ndimage.binary_erosion(np.abs(CT) < 150)
    glow = 900 * np.exp(np.minimum(radial_mm - 105, 0) / 5)
    sct, _, _ = adapt(np.where(radial_mm < 105, as_cbct(CT) + glow, -1000))
    assert np.percentile(np.abs(sct - CT)[rim], 99.5) < 60


def test_a_dark_band_between_prostheses_is_not_believed():
    metal = ball((-80, 0, 0), 20) | ball((80, 0, 0), 20)
    band = (distance_mm(GRID, (0, 0, 0), axes=(1, 2)) < 14) & ball((0, 0, 0), 55)
    planned = np.where(metal, 9000, CT)
    sct, _, checks = adapt(as_cbct(np.where(band, -900, planned)), planned)
    assert sct[band].mean() == pytest.approx(CT[band].mean(), abs=15)
    assert np.median(sct[metal]) == pytest.approx(9000, abs=1)
    assert "2 metal implant" in checks["metal"].message


def test_metal_that_only_one_scan_shows_is_as_today():
    metal = ball((60, -40, 0), 15)
    with_metal = np.where(metal, 9000, CT)
    sct, _, checks = adapt(as_cbct(with_metal))
    assert np.median(sct[metal]) > 2600
    assert checks["metal"].status == "review"
    sct, _, checks = adapt(as_cbct(CT), with_metal)
    assert sct[metal].mean() == pytest.approx(CT[metal].mean(), abs=50)
    assert checks["metal"].status == "pass"


def test_gold_markers_are_kept_and_named_and_still_pass():
    markers = ball((11, 1, 3), 3) | ball((-11, 6, 3), 3)
    planned = np.where(markers, 12000, CT)
    sct, _, checks = adapt(as_cbct(planned), planned)
    assert sct[markers].min() > 3071
    assert "2 piece" in checks["metal"].message
    assert overall(checks.values()) == "pass"


def test_the_void_round_an_implant_in_an_mr_does_not_become_gas():
    metal, void = ball((60, -40, 0), 12), ball((60, -40, 0), 28)
    sct, _, checks = adapt(np.where(void, 0, PHANTOM.t1.array), np.where(metal, 9000, CT), "MR")
    assert sct[void].min() > -200
    assert checks["metal"].status == "review"


def test_an_external_adds_to_the_outline_of_the_planning_ct_and_asks_for_review():
    foam = ball((0, -135, 0), 25) & ~BODY
    ct, external = PHANTOM.ct.with_array(np.where(foam, -700, CT)), BODY | foam
    planning = Planning(Scan.of(ct), structures=StructureSet.of({"Body": ct.with_array(external)}))
    result = adapt_planning_ct(Scan.of(ct.with_array(as_cbct(ct.array))), planning, modality="CBCT")
    assert np.median(resample(result.sct, GRID, fill=-1000).array[foam]) == pytest.approx(
        -700, abs=20
    )
    assert {check.name: check.status for check in result.checks}["external"] == "review"


@pytest.mark.slow
def test_a_real_head_keeps_its_forehead_and_grows_nothing_on_top(public_data):
    mr, ct, mask, planned = (
        read_volume(public_data("head-pair") / f"{name}.mha")
        for name in ("mr", "ct", "mask", "planning-ct")
    )
    result = synthct.predict(mr, planning_ct=planned)
    sct = resample(result.sct, mr.grid, fill=-1000).array
    tissue = ndimage.binary_erosion(ct.array > -200, border_value=1) & (mask.array > 0)
    assert (sct[tissue] < -500).sum() * mr.grid.voxel_volume_mm3 < 2000
    assert sct[-2].max() < 100
    assert sct[-1].max() < -900  # The MR shows only a marker tube there.
    assert result.verdict == "review"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "judged", "hu"), [("hips", "band", 32), ("shrunken-tumour", "new-lung", -780)]
)
def test_changes_in_real_trunks_come_out_within_50_hu(public_data, name, judged, hu):
    folder = public_data("faults") / name
    result = synthct.predict(folder / "cbct.mha", planning_ct=folder / "ct.mha")
    mask = read_volume(folder / f"{judged}.mha")
    sct = resample(result.sct, mask.grid, fill=-1000).array
    assert sct[mask.array > 0].mean() == pytest.approx(hu, abs=50)
    assert "metal implant" in result.reasons[0]


@pytest.mark.slow
def test_a_thin_chest_wall_comes_back(public_data):
    folder = public_data("faults") / "thin-chest-wall"
    result, ct = (
        synthct.predict(folder / "CBCT", planning_ct=folder / "CT"),
        read_volume(folder / "CT"),
    )
    assert np.abs(resample(result.sct, ct.grid, fill=-1000).array - ct.array).mean() < 10
    assert result.verdict == "pass"


def test_a_void_round_bone_on_an_mr_may_be_a_new_implant():
    hip = PHANTOM.structures["FemoralHead_L"].array
    void = ball(GRID.points_mm(np.argwhere(hip).mean(axis=0)), 38)
    sct, _, checks = adapt(PHANTOM.t1.array * ~void, modality="MR")
    assert (checks["metal"].status, sct[void].min() > -300) == ("review", True)
    assert adapt(PHANTOM.t1.array, modality="MR")[2]["metal"].status == "pass"


def test_a_ct_that_is_a_little_short_is_not_taken_for_a_cbct():
    noisy = CT + np.random.default_rng(0).normal(0, 5, GRID.shape).astype(np.float32)
    assert adapt(noisy, PHANTOM.ct.crop(np.s_[1:-1, :, :]))[2]["planning CT"].status == "pass"
