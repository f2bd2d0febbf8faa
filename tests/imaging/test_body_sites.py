"""The outline on generated chests, heads and legs with their equipment, and on real scans."""

import numpy as np
import pytest
from scipy import ndimage

from synthct.core.grid import Grid
from synthct.core.scan import Scan
from synthct.core.structures import Structure
from synthct.core.volume import Volume
from synthct.imaging.body import body_mask
from synthct.imaging.body.external import check_outline, find_external
from synthct.imaging.cbct_simulation import simulate_cbct
from synthct.imaging.morphology import axial, dilate, erode, fill_holes
from synthct.io.images import read_scan, read_volume


class Scene:
    """An image 120 mm long and 420 mm wide, with `x`, `y` and `z` in mm from its centre."""

    def __init__(self, pixel_mm=2.0, background=-1000.0):
        shape = (40, round(330 / pixel_mm), round(420 / pixel_mm))
        self.grid = Grid.from_axes(shape, spacing_mm=(3, pixel_mm, pixel_mm))
        self.z, self.y, self.x = (
            (at - size / 2 + 0.5) * step
            for at, size, step in zip(
                np.indices(shape, sparse=True), shape, self.grid.spacing_mm, strict=True
            )
        )
        self.values = np.full(shape, background, np.float32)
        self.body = np.zeros(shape, bool)

    def oval(self, half_x, half_y, *, x=0, y=0):
        return ((self.x - x) / half_x) ** 2 + ((self.y - y) / half_y) ** 2 <= 1

    def add(self, where, value, *, body=True):
        where = np.broadcast_to(where, self.grid.shape)
        self.values[where], self.body[where] = value, body

    def outline(self, modality="CT", box=np.s_[:, :, :]):
        image = Volume(self.values, self.grid).crop(box)
        return body_mask(Scan.of(image), modality=modality).array

    def assert_found(self, modality="CT", box=np.s_[:, :, :]):
        mask, body = self.outline(modality, box), self.body[box]
        voxel_cm3 = self.grid.spacing_mm.prod() / 1000
        assert (body & ~dilate(mask)).sum() * voxel_cm3 < 1
        assert (mask & ~dilate(body, 2)).sum() * voxel_cm3 < 1


def chest(wall_mm=25, pixel_mm=2.0):
    scene = Scene(pixel_mm)
    scene.add(scene.oval(150, 100), 30)
    scene.add(scene.oval(150 - wall_mm, 100 - wall_mm) & (abs(scene.x) > 25), -820)
    return scene


def head(pixel_mm=1.5):
    """It has a wide frontal sinus behind a wall of 7 mm, and ears of 4 mm."""
    scene = Scene(pixel_mm)
    scene.add(scene.oval(75, 95), 30)
    scene.add(scene.oval(71, 91) & ~scene.oval(64, 84), 1000)
    scene.add(scene.oval(68, 88) & (scene.y < -68) & (scene.z > 0), -1000)
    scene.add((abs(scene.x) < 95) & ~scene.body & (abs(scene.y) < 2.2) & (abs(scene.z) < 28), 30)
    return scene


@pytest.mark.parametrize("modality", ["CT", "CBCT"])
@pytest.mark.parametrize(("wall_mm", "pixel_mm"), [(7, 1), (8, 2), (12, 1.5), (12, 4)])
def test_a_thin_wall_and_its_lung_are_body(wall_mm, pixel_mm, modality):
    chest(wall_mm, pixel_mm).assert_found(modality)


def test_a_lung_that_the_image_cuts_open_is_body():
    chest().assert_found(box=np.s_[:, :100, :150])


@pytest.mark.parametrize("turns", [0, 1, 2], ids=["supine", "on the side", "prone"])
@pytest.mark.parametrize(("thickness_mm", "hu"), [(2, 500), (8, 100), (20, 0)])
def test_a_board_goes_though_no_gap_parts_it_from_the_skin(thickness_mm, hu, turns):
    scene = chest()
    scene.add(scene.y > 90, -1000, body=False)
    scene.add((scene.y > 90) & (scene.y < 90 + thickness_mm) & (abs(scene.x) < 190), hu, body=False)
    scene.values, scene.body = (np.rot90(a, turns, (1, 2)) for a in (scene.values, scene.body))
    scene.grid = Grid.from_axes(scene.body.shape, spacing_mm=scene.grid.spacing_mm)
    scene.assert_found()


def test_a_rail_goes_and_the_arm_that_lies_on_it_stays():
    scene = chest()
    scene.add(scene.oval(22, 22, x=180, y=80) & (scene.z > 35), 30)
    scene.add((abs(scene.x - 180) < 10) & (abs(scene.y - 111) < 10), 60, body=False)
    scene.assert_found()


def test_a_hard_curved_shell_goes():
    scene = head(pixel_mm=1)
    shell = scene.oval(124, 124, y=-26) & ~scene.oval(120, 120, y=-26) & (scene.y > 30)
    scene.add(shell, 700, body=False)
    scene.assert_found()


def test_a_cushion_as_dense_as_lung_goes():
    scene = Scene()
    scene.add(scene.y > -45, -850, body=False)
    for x in (-110, 110):
        scene.add(scene.oval(60, 70, x=x), 30)
    scene.assert_found()


def test_sinus_and_ears_stay_and_a_mask_goes():
    scene = head()
    mask = scene.oval(112, 103) & ~scene.oval(109.5, 100.5) & (scene.y < 60)
    scene.add(mask, 100, body=False)
    scene.add((abs(scene.x) < 5) & scene.oval(112, 103) & ~scene.body & (scene.y < 0), 30)
    scene.assert_found()


def test_an_open_mouth_does_not_let_the_outside_into_the_throat():
    scene = Scene()
    scene.add(scene.oval(75, 95), 30)
    throat = np.broadcast_to(scene.oval(12, 10), scene.grid.shape)
    scene.add(throat | ((abs(scene.x) < 20) & (scene.y < 0) & (abs(scene.z) < 12)), -1000)
    assert scene.outline()[throat].all()


def test_air_between_an_arm_and_the_chest_is_outside_even_where_they_enclose_it():
    scene = Scene()
    scene.add(scene.oval(110, 100, x=-40), 30)
    scene.add(scene.oval(35, 70, x=135), 30)
    scene.add((abs(abs(scene.y) - 35) < 12) & (abs(scene.x - 90) < 40) & (scene.z > 0), 30)
    scene.assert_found()


def test_air_between_two_legs_is_outside_in_a_tight_crop():
    scene = Scene()
    for x in (-85, 85):
        scene.add(scene.oval(70, 70, x=x), 30)
    scene.assert_found(box=np.s_[:, 60:105, 60:150])


def test_bolus_and_metal_are_inside():
    scene = chest()
    scene.add(scene.oval(160, 110) & ~scene.body & (scene.y < -80) & (abs(scene.z) < 40), 0)
    scene.add(scene.oval(15, 15, y=60), 30000)
    scene.assert_found()


def mr_head(skin, *, noise):
    scene = Scene(1.5, background=0.0)
    scene.add(scene.oval(75, 95), skin)
    scene.add(scene.oval(69, 89), 0)
    scene.add(scene.oval(61, 81), 100)
    scene.noise = np.random.default_rng(0).normal(0, noise, (2, *scene.grid.shape))
    return scene


def assert_found_in_mr(scene):
    scene.values = np.hypot(scene.values + scene.noise[0], scene.noise[1])
    scene.assert_found("MR")


def test_a_fat_suppressed_scalp_is_body():
    assert_found_in_mr(mr_head(3, noise=0.2))


def test_dim_end_slices_keep_their_outline():
    scene = mr_head(40, noise=1.5)
    scene.values[:4] *= np.array([0.12, 0.2, 0.35, 0.6])[:, None, None]
    assert_found_in_mr(scene)


def test_ghosts_and_the_rods_of_a_frame_are_not_body():
    scene = mr_head(120, noise=1)
    scene.values += 9 * np.exp(-((scene.y / 25) ** 2) - (scene.x / 130) ** 2) * ~scene.body
    scene.add(scene.oval(2.5, 2.5, x=100, y=70), 150, body=False)
    assert_found_in_mr(scene)


def test_a_frames_tube_close_to_the_skin_is_not_body():
    scene = mr_head(120, noise=1)
    scene.add((abs(scene.x - 84) < 2) & (abs(scene.y) < 60) & (abs(scene.z) < 4), 150, body=False)
    scene.values += 6 * scene.oval(8, 10, x=80) * ~scene.body
    assert_found_in_mr(scene)


def checked(scene, ours, external):
    volumes = (Volume(array, scene.grid) for array in (ours, external))
    return check_outline(*volumes, ct=Volume(scene.values, scene.grid))


def test_an_external_that_is_loose_or_short_changes_nothing():
    scene = chest()
    result = checked(scene, scene.body, dilate(scene.body, 6) & (scene.z > 0))
    assert np.array_equal(result.body.array, scene.body)
    assert (result.check.status, result.notes) == ("pass", ())


def test_an_external_adds_a_lost_lung_and_takes_no_arm_away():
    scene = chest()
    trunk, lung = scene.body.copy(), (scene.values == -820) & (scene.x > 0)
    scene.add(scene.oval(20, 20, x=180), 30)
    result = checked(scene, scene.body & ~lung, trunk)
    assert np.array_equal(result.body.array, scene.body)
    assert result.beyond_cm3 == pytest.approx(np.pi * 2**2 * 12, rel=0.03)
    assert result.check.status == "review"


def test_the_external_is_found_by_its_type_before_its_name():
    region = Volume(np.ones((1, 1, 1), bool), Grid.from_axes((1, 1, 1), spacing_mm=(1, 1, 1)))
    organ, named = Structure("Vertebral body", region), Structure("BODY", region)
    typed = Structure("Skin", region, kind="EXTERNAL")
    assert find_external([organ, named, typed]) is typed
    assert find_external([organ, named]) is named
    assert find_external([organ]) is None


def real(path, modality):
    image = axial(read_volume(path))
    return image, body_mask(Scan.of(image), modality=modality).array


def cm3(mask, image):
    return mask.sum() * image.grid.spacing_mm.prod() / 1000


@pytest.mark.slow
@pytest.mark.parametrize(("name", "modality"), [("ct", "CT"), ("mr", "MR")])
def test_a_real_forehead_is_whole(public_data, name, modality):
    ct = axial(read_volume(public_data("head-pair") / "ct.mha"))
    _, mask = real(public_data("head-pair") / f"{name}.mha", modality)
    head = erode(fill_holes(ct.array > -300), 3)
    assert cm3((head & ~mask)[12:26], ct) < 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("archive", "path", "couch_row"),
    [("pancreas-ct-cbct", "CT", 378), ("sites", "thorax-tumour/ct.mha", 206)],
)
def test_real_lungs_stay_and_boards_go(public_data, archive, path, couch_row):
    ct, mask = real(public_data(archive) / path, "CT")
    assert cm3(mask[:, couch_row:], ct) < 2
    trunk = erode(fill_holes(dilate(erode(ct.array[:, : couch_row - 4] > -300, 2), 2)))
    assert cm3(trunk & ~mask[:, : couch_row - 4], ct) < 1


@pytest.mark.slow
def test_no_loose_part_of_a_real_couch_is_body(public_data):
    ct, mask = real(public_data("sites") / "trunk-female" / "ct.mha", "CT")
    sizes = np.sort(np.bincount(ndimage.label(mask)[0][mask]))
    assert cm3(sizes[:-1], ct) < 1


@pytest.mark.slow
def test_the_dim_first_slices_of_a_real_mr_are_whole(public_data):
    _, mask = real(public_data("sites") / "abdomen-fat-suppressed" / "mr.mha", "MR")
    areas = mask.sum(axis=(1, 2))
    assert areas[:6].min() > 0.97 * areas[8]


@pytest.mark.slow
def test_a_real_flair_has_the_outline_of_the_same_heads_t1(public_data):
    t1, flair = (real(public_data("heads") / f"b-{name}.mha", "MR") for name in ("t1", "flair"))
    assert cm3(flair[1], flair[0]) == pytest.approx(cm3(t1[1], t1[0]), rel=0.03)


@pytest.mark.slow
def test_a_lung_that_a_cbct_cuts_open_is_body(public_data):
    ct = read_scan(public_data("sites") / "thorax-contrast" / "ct.mha").volume
    cbct = simulate_cbct(ct, seed=7)
    lungs = erode(fill_holes(ct.array > -300) & (ct.array < -600), 2) & cbct.field_of_view.array
    assert cm3(lungs, ct) > 1000
    assert cm3(lungs & ~body_mask(cbct, modality="CBCT").array, ct) < 1
