import subprocess

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate, generate_frames
from support.dicom_maker import (
    enhanced,
    new_uid,
    ramp,
    save,
    slices,
)

from synthct.core.errors import InputError
from synthct.io.images import read_scan, read_volume

pytestmark = pytest.mark.filterwarnings("ignore:End of file")


def test_each_slice_has_its_own_rescale(tmp_path):
    datasets = slices()
    for dataset in datasets[1:]:
        dataset.RescaleSlope, dataset.RescaleIntercept = 0.5, -3
    expected = np.concatenate([ramp()[:1], ramp()[1:] * 0.5 - 3])
    np.testing.assert_array_equal(read_volume(save(datasets, tmp_path)).array, expected)


@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize("changes", [{"RescaleIntercept": None}, {"RescaleSlope": 0}])
def test_a_slice_that_lacks_the_others_rescale_is_refused(tmp_path, modality, changes):
    datasets = slices(modality=modality, RescaleSlope=3, RescaleIntercept=0)
    datasets[-1].update(changes)
    with pytest.raises(InputError, match="RescaleSlope"):
        read_scan(save(datasets, tmp_path))


def test_a_ct_without_any_rescale_is_refused(tmp_path):
    with pytest.raises(InputError, match="RescaleSlope"):
        read_scan(save(slices(RescaleSlope=None), tmp_path))


@pytest.mark.parametrize("units", ["Z_EFF", "EDW", "MGML", "100ug/cm3"])
def test_a_ct_in_other_units_is_refused(tmp_path, units):
    whole = enhanced(slices())
    for groups in whole.PerFrameFunctionalGroupsSequence:
        groups.PixelValueTransformationSequence[0].RescaleType = units
    for name, datasets in {"classic": slices(RescaleType=units), "enhanced": [whole]}.items():
        with pytest.raises(InputError, match=f"not in HU: its RescaleType is {units}"):
            read_scan(save(datasets, tmp_path / name))


@pytest.mark.parametrize("units", ["HU", "US", "", "Hounsfield units"])
def test_a_ct_that_states_no_other_units_is_read(tmp_path, units):
    found = read_volume(save(slices(RescaleType=units), tmp_path))
    np.testing.assert_array_equal(found.array, ramp())


@pytest.mark.parametrize(("kind", "stated"), [("SS", -2000), ("US", 2**16 - 2000)])
@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_padding_becomes_air_outside_the_field_of_view(tmp_path, kind, stated, syntax):
    stored = ramp() + 1000
    stored[:, 0, 0] = -2000
    datasets = slices(stored, RescaleIntercept=-1024)
    for dataset in datasets:
        dataset.add_new("PixelPaddingValue", kind, stated)
        dataset.file_meta.TransferSyntaxUID = syntax
    scan = read_scan(save(datasets, tmp_path))
    np.testing.assert_array_equal(scan.field_of_view.array, stored != -2000)
    np.testing.assert_array_equal(
        scan.volume.array, np.where(stored == -2000, -1000, stored - 1024)
    )


def test_padding_may_be_a_range_of_high_values(tmp_path):
    stored = ramp(dtype="u2")
    stored[0, 0, :2] = (65000, 65535)
    datasets = slices(stored)
    for dataset in datasets:
        dataset.add_new("PixelPaddingValue", "US", 65535)
        dataset.add_new("PixelPaddingRangeLimit", "US", 65000)
    assert read_volume(save(datasets, tmp_path)).array[0, 0, :3].tolist() == [-1000, -1000, 2]


def test_undeclared_padding_is_clipped(tmp_path):
    stored = ramp()
    stored[:, 0, 0] = -3024
    assert read_volume(save(slices(stored), tmp_path)).array.min() == -1024


@pytest.mark.parametrize("intercept", [0, -32768])
def test_unsigned_values_do_not_wrap(tmp_path, intercept):
    stored = ramp(dtype="u2") * 130
    datasets = slices(stored, modality="MR", RescaleSlope=1, RescaleIntercept=intercept)
    np.testing.assert_array_equal(
        read_volume(save(datasets, tmp_path)).array, stored + float(intercept)
    )


def test_bits_beyond_those_stored_are_ignored(tmp_path):
    values = ramp() - 200
    datasets = slices(values & 0x0FFF | 0x4000, BitsStored=12, HighBit=11)
    np.testing.assert_array_equal(read_volume(save(datasets, tmp_path)).array, values)


def test_values_in_the_upper_bits_are_refused(tmp_path):
    with pytest.raises(InputError, match="HighBit"):
        read_scan(save(slices(ramp() << 4, BitsStored=12, HighBit=15), tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [["dcmcjpeg"], ["dcmcjpls"], ["dcmcrle"], ["dcmconv", "+td"], ["dcmconv", "+tb"]],
    ids=["JPEG lossless", "JPEG-LS", "RLE", "deflated", "big endian"],
)
def test_other_encodings_give_the_same_values_and_refuse_a_cut_file(tmp_path, program, command):
    stored = np.random.default_rng(0).integers(-1000, 3000, (2, 16, 20), dtype="i2")
    for path in list(save(slices(stored), tmp_path).iterdir()):
        subprocess.run([program(command[0], package="dcmtk"), *command[1:], path, path], check=True)
    np.testing.assert_array_equal(read_volume(tmp_path).array, stored)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=path.name):
        read_scan(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "new"),
    [(4, b"\x3f"), (20, b"\0\0"), (300, b"\xff\xd0")],
    ids=["precision", "table", "scan"],
)
def test_damage_inside_a_jpeg_is_refused_without_a_crash(tmp_path, program, start, new):
    stored = np.random.default_rng(0).integers(0, 3000, (2, 32, 32), dtype="i2")
    path = next(save(slices(stored), tmp_path).iterdir())
    subprocess.run([program("dcmcjpeg", package="dcmtk"), path, path], check=True)
    content = bytearray(path.read_bytes())
    start += content.rindex(b"\xff\xc3")
    content[start : start + len(new)] = new
    path.write_bytes(content)
    with pytest.raises(InputError, match=path.name):
        read_scan(tmp_path)


@pytest.mark.slow
def test_a_stream_of_another_size_is_refused_before_it_is_decoded(tmp_path, program):
    path = next(save(slices(), tmp_path).iterdir())
    subprocess.run([program("dcmcjpls", package="dcmtk"), path, path], check=True)
    path.write_bytes(path.read_bytes().replace(b"\x10\0\x08\0\x0a", b"\x10\x10\x08\x10\x0a"))
    with pytest.raises(InputError, match="not 8 x 10"):
        read_scan(tmp_path)


def stacked(name, folder, change=lambda dataset: None):
    """Two slices made from one of pydicom's sample files."""
    datasets = [pydicom.dcmread(get_testdata_file(name, download=False)) for _ in range(2)]
    for k, dataset in enumerate(datasets):
        dataset.ImagePositionPatient = [0, 0, k]
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        dataset.SOPInstanceUID = new_uid()
        change(dataset)
    return save(datasets, folder)


@pytest.mark.parametrize("name", ["MR_small_jp2klossless.dcm", "MR_small_padded.dcm"])
def test_samples_match_their_plain_twin(tmp_path, name):
    plain = pydicom.dcmread(get_testdata_file("MR_small.dcm", download=False)).pixel_array
    np.testing.assert_array_equal(read_volume(stacked(name, tmp_path)).array[1], plain)


def test_signed_13_bit_jpeg_2000_keeps_its_sign(tmp_path):
    def unscaled(dataset):
        dataset.RescaleSlope, dataset.RescaleIntercept = 1, 0

    plane = read_volume(stacked("J2K_pixelrep_mismatch.dcm", tmp_path, unscaled)).array[0]
    # The values that pydicom publishes for this file, across the skull's edge.
    assert plane[47:57, 279].tolist() == [621, 412, 138, -193, -520, -767, -907, -966, -988, -995]


def test_lossy_pixels_get_a_note(tmp_path):
    assert "lossy" in read_scan(stacked("693_J2KI.dcm", tmp_path)).notes[0]


def test_a_cut_codestream_in_a_whole_file_is_refused(tmp_path):
    def cut(dataset):
        dataset.PixelData = encapsulate([next(generate_frames(dataset.PixelData))[:2000]])

    with pytest.raises(InputError, match="cut short"):
        read_scan(stacked("MR_small_jp2klossless.dcm", tmp_path, cut))


def test_a_syntax_without_a_decoder_is_named(tmp_path):
    def relabel(dataset):
        dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML

    with pytest.raises(InputError, match="MPEG2 Main Profile"):
        read_scan(stacked("MR_small_jp2klossless.dcm", tmp_path, relabel))


@pytest.mark.parametrize("rows", [4, 9])
def test_pixels_that_do_not_fit_the_matrix_are_refused(tmp_path, rows):
    with pytest.raises(InputError, match="bytes of pixels"):
        read_scan(save(slices(Rows=rows), tmp_path))
