import numpy as np
import pytest
from support.phantom_scans import distance_mm

from synthct.core.grid import Grid
from synthct.core.volume import Volume
from synthct.imaging.metal import find_metal, shadow
from synthct.imaging.morphology import on_axes_of

GRID = Grid.from_axes((40, 130, 190), spacing_mm=2, origin_mm=(-189, -129, -39))
HEAD, TRUNK = (distance_mm(GRID, (0, 0, 0), axes=(0, 1)) < radius for radius in (85, 125))


def ball(centre_mm, radius_mm):
    return distance_mm(GRID, centre_mm) < radius_mm


def found(body, metal, hu=9000):
    image = Volume(np.where(metal, hu, np.where(body, 0, -1000)), GRID)
    return find_metal(image, body=Volume(body, GRID))


@pytest.mark.parametrize(
    ("body", "metal", "status"),
    [
        (TRUNK, ball((1, 1, 1), 3) | ball((15, 1, 1), 3), "pass"),
        (HEAD, ball((21, -55, 1), 9), "pass"),
        (HEAD, ball((21, 55, 1), 9), "review"),
        (HEAD, distance_mm(GRID, (0, -30, 0), axes=(0, 1)) < 5, "review"),
        (TRUNK, ball((21, -85, 1), 9), "review"),
    ],
    ids=["markers", "crown", "screw in the neck", "nail in a limb", "port in the chest"],
)
def test_only_an_implant_asks_for_review(body, metal, status):
    assert found(body, metal).check(image="It", remedy="").status == status


def test_a_piece_has_its_size_place_and_peak_in_any_axis_order():
    image = Volume(np.where(ball((61, 21, 1), 20), 9000, 0), GRID)
    sagittal = GRID.reordered(np.eye(3))
    body = on_axes_of(Volume(TRUNK, GRID), sagittal)
    (piece,) = find_metal(on_axes_of(image, sagittal), body=body).pieces
    assert piece.volume_cm3 == pytest.approx(4 / 3 * np.pi * 2**3, rel=0.03)
    assert (piece.centre_mm, piece.peak_hu) == ((61, 21, 1), 9000)


def test_bone_and_what_lies_outside_the_body_are_not_the_patients_metal():
    assert not found(TRUNK, ball((0, 0, 0), 20), hu=2200).pieces
    assert not found(HEAD, ball((130, 0, 0), 20)).pieces


def test_the_shadow_joins_two_pieces_and_leaves_the_rest():
    metal = ball((-80, 0, 0), 10) | ball((80, 0, 0), 10)
    hidden = shadow(Volume(metal, GRID), modality="CBCT").array
    assert hidden[ball((0, 0, 0), 10)].all()
    assert not hidden[ball((0, 60, 0), 15) | ball((0, 0, 30), 8)].any()


@pytest.mark.parametrize("modality", ["MR", "CBCT"])
def test_markers_on_opposite_sides_hide_nothing_between_them(modality):
    metal = ball((-121, 1, 1), 2) | ball((121, 1, 1), 2)
    assert not shadow(Volume(metal, GRID), modality=modality).array[ball((0, 0, 0), 100)].any()
