import subprocess

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.rt_shapes import (
    centred_grid,
    centroid_mm,
    circle,
    contoured,
    dicom_series,
    sampled,
    sphere,
    validator_errors,
    volume_mm3,
)
from support.strategies import grids

from synthct import InputError, Volume
from synthct.core.structures import DensityOverride, Structure, StructureSet
from synthct.io.images import read_mask, read_scan, write_image
from synthct.io.rt.objects import item
from synthct.io.rt.structure_writer import write_structures
from synthct.io.rt.structures import read_structures
from synthct.io.rt.tracing import trace
from synthct.sampling.rasterise import rasterise

GRID = centred_grid((5, 60, 60), (2, 1, 1), frame_uid="1.2")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return dicom_series(tmp_path_factory.mktemp("ct") / "ct", GRID, name="Müller^Zoë")


def drawn(tmp_path, image, **contours):
    """Read a structure set whose structures have these (type, points) contours."""
    path = tmp_path / "structures.dcm"
    placeholders = tuple(contoured([circle(5, 0)], name=name) for name in contours)
    write_structures(StructureSet(placeholders), path, image=image)
    dataset = pydicom.dcmread(path)
    for drawing, loops in zip(dataset.ROIContourSequence, contours.values(), strict=True):
        drawing.ContourSequence = [
            item(ContourGeometricType=kind, ContourData=points.round(3).ravel().tolist())
            for kind, points in loops
        ]
    dataset.ROIContourSequence = dataset.ROIContourSequence[::-1]
    dataset.save_as(path)
    return read_structures(path)


@given(grids(), st.integers(0, 100))
def test_tracing_and_rasterising_give_the_mask_back(grid, seed):
    mask = Volume(np.random.default_rng(seed).random(grid.shape) < 0.5, grid)
    assert np.array_equal(rasterise(Structure("noise", trace(mask)), grid).array, mask.array)


@pytest.mark.parametrize("position", ["HFS", "FFS", "HFP", "FFP"])
def test_a_marker_keeps_its_place_in_every_position(tmp_path, position):
    marker = sampled(lambda x, y, z: (abs(x - 12) < 3) & (abs(y + 7) < 2) & (z > 1), GRID)
    image = dicom_series(tmp_path / "ct", GRID, position=position, values=marker.array * 1000)
    path = tmp_path / "structures.dcm"
    write_structures(StructureSet.of({"marker": marker}), path, image=image)
    found = rasterise(read_structures(path).named("Marker"), image.grid)
    assert centroid_mm(found) == pytest.approx([12, -7, 3])
    assert np.array_equal(found.array, image.volume.array > 500)


def test_other_programs_accept_what_is_written(tmp_path, image, program):
    ring = sampled(lambda x, y, z: (abs(np.hypot(x - 3, y) - 15) < 5) & (z < 1), GRID)
    override = DensityOverride("electron", 0.6)
    listed = Structure("ring", ring, "PTV", override, (1, 2, 3)), sphere(4, name="膀胱")
    path = tmp_path / "structures.dcm"
    write_structures(StructureSet(listed), path, image=image)
    assert validator_errors(program("dciodvfy", package="dicom3tools"), path) == []
    found = read_structures(path)
    first, second = found.structures
    assert (first.kind, first.density_override, first.colour) == ("PTV", override, (1, 2, 3))
    assert (second.name, found.identity.patient_name) == ("膀胱", "Müller^Zoë")
    write_image(ring, tmp_path / "grid.mha")
    command = [program("plastimatch"), "convert", "--input", path, "--xor-contours"]
    command += ["--fixed", tmp_path / "grid.mha", "--output-prefix", tmp_path / "masks"]
    subprocess.run(command, check=True, capture_output=True)
    assert np.array_equal(read_mask(tmp_path / "masks/ring.mha", like=GRID).array, ring.array)


def test_a_ring_is_the_same_as_nested_loops_xor_loops_or_a_keyhole(tmp_path, image):
    outer, inner = circle(20, 0), circle(10, 0)
    found = drawn(
        tmp_path,
        image,
        nested=[("CLOSED_PLANAR", outer), ("CLOSED_PLANAR", inner)],
        xor=[("CLOSEDPLANAR_XOR", outer), ("CLOSEDPLANAR_XOR", inner)],
        keyhole=[("CLOSED_PLANAR", np.concatenate([outer, outer[:1], inner[:1], inner[::-1]]))],
    )
    first, *others = (rasterise(structure, GRID) for structure in found.structures)
    assert [np.array_equal(first.array, other.array) for other in others] == [True, True]
    assert volume_mm3(first) == pytest.approx(np.pi * 300 * 2, rel=0.01)
    assert found.notes == ()


def test_degenerate_contours_are_reported_and_the_rest_load(tmp_path, image):
    loop = circle(10, 0)
    found = drawn(
        tmp_path,
        image,
        line=[("CLOSED_PLANAR", loop[:2])],
        wire=[("OPEN_PLANAR", loop)],
        point=[("POINT", loop[:1])],
        empty=[],
        twice=[("CLOSED_PLANAR", loop)] * 2,
        crossed=[("CLOSED_PLANAR", loop), ("CLOSED_PLANAR", circle(10, 0, centre_mm=(8, 0)))],
    )
    assert [structure.name for structure in found.structures] == ["twice", "crossed"]
    causes = ("without an area", "open", "points", "no contours", "repeated", "overlap")
    assert all(cause in note for cause, note in zip(causes, found.notes, strict=True))
    assert volume_mm3(rasterise(found.named("twice"), GRID)) == pytest.approx(628, rel=0.01)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"\x22\0\2\0\0\0" + b"2 ", b"\x22\0\2\0\0\0" + b"1 ", "ROINumber of their own"),
        (b"0.625", b"0,625", "ROIPhysicalPropertyValue"),
        (b"5.0\\0.0", b"5e8\\0.0", "10 m across"),
    ],
    ids=["number", "density", "point"],
)
def test_a_set_that_would_be_misread_is_refused(tmp_path, image, old, new, message):
    override, path = DensityOverride("mass", 0.625), tmp_path / "structures.dcm"
    listed = (contoured([circle(5, 0)], name="a", density_override=override), sphere(3))
    write_structures(StructureSet(listed), path, image=image)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_structures(path)


def test_masks_are_named_after_their_files_and_labels(tmp_path):
    labels = sampled(lambda x, y, z: (x > 0).astype(np.uint8) + (x > 20), GRID)
    for name, array in {"PTV.nii.gz": labels.array > 1, "organs.mha": labels.array}.items():
        write_image(labels.with_array(array), tmp_path / name)
    found = read_structures(tmp_path)
    volumes = {s.name: volume_mm3(rasterise(s, GRID)) for s in found.structures}
    assert volumes == pytest.approx({"PTV": 6000, "organs_1": 12000, "organs_2": 6000})
    with pytest.raises(InputError, match="Did you mean 'PTV'"):
        found.named("PTV1")
    with pytest.raises(InputError, match="not a mask"):
        read_structures({"ct": sampled(lambda x, y, z: x, GRID)})


@pytest.mark.slow
def test_contours_on_an_oblique_mr_lose_no_slice(public_data):
    folder = public_data("mr-oblique")
    grid = read_scan(folder / "MR").grid
    for structure in read_structures(folder / "MR_RTSTRUCT.dcm").structures:
        planes = {round(grid.indices(loop)[:, 0].mean()) for loop in structure.region.loops_mm}
        assert set(np.flatnonzero(rasterise(structure, grid).array.any(axis=(1, 2)))) == planes


@pytest.mark.slow
def test_public_structure_sets_load(public_data):
    brain = read_structures(public_data("pps-plans") / "raystation-brain-vmat")
    assert (len(brain.structures), len(brain.notes)) == (24, 4)
    breast = read_structures(public_data("dicompyler-breast") / "rtss.dcm")
    assert breast.named("Scar").density_override == DensityOverride("electron", 0.6)
    folder = public_data("ibsi-sts/STS_046")
    (tumour,) = read_structures(folder / "CT_RTSTRUCT.dcm").structures
    with pytest.raises(InputError, match="different frames"):
        rasterise(tumour, read_scan(folder / "CT").grid)


def test_a_set_cut_before_its_observations_is_refused(public_data, tmp_path):
    whole = (public_data("dicompyler-breast") / "rtss.dcm").read_bytes()
    (tmp_path / "cut.dcm").write_bytes(whole[: whole.rindex(b"\x06\x30\x80\x00")])
    with pytest.raises(InputError, match="cut short"):
        read_structures(tmp_path / "cut.dcm")
