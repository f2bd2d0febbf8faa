import gzip
import subprocess
import sys
from dataclasses import replace

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
from hypothesis import given, settings
from hypothesis import strategies as st
from isal import igzip
from scipy import ndimage
from support.dicom_maker import brightest_mm, ramp, save, slices
from support.strategies import grids
from support.tiny_models import tiny_phantom

from synthct.core.errors import InputError
from synthct.core.grid import Grid
from synthct.core.provenance import Provenance
from synthct.core.volume import Volume
from synthct.io.formats.metaimage import write_vectors
from synthct.io.images import read_mask, read_scan, read_volume, to_simpleitk, write_image

SUFFIXES = (".nii", ".nii.gz", ".mha", ".nrrd")
DTYPES = st.sampled_from(["u1", "i1", "i2", "u2", "i4", "u4", "i8", "f4", "f8"])
GRID = Grid.from_axes((6, 8, 10), spacing_mm=(3, 1.5, 1), origin_mm=(-20, -30, 40))
RAMP = Volume(ramp(), GRID)
RAS = np.array([[2.0, 0, 0, 10], [0, 3, 0, 20], [0, 0, 4, 30], [0, 0, 0, 1]])


def last_voxel_mm(image):
    return image.TransformIndexToPhysicalPoint([size - 1 for size in image.GetSize()])


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(grid=grids(smallest=1, largest=5), dtype=DTYPES)
def test_simpleitk_reads_what_we_write(tmp_path_factory, suffix, grid, dtype):
    # Asked for x.nii.gz, SimpleITK takes the voxels of any x.nii beside it.
    path = tmp_path_factory.mktemp("ours") / f"image{suffix}"
    volume = Volume(ramp(grid.shape, dtype)[::-1], grid)
    write_image(volume, path, overwrite=True)
    image = SimpleITK.ReadImage(path)
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(image), volume.array, strict=True)
    np.testing.assert_allclose(
        last_voxel_mm(image), grid.points_mm(np.subtract(grid.shape, 1)), atol=1e-3
    )


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".mhd", ".nhdr"])
@settings(max_examples=12)
@given(grid=grids(smallest=2, largest=5), dtype=DTYPES, compressed=st.booleans())
def test_we_read_what_simpleitk_writes(tmp_path_factory, suffix, grid, dtype, compressed):
    path = tmp_path_factory.getbasetemp() / f"theirs{suffix}"
    image = to_simpleitk(Volume(ramp(grid.shape, dtype), grid))
    SimpleITK.WriteImage(image, path, compressed)
    for source in (path, image):
        scan = read_scan(source)
        assert scan.grid.matches(grid)
        assert not scan.notes
        np.testing.assert_array_equal(scan.volume.array, ramp(grid.shape, dtype), strict=True)
        np.testing.assert_allclose(brightest_mm(scan.volume), last_voxel_mm(image), atol=1e-3)


def test_simpleitk_reads_our_vectors(tmp_path):
    vectors = ramp((*GRID.shape, 3), "f4")
    write_vectors(vectors, GRID, tmp_path / "field.mha")
    image = SimpleITK.ReadImage(tmp_path / "field.mha")
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(image), vectors, strict=True)
    np.testing.assert_allclose(last_voxel_mm(image), (-11, -19.5, 55))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_provenance_is_kept_and_does_not_trouble_other_readers(tmp_path, program, suffix):
    provenance = Provenance("patch-flow", "fail", ("ab" * 32,) * 9, {"note": "é\n= x"})
    write_image(RAMP, tmp_path / f"sct{suffix}", provenance=provenance)
    scan = read_scan(tmp_path / f"sct{suffix}", modality="MR")
    assert scan.provenance == provenance
    assert (scan.acquisition.modality, scan.acquisition.is_synthetic) == ("CT", True)
    command = ["convert", "--input", f"sct{suffix}", "--output-img", "back.mha"]
    subprocess.run(
        [program("plastimatch"), *command], check=True, capture_output=True, cwd=tmp_path
    )
    np.testing.assert_array_equal(read_volume(tmp_path / "back.mha").array, ramp())


def test_a_damaged_verdict_asks_for_review(tmp_path):
    path = tmp_path / "sct.mha"
    write_image(RAMP, path, provenance=Provenance("patch-flow", "fail"))
    path.write_bytes(path.read_bytes().replace(b"fail", b"fbil"))
    assert read_scan(path).provenance.verdict == "review"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_any_name_and_letter_case_works(tmp_path, suffix):
    path = tmp_path / "Müller 患者" / f"é 1.2{suffix.upper()}"
    write_image(RAMP.with_array(ramp() > 7), str(path))
    np.testing.assert_array_equal(read_mask(str(path), like=GRID).array, ramp() > 7, strict=True)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_cut_at_any_length_is_refused(tmp_path, suffix, compressed):
    path = tmp_path / f"image{suffix}"
    SimpleITK.WriteImage(to_simpleitk(RAMP), path, compressed)
    content = path.read_bytes()
    for length in (*range(0, len(content), 23), len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=path.name):
            read_scan(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd"])
def test_damage_in_compressed_voxels_is_refused(tmp_path, suffix):
    path = tmp_path / f"image{suffix}"
    SimpleITK.WriteImage(to_simpleitk(RAMP), path, True)
    content = bytearray(path.read_bytes())
    content[-40] ^= 0x10
    path.write_bytes(content)
    with pytest.raises(InputError, match=path.name):
        read_scan(path)


def test_a_large_gzip_of_several_members_is_read_whole(tmp_path):
    volume = Volume(ramp((20, 512, 512), "f4") // 4, replace(GRID, shape=(20, 512, 512)))
    write_image(volume, tmp_path / "plain.nii")
    content = (tmp_path / "plain.nii").read_bytes()
    members = [gzip.compress(content[:2_000_001], 0), igzip.compress(content[2_000_001:])]
    (tmp_path / "parts.nii.gz").write_bytes(b"".join(members))
    np.testing.assert_array_equal(read_volume(tmp_path / "parts.nii.gz").array, volume.array)


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        (".mha", b"Offset = -20.0", b"Offset = 1e300", "usable numbers"),
        (".mha", b"DimSize = 10 8 6", b"DimSize = 999 999 999\nCompressedData = True", "too short"),
        (".mha", b"DimSize = 10 8 6", b"DimSize = 10 8 3", "more than"),
        (".mha", b"DimSize = 10 8 6", b"DimSize = 10 48", "2D"),
        (".mha", b"ElementSpacing = 1.0", b"ElementSpacing = 0", "voxel size is zero"),
        (".mha", b"ElementSpacing", b"Spacing", "no voxel size"),
        (".mha", b"TransformMatrix", b"AnatomicalOrientation = LPI\nOther", "no matrix"),
        (".nrrd", b"kinds", b"line skip: 1\nkinds", "at which byte"),
        (".mha", b"NDims", b"ElementNumberOfChannels", "several values"),
        (".nrrd", b"left-posterior-superior", b"3D-right-handed", "no patient space"),
    ],
)
def test_a_bad_text_header_is_refused(tmp_path, suffix, old, new, message):
    path = tmp_path / f"image{suffix}"
    write_image(RAMP, path)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_scan(path)


def test_big_endian_nrrd_in_ras_is_turned_to_lps(tmp_path):
    header = {"space": "RAS", "space directions": RAS[:3, :3], "space origin": RAS[:3, 3]}
    nrrd.write(str(tmp_path / "ras.nrrd"), ramp(dtype=">i2"), header, index_order="C")
    volume = read_volume(tmp_path / "ras.nrrd")
    np.testing.assert_array_equal(volume.array, ramp(), strict=True)
    np.testing.assert_allclose(brightest_mm(volume), (-28, -41, 50))


def nifti(folder, *, sform=RAS, qform=RAS, voxels=None, kind=nibabel.Nifti1Image, unit="mm"):
    image = kind(ramp().T if voxels is None else voxels, None)
    image.header.set_sform(sform, code=int(sform is not None))
    image.header.set_qform(qform, code=int(qform is not None))
    image.header.set_xyzt_units(unit)
    nibabel.save(image, folder / "image.nii")
    return folder / "image.nii"


def sheared(amount):
    affine = RAS.copy()
    affine[1, 2] = amount * affine[2, 2]
    return affine


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"sform": None}, ""),
        ({"qform": None, "kind": nibabel.Nifti2Image}, ""),
        ({"voxels": ramp().T[..., None]}, ""),
        ({"sform": sheared(1e-4)}, "right angles"),
        ({"qform": np.eye(4)}, "qform differs"),
        ({"sform": np.diag([1e-3] * 3 + [1]) @ RAS, "qform": None, "unit": "meter"}, "1000 mm"),
    ],
)
def test_clear_nifti_geometry_is_read(tmp_path, options, note):
    scan = read_scan(nifti(tmp_path, **options))
    np.testing.assert_allclose(brightest_mm(scan.volume), (-28, -41, 50), atol=0.01)
    np.testing.assert_allclose(scan.grid.directions.T @ scan.grid.directions, np.eye(3), atol=1e-6)
    assert note in "".join(scan.notes)
    assert len(scan.notes) == bool(note)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sform": sheared(0.2)}, "sheared by 11 degrees"),
        ({"qform": np.diag([-1, 1, 1, 1]) @ RAS}, "handedness"),
        ({"sform": None, "qform": None}, "both 0"),
        ({"voxels": np.zeros((4, 4, 4, 2), "i2")}, "4D"),
        ({"voxels": np.zeros((4, 4, 4), "c8")}, "complex"),
        ({"voxels": np.full((4, 4, 4), np.nan, "f4")}, "NaN"),
    ],
)
def test_unclear_nifti_is_refused_by_name(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read_scan(nifti(tmp_path, **options))


def test_nifti_scaling_is_applied(tmp_path):
    image = nibabel.Nifti1Image(ramp().T, RAS)
    image.header.set_slope_inter(0.5, -1024)
    nibabel.save(image, tmp_path / "ct.nii")
    np.testing.assert_array_equal(read_volume(tmp_path / "ct.nii").array, ramp() * 0.5 - 1024)


def test_a_mask_may_differ_by_rounding_or_axis_order_but_not_by_a_shift():
    def shifted(mm):
        grid = Grid.from_axes(GRID.shape, spacing_mm=GRID.spacing_mm, origin_mm=GRID.origin_mm + mm)
        return Volume(ramp() % 7, grid)

    flipped = shifted(0).crop(np.s_[::-1, :, ::-1])
    for mask in (shifted(1e-5), flipped):
        np.testing.assert_array_equal(read_mask(mask, like=GRID).array, ramp() % 7 > 0, strict=True)
    with pytest.raises(InputError, match="not on the grid"):
        read_mask(shifted(2), like=GRID)


def test_channels_are_matched_by_name_and_must_be_of_one_patient(tmp_path):
    scan = read_scan({"F": RAMP.with_array(ramp() + 1), "Water": RAMP}, modality="MR")
    assert {name: image.array.min() for name, image in scan.channels.items()} == {
        "fat": 1,
        "water": 0,
    }
    folders = {name: save(slices(PatientID=name), tmp_path / name) for name in ("water", "fat")}
    with pytest.raises(InputError, match="different patients"):
        read_scan(folders)


def test_a_folder_of_image_files_is_read_if_one_is_meant(tmp_path):
    write_image(RAMP, tmp_path / "mr.mha")
    assert read_volume(tmp_path).array.min() == 0
    write_image(RAMP.with_array(ramp() + 5), tmp_path / "CT.nii")
    assert [read_volume(tmp_path, modality=kind).array.min() for kind in ("MR", "CT")] == [0, 5]
    with pytest.raises(InputError, match="several images"):
        read_scan(tmp_path)


def test_a_bare_array_is_refused():
    with pytest.raises(InputError, match="no geometry"):
        read_scan(ramp())


def test_metaimage_needs_no_image_library(tmp_path):
    write_image(RAMP, tmp_path / "mr.mha")
    script = "import sys, synthct; synthct.read_scan('mr.mha'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert not {"SimpleITK", "pydicom", "nibabel", "numba"} & set(loaded.split())


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda image: Volume(image.array, (3, 1, 1)), "numpy array and a Grid"),
        (lambda image: image.with_array(image.array.tolist()), "numpy array and a Grid"),
        (lambda image: read_scan(image.with_array(image.array * 1j)), "complex128 voxels"),
        (lambda image: read_scan(image, modality="mr"), "no modality 'mr'"),
        (lambda _: Grid.from_axes((2, 3, 4), spacing_mm=(1, 1)), "three spacings"),
        (lambda _: Grid.from_axes((2, 3, 4), spacing_mm=1, directions=[1] * 9), "3 x 3"),
    ],
)
def test_slips_with_arrays_are_refused(slip, words):
    image = Volume(np.ones((2, 3, 4)), Grid.from_axes((2, 3, 4), spacing_mm=1))
    with pytest.raises(InputError, match=words):
        slip(image)


def test_a_scan_is_refused_as_a_mask_but_labels_and_blurred_masks_are_not():
    patient = tiny_phantom()
    body, grid = patient.body.array, patient.body.grid
    labels = body * (1 + np.arange(grid.shape[2]) // 2)
    for mask in (body * np.uint8(255), labels, ndimage.gaussian_filter(body * 255.0, 1)):
        np.testing.assert_array_equal(read_mask(Volume(mask, grid), like=grid).array, mask > 0)
    drawn_ct, shifted_ct = np.where(body, 40, -1000), patient.ct.array + 1024
    for scan in (patient.ct.array, drawn_ct, shifted_ct, patient.t1.array * body):
        with pytest.raises(InputError, match="The mask is a scan, not a mask"):
            read_mask(Volume(scan, grid), like=grid)
