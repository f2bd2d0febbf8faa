import shutil
import subprocess
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK
from support.dicom_maker import (
    instance,
    ramp,
    save,
    slices,
)

from synthct.core.errors import InputError
from synthct.io.dicom.files import open_dicom
from synthct.io.images import read_scan, read_volume
from synthct.sampling.resample import resample


@pytest.mark.parametrize("implicit", [True, False])
def test_files_need_no_preamble_meta_or_extension(tmp_path, implicit):
    for k, dataset in enumerate(slices()):
        del dataset.file_meta
        path = tmp_path / "Müller 患者" / str(k) / "IM"
        path.parent.mkdir(parents=True)
        dataset.save_as(path, implicit_vr=implicit, little_endian=True)
    (tmp_path / "notes.dcm").write_text("Exported on Monday.\n" * 20)
    (tmp_path / "._IM.dcm").write_bytes(b"")
    (tmp_path / "voxels.raw").write_bytes(b"\x08\x00" * 500)
    scan = read_scan(tmp_path)
    np.testing.assert_array_equal(scan.volume.array, ramp())
    assert scan.notes == ("Skipped notes.dcm, voxels.raw: not DICOM.",)


def test_a_dicomdir_stands_for_its_folder(tmp_path):
    save(slices(), tmp_path / "IMAGES")
    shutil.copy(pydicom.data.get_testdata_file("DICOMDIR", download=False), tmp_path)
    np.testing.assert_array_equal(read_volume(tmp_path / "DICOMDIR").array, ramp())


def test_an_end_slice_cut_at_any_length_is_refused(tmp_path):
    datasets = slices(ramp((3, 4, 4)))
    save(datasets, tmp_path)
    last = datasets[-1].filename
    content = last.read_bytes()
    for length in (0, *range(132, len(content), 5)):
        last.write_bytes(content[:length])
        with pytest.raises(InputError, match=last.name):
            read_scan(tmp_path)


def test_a_cut_slice_of_another_series_does_not_block_this_one(tmp_path):
    other = slices(modality="MR")
    save(slices() + other, tmp_path)
    other[0].filename.write_bytes(other[0].filename.read_bytes()[:-10])
    assert "damaged" in read_scan(tmp_path, modality="CT").notes[0]


def test_a_malformed_unrelated_value_does_not_block_the_pixels(tmp_path):
    for path in save(slices(KVP="12345678", SeriesNumber=87654321), tmp_path).iterdir():
        path.write_bytes(
            path.read_bytes().replace(b"12345678", b"1,2 kV\xff ").replace(b"87654321", b"series 1")
        )
    scan = read_scan(tmp_path)
    np.testing.assert_array_equal(scan.volume.array, ramp())
    assert scan.acquisition.kvp is None


@pytest.mark.parametrize("name", ["rtplan_truncated.dcm", "MR_truncated.dcm", "rtplan.dump"])
def test_opening_refuses_cut_and_foreign_files(name):
    with pytest.raises(InputError, match=r"cut short|not a DICOM"):
        open_dicom(Path(pydicom.data.get_testdata_file(name, download=False)))


@pytest.mark.parametrize(
    ("attributes", "expected", "found"),
    [
        ({}, None, "CT"),
        ({}, "CBCT", "CBCT"),
        ({}, "MR", "CT"),
        ({"SeriesDescription": "Planning CT for Halcyon"}, None, "CT"),
        ({"modality": "MR"}, "CT", "MR"),
        ({"ManufacturerModelName": "Patient Verification"}, "CT", "CBCT"),
        ({"SyntheticData": "YES", "SeriesDescription": "from CBCT"}, "CBCT", "CT"),
    ],
)
def test_the_header_decides_the_modality(tmp_path, attributes, expected, found):
    scan = read_scan(save(slices(**attributes), tmp_path), modality=expected)
    assert scan.acquisition.modality == found


def test_a_place_without_an_image_says_what_it_holds(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_scan(tmp_path / "absent")
    with pytest.raises(InputError, match=r"no CT or MR image.*RT object \(plan\)"):
        read_scan(save([instance(pydicom.uid.RTPlanStorage)], tmp_path))


def converted_by_dcm2niix(program, folder, into):
    command = [program("dcm2niix"), "-z", "n", "-b", "n", "-f", "out", "-o", into, folder]
    subprocess.run(command, check=True, capture_output=True)
    return into


@pytest.mark.slow
@pytest.mark.parametrize(
    ("archive", "inner"),
    [
        ("mr-oblique", "MR"),
        ("pelvic-ref-002", "CT"),
        ("pancreas-ct-cbct", "CBCT"),
        ("ibsi-sts/STS_019", "MR"),
        ("ibsi-sts/STS_019", "CT"),
    ],
)
def test_public_series_agree_with_dcm2niix(tmp_path, public_data, program, archive, inner):
    folder = public_data(archive) / inner
    ours = read_volume(folder)
    theirs = read_volume(
        SimpleITK.ReadImage(converted_by_dcm2niix(program, folder, tmp_path) / "out.nii")
    )
    grid = theirs.grid.reordered(ours.grid.directions)
    assert grid.matches(ours.grid)
    np.testing.assert_array_equal(resample(theirs, grid, fill=0).array.clip(-1024), ours.array)


@pytest.mark.slow
def test_public_enhanced_time_points_agree_with_dcm2niix(tmp_path, public_data, program):
    folder = public_data("mr-enhanced") / "MR"
    times = SimpleITK.ReadImage(converted_by_dcm2niix(program, folder, tmp_path) / "out.nii")
    scan = read_scan(folder)
    for count in range(3):
        theirs = resample(read_volume(times[:, :, :, count]), scan.grid, fill=0)
        np.testing.assert_allclose(theirs.array, scan.channels[f"time_{count + 1}"].array, atol=1)


@pytest.mark.slow
def test_the_public_tilted_ct_keeps_each_slice_in_its_place(public_data):
    folder = public_data("ct-gantry-tilt") / "CT"
    ours = read_volume(folder)
    for path in sorted(folder.iterdir())[::3]:
        theirs = read_volume(SimpleITK.ReadImage(path))
        there = resample(ours, theirs.grid, fill=-1000).array
        assert np.corrcoef(there.ravel(), theirs.array.clip(-1000).ravel())[0, 1] > 0.99
