import csv

import numpy as np
import pytest
from support.rt_plans import FRAME, ball, plan_of, proton_dataset, saved

import synthct
from synthct.core.errors import InputError
from synthct.core.grid import Grid
from synthct.core.volume import Volume
from synthct.dosimetry.density import StoppingCurve
from synthct.io.dicom.header import item
from synthct.io.images import write_image

LINEAR = StoppingCurve(points=((-1000, 0), (1000, 2)))
GRID = Grid.from_axes(
    (30, 200, 30), spacing_mm=(4, 2, 4), origin_mm=(-58, -59, -58), frame_uid=FRAME
)
# NIST PSTAR's CSDA ranges in water, mostly between the points of our own table.
PSTAR_MM = {70: 40.80, 115: 98.88, 160: 176.53, 185: 227.02, 230: 329.49}


def tank(slab_hu=0, columns=slice(2, -2)):
    """Water from y = -40 mm on, with a slab from -20 to 0 mm."""
    voxels = np.full(GRID.shape, -1000.0)
    voxels[2:-2, 10:-2, 2:-2] = 0
    voxels[5:-5, 20:30, columns] = slab_hu
    return Volume(voxels, GRID)


def traced(dataset, folder, ct=None, sct=None, **options):
    images = (ct or tank(), sct or tank())
    return synthct.dose.range(*images, saved(dataset, folder), stopping_curve=LINEAR, **options)


@pytest.mark.parametrize(("mev", "range_mm"), PSTAR_MM.items())
def test_ranges_in_water_are_those_of_pstar(tmp_path, mev, range_mm):
    result = traced(proton_dataset(mev), tmp_path)
    assert result.beams[0].mean_depth_mm == pytest.approx(range_mm, abs=0.1)
    assert (result.beams[0].mean_shift_mm, result.verdict) == (0, "pass")


@pytest.mark.parametrize(
    ("hu", "shift_mm", "verdict"),
    [
        (500, -10, "fail"),
        (-700, 14, "fail"),
        (-1000, 20, "fail"),
        (100, -2, "review"),
        (50, -1, "pass"),
    ],
)
def test_a_slab_shifts_the_range_by_its_water_equivalent(tmp_path, hu, shift_mm, verdict):
    result = traced(proton_dataset(), tmp_path, sct=tank(hu, slice(5, -5)))
    assert result.beams[0].mean_shift_mm == pytest.approx(shift_mm, abs=0.05)
    assert result.verdict == verdict


def test_spots_are_weighted_and_lie_where_the_plan_puts_them(tmp_path):
    dataset = proton_dataset(spots=[(20, 10, 1), (-20, 10, 9)])
    (beam,) = traced(dataset, tmp_path, sct=tank(500, slice(15, -2))).beams
    assert (beam.mean_shift_mm, beam.p95_shift_mm) == pytest.approx((-1, 10), abs=0.01)
    assert beam.beyond_tolerance_percent == pytest.approx(10)
    y = PSTAR_MM[160] - 40
    assert beam.rays.end_mm[0] == pytest.approx([20 + y / 100, y, 10 + y / 250], abs=0.1)


def test_a_range_shifter_counts_while_it_is_in_and_needs_its_thickness(tmp_path):
    dataset = proton_dataset()
    beam, setting = dataset.IonBeamSequence[0], item(RangeShifterSetting="IN")
    beam.RangeShifterSequence = [item(RangeShifterNumber=1)]
    beam.IonControlPointSequence[0].RangeShifterSettingsSequence = [setting]
    with pytest.raises(InputError, match="range shifter without its water-equivalent thickness"):
        traced(dataset, tmp_path)
    setting.RangeShifterWaterEquivalentThickness = 57.0
    for setting.RangeShifterSetting, less_mm in (("IN", 57), ("OUT", 0)):
        depth_mm = traced(dataset, tmp_path).beams[0].mean_depth_mm
        assert depth_mm == pytest.approx(PSTAR_MM[160] - less_mm, abs=0.1)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"RadiationType": "ION"}, "ION radiation"),
        ({"ScanMode": "NONE"}, "scan mode 'NONE'"),
        ({"NumberOfCompensators": 1}, "a compensator"),
        ({"IonBeamLimitingDeviceSequence": [item(RTBeamLimitingDeviceType="MLCX")]}, "MLCX"),
        ({"NumberOfBlocks": 1}, "aperture"),
    ],
)
def test_what_is_not_modelled_is_refused_before_the_images_are_read(tmp_path, change, named):
    dataset = proton_dataset()
    dataset.IonBeamSequence[0].update(item(**change))
    with pytest.raises(InputError, match=named):
        traced(dataset, tmp_path, ct="no such CT")


def test_what_one_image_lacks_never_passes(tmp_path):
    short = tank().crop((slice(16), slice(None), slice(None)))
    assert (
        "100% of a beam"
        in traced(proton_dataset(spots=[(0, 20, 1)]), tmp_path, sct=short).reasons[0]
    )
    masked = tank()
    masked.array[2:-2, 2:4, 2:-2] = 0
    result = traced(proton_dataset(), tmp_path, ct=masked)
    assert result.beams[0].mean_shift_mm == 0
    assert "4.0 mm of water" in result.reasons[0]


@pytest.mark.parametrize("plan", [None, plan_of(isocentre_mm=np.tile([0.0, 40, 0], (2, 1)))])
def test_without_protons_the_depth_of_the_target_is_compared_from_all_round(plan):
    structures = None if plan else {"PTV": ball(tank(), 10, (0, 40, 0))}
    result = synthct.dose.range(
        tank(), tank(500), plan, structures=structures, stopping_curve=LINEAR
    )
    front, left, back = (result.beams[n] for n in (0, 6, 12))
    assert [beam.gantry_deg for beam in (front, left, back)] == [0, 90, 180]
    assert (front.mean_depth_mm, left.mean_depth_mm) == pytest.approx((80, 52), abs=1)
    assert [beam.mean_shift_mm for beam in (front, left, back)] == pytest.approx(
        [10, 0, 0], abs=0.01
    )
    assert result.verdict == "fail"


def test_the_command_writes_its_result_and_says_what_it_is_not(cli, tmp_path):
    write_image(tank(), tmp_path / "ct.mha")
    write_image(tank(1000), tmp_path / "sct.mha")
    (tmp_path / "curve.toml").write_text("points = [[-1000, 0], [0, 1], [1000, 1.25]]")
    done = cli(
        *("dose", "range", tmp_path / "ct.mha", tmp_path / "sct.mha"),
        *(saved(proton_dataset(), tmp_path), "--stopping-curve", tmp_path / "curve.toml"),
        *("-o", tmp_path / "out", "--json"),
    )
    assert (done.status, done.json["verdict"]) == (3, "fail")
    assert done.json["beams"][0]["mean_shift_mm"] == pytest.approx(-5, abs=0.01)
    (row,) = csv.DictReader((tmp_path / "out" / "rays.csv").read_text("utf-8-sig").splitlines())
    assert float(row["shift_mm"]) == -5
    assert "not a proton dose" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_a_real_plan_has_every_spot_traced(public_data):
    folder = public_data("more-plans") / "proton-head"
    ct = synthct.read_scan(folder / "ct.mha").volume
    result = synthct.dose.range(folder / "ct.mha", ct, folder / "RP.dcm")
    assert [(beam.spots, beam.mean_shift_mm) for beam in result.beams] == [
        (659, 0),
        (624, 0),
        (624, 0),
    ]
    assert result.verdict == "pass"
