import numpy as np
import pytest
from support.tiny_models import tiny_phantom

import synthct
from synthct.core.errors import InputError
from synthct.core.grid import Grid
from synthct.core.structures import StructureSet
from synthct.core.volume import Volume
from synthct.io.images import read_scan, write_image

GRID = Grid.from_axes((20, 100, 120), spacing_mm=(3, 2, 2), origin_mm=(-119, -99, -28.5))
X, Y, Z = np.moveaxis(GRID.points_mm(np.moveaxis(np.indices(GRID.shape), 0, -1)), -1, 0)
BODY, MUSCLE = np.hypot(X, 1.25 * Y) < 100, np.hypot(X, 1.25 * Y) < 82
GAS = np.hypot(X, Y - 30) < 12
FEMUR, MARROW = np.hypot(X - 45, Y) < 16, np.hypot(X - 45, Y) < 8
FAT = BODY & ~MUSCLE | MARROW
WATER = MUSCLE & ~GAS & ~FEMUR


def mr(water, fat):
    noise = np.random.default_rng(0).normal(0, 8, (2, *GRID.shape))
    return Volume(np.hypot(water * WATER + fat * FAT + noise[0], noise[1]), GRID)


def share(result, inside, hu):
    return np.mean(result.sct.array[inside] == hu)


def test_a_t1_gets_water_and_gas_but_its_dark_bone_is_no_gas():
    result = synthct.predict(mr(300, 900), bulk=True)
    assert (result.verdict, result.provenance.method) == ("review", "bulk")
    assert min(share(result, ~BODY, -1000), share(result, BODY & ~GAS, 0)) > 0.97
    assert share(result, GAS, -1000) > 0.7
    assert share(result, FEMUR, 0) == 1


def test_dixon_images_give_fat():
    result = synthct.predict({"water": mr(500, 30), "fat": mr(30, 900)}, bulk=True)
    assert min(share(result, FAT, -100), share(result, WATER, 0)) > 0.95


def test_a_scan_with_suppressed_fat_gets_no_gas():
    result = synthct.predict(mr(500, 120), bulk=True)
    assert share(result, MUSCLE, 0) == 1
    assert "Gas is left as water" in result.reasons[0]


def test_the_smallest_assigned_structure_wins(cli, tmp_path):
    write_image(mr(300, 900), tmp_path / "mr.mha")
    for name, inside in {"Femur_L": FEMUR, "Nail": MARROW}.items():
        write_image(Volume(inside, GRID), tmp_path / "masks" / f"{name}.mha")
    command = ("predict", tmp_path / "mr.mha", "--bulk", "--structures", tmp_path / "masks")
    command += ("-o", tmp_path / "sct.mha")
    for wrong, named in {
        "Nail": "unclear",
        "Nail=8,000": "unclear",
        "Nale=9": "'Nail'",
        "Nail=-2000": "-1024",
    }.items():
        assert named in cli(*command, "--assign", wrong).err
    assert cli(*command, "--assign", "Nail=8000", "--assign", "femur l=350").status == 0
    written = read_scan(tmp_path / "sct.mha")
    assert {*written.volume.array[MARROW]} == {8000}
    assert {*written.volume.array[FEMUR & ~MARROW]} == {350}
    assert written.provenance.settings["assigned_hu"] == [8000, 350]


def test_a_structure_of_another_frame_or_place_is_never_assigned():
    scan = Volume(mr(300, 900).array, GRID.moved(np.eye(4), frame_uid="1.1"))
    for shift_mm, frame_uid, named in ((0, "1.2", "different frames"), (900, "1.1", "no voxel")):
        grid = GRID.moved(np.eye(4) + shift_mm * np.eye(4, k=3), frame_uid=frame_uid)
        structures = StructureSet.of({"Bone": Volume(FEMUR, grid)})
        with pytest.raises(InputError, match=named):
            synthct.predict(scan, bulk=True, structures=structures, assign={"Bone": 350})


def test_bulk_is_for_an_mr_alone():
    with pytest.raises(InputError, match="not an MR"):
        synthct.predict(Volume(1000.0 * BODY - 1000, GRID), bulk=True)
    with pytest.raises(InputError, match="Choose one route"):
        synthct.predict(mr(300, 900), bulk=True, model="t1-limbs")


@pytest.mark.slow
def test_values_are_assigned_with_a_model_and_with_a_planning_ct(tiny_model):
    phantom = tiny_phantom()
    ball = phantom.structures["Prostate"].array
    options = {"structures": phantom.structures, "assign": {"Prostate": 5000}}
    by_model = synthct.predict(phantom.t1, model=tiny_model, **options)
    assert np.array_equal(by_model.sct.array == 5000, ball)
    adapted = synthct.predict(phantom.cbct, planning_ct=phantom.ct, **options)
    assert adapted.verdict == adapted.provenance.verdict == "review"
    assigned = adapted.sct.array == 5000
    assert assigned.sum() == pytest.approx(ball.sum(), rel=0.15)
    assert {*adapted.origins.array[assigned]} == {3}
