import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from scipy.spatial.transform import Rotation
from support.dicom_maker import (
    AXIAL,
    ORIGIN_MM,
    SAGITTAL,
    at_heights,
    brightest_mm,
    enhanced,
    new_uid,
    ramp,
    save,
    slices,
    voxel_mm,
)
from support.strategies import triples, voxel_points_mm

from synthct.core.errors import InputError
from synthct.io.images import read_scan, read_volume


@given(turn=triples(st.floats(-3, 3)))
def test_every_voxel_lies_where_the_standard_puts_it(tmp_path_factory, turn):
    datasets = slices(ramp((3, 4, 5)), cosines=Rotation.from_rotvec(turn).as_matrix()[:2].ravel())
    scan = read_scan(save(datasets, tmp_path_factory.mktemp("series")))
    assert not scan.notes
    np.testing.assert_array_equal(scan.volume.array, ramp((3, 4, 5)))
    np.testing.assert_allclose(
        scan.grid.points_mm((2, 3, 4)), voxel_mm(datasets[2], 3, 4), atol=1e-5
    )


def test_order_and_spacing_come_from_positions_alone(tmp_path):
    datasets = slices(SliceThickness=7, SpacingBetweenSlices=9)
    for dataset, number in zip(datasets, (4, 1, 6, 2, 5, 3), strict=True):
        dataset.InstanceNumber = dataset.SliceLocation = number
    volume = read_volume(save(datasets, tmp_path))
    np.testing.assert_array_equal(volume.array, ramp())
    np.testing.assert_allclose(volume.grid.spacing_mm, (2, 1.5, 1))


@pytest.mark.parametrize(
    ("heights", "message"),
    [
        ((40, 42, 46, 48, 50), r"missing between \(-20, -30, 42\) and \(-20, -30, 46\) mm"),
        ((40, 44, 48, 50), r"missing between \(-20, -30, 40\)"),
        ((40, 42, 44, 67, 69, 71), r"missing between \(-20, -30, 44\)"),
        ((40, 42, 44, 44, 46), r"one position, \(-20, -30, 44\) mm"),
        ((40,), "single slice"),
    ],
)
def test_an_incomplete_stack_is_refused_with_the_position(tmp_path, heights, message):
    datasets = slices(ramp((len(heights), 4, 4)), positions=at_heights(*heights))
    with pytest.raises(InputError, match=message):
        read_scan(save(datasets, tmp_path))


def test_one_intruder_is_refused_even_if_its_header_differs(tmp_path):
    datasets = slices(ramp((4, 4, 4)), positions=at_heights(40, 42, 44, 42), AcquisitionNumber=1)
    datasets[3].AcquisitionNumber = 2
    with pytest.raises(InputError, match="one position"):
        read_scan(save(datasets, tmp_path))


def test_a_second_copy_is_dropped_unless_its_pixels_differ(tmp_path):
    datasets = slices()
    scan = read_scan(save([*datasets, datasets[2]], tmp_path))
    np.testing.assert_array_equal(scan.volume.array, ramp())
    assert "second copies" in scan.notes[0]
    datasets[3].PixelData = bytes(len(datasets[3].PixelData))
    with pytest.raises(InputError, match="different pixels"):
        read_scan(save([datasets[3]], tmp_path))


def test_localisers_and_pictures_are_dropped_with_a_note(tmp_path):
    datasets = slices()
    same = {"SeriesInstanceUID": datasets[0].SeriesInstanceUID}
    plane = ramp((1, 8, 10))
    datasets += slices(plane, cosines=SAGITTAL, **same)
    datasets += slices(plane, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **same)
    datasets += slices(plane, SOPClassUID=uid.SecondaryCaptureImageStorage, **same)
    scan = read_scan(save(datasets, tmp_path))
    np.testing.assert_array_equal(scan.volume.array, ramp())
    for cause in ("another orientation", "localiser", "Secondary Capture"):
        assert cause in " ".join(scan.notes)


def test_an_end_slice_of_another_size_is_not_taken_for_a_localiser(tmp_path):
    datasets = slices()
    datasets[-1].PixelSpacing = [1.6, 1.0]
    with pytest.raises(InputError, match="2 images"):
        read_scan(save(datasets, tmp_path))


def test_a_changing_acquisition_number_and_rounding_noise_leave_one_volume(tmp_path):
    datasets = slices()
    for k, dataset in enumerate(datasets):
        dataset.AcquisitionNumber = 1 + k // 3
        dataset.ImageOrientationPatient[1] = f"{k * 1e-6:.6f}"
        dataset.ImagePositionPatient[2] = f"{40 + 2 * k + 0.03 * (-1) ** k:.2f}"
    scan = read_scan(save(datasets, tmp_path))
    np.testing.assert_array_equal(scan.volume.array, ramp())
    assert not scan.notes


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ({"EchoTime": 2.4}, {"EchoTime": 4.8}, ("echo_1", "echo_2")),
        ({"EchoNumbers": 1}, {"EchoNumbers": 2}, ("echo_1", "echo_2")),
        (
            {"ImageType": r"DERIVED\PRIMARY\DIXON\WATER"},
            {"ImageType": r"DERIVED\PRIMARY\DIXON\FAT"},
            ("water", "fat"),
        ),
        (
            {"ImageType": r"DERIVED\PRIMARY\IP\IP\DERIVED"},
            {"ImageType": r"DERIVED\PRIMARY\OP\OP\DERIVED"},
            ("in_phase", "opposed_phase"),
        ),
        (
            {"ImageType": r"ORIGINAL\PRIMARY\M\ND"},
            {"ImageType": r"ORIGINAL\PRIMARY\P\ND"},
            ("magnitude", "phase"),
        ),
        (
            {"TemporalPositionIdentifier": 2},
            {"TemporalPositionIdentifier": 10},
            ("time_1", "time_2"),
        ),
        ({"AcquisitionNumber": 1}, {"AcquisitionNumber": 2}, ("acquisition_1", "acquisition_2")),
    ],
)
def test_contrasts_under_one_uid_become_named_channels(tmp_path, first, second, names):
    same = {"modality": "MR", "SeriesInstanceUID": new_uid(), "InstanceNumber": 1}
    save(slices(ramp(), **first, **same) + slices(ramp() + 1000, **second, **same), tmp_path)
    scan = read_scan(tmp_path)
    assert set(scan.channels) == set(names)
    np.testing.assert_array_equal(scan.channels[names[0]].array, ramp())
    np.testing.assert_array_equal(read_volume(tmp_path, series=names[1]).array, ramp() + 1000)


def test_contrasts_that_no_attribute_separates_are_refused(tmp_path):
    same = {"modality": "MR", "SeriesInstanceUID": new_uid()}
    with pytest.raises(InputError, match="one position"):
        read_scan(save(slices(**same) + slices(ramp() + 1, **same), tmp_path))


def test_dixon_series_are_joined_by_name(tmp_path):
    for number, end in enumerate(("W", "F", "in", "opp")):
        title = f"t1_vibe_dixon_tra_{end}"
        save(
            slices(ramp() + number, modality="MR", SeriesNumber=number, SeriesDescription=title),
            tmp_path,
        )
    firsts = {name: image.array[0, 0, 0] for name, image in read_scan(tmp_path).channels.items()}
    assert firsts == {"water": 0, "fat": 1, "in_phase": 2, "opposed_phase": 3}
    assert set(read_scan(tmp_path, series="0,1").channels) == {"water", "fat"}


def test_channels_that_cover_other_slices_are_refused(tmp_path):
    same = {"modality": "MR", "SeriesInstanceUID": new_uid()}
    save(slices(EchoTime=2, **same) + slices(EchoTime=4, **same)[:-1], tmp_path)
    with pytest.raises(InputError, match="same slices"):
        read_scan(tmp_path)


def test_a_study_needs_a_choice_unless_the_modality_makes_it(tmp_path):
    second = slices(ramp() + 2, modality="MR", SeriesNumber=7, SeriesDescription="T2, axial")
    save(slices() + slices(ramp() + 1, modality="MR", SeriesNumber=5) + second, tmp_path)
    assert read_volume(tmp_path, modality="CT").array[0, 0, 0] == 0
    with pytest.raises(InputError, match=r"(?s)2 images.*--series 5"):
        read_scan(tmp_path, modality="MR")
    for series in ("7", "t2, AXIAL", second[0].SeriesInstanceUID):
        assert read_volume(tmp_path, series=series).array[0, 0, 0] == 2
    with pytest.raises(InputError, match=r"(?s)no series '9'.*--series 7"):
        read_scan(tmp_path, series="9")


@pytest.mark.parametrize("keyword", ["PatientID", "FrameOfReferenceUID"])
def test_one_series_uid_does_not_join_patients_or_frames(tmp_path, keyword):
    datasets = slices()
    for dataset in datasets[3:]:
        setattr(dataset, keyword, "2.25.9")
    with pytest.raises(InputError, match=r"(?s)2 images.*#2"):
        read_scan(save(datasets, tmp_path))
    assert read_scan(tmp_path, series="#2").grid.shape[0] == 3


def test_an_enhanced_file_gives_each_stack_its_own_geometry_and_rescale(tmp_path):
    axial, sagittal = slices(), slices(cosines=SAGITTAL, RescaleIntercept=-1000)
    save([enhanced([*axial[::-1], *sagittal])], tmp_path)
    with pytest.raises(InputError, match=r"(?s)1:axial.*1:sagittal"):
        read_scan(tmp_path)
    for name, datasets, offset in (("axial", axial, 0), ("sagittal", sagittal, -1000)):
        volume = read_volume(tmp_path, series=f"1:{name}")
        np.testing.assert_array_equal(volume.array, ramp() + offset)
        np.testing.assert_allclose(brightest_mm(volume), voxel_mm(datasets[-1], 7, 9))


def scan_of(field, tmp_path, *, cosines, positions, size):
    """Sample a function of patient coordinates as a scanner would, and read the result."""
    datasets = slices(
        np.zeros((len(positions), size, size), "i2"), cosines=cosines, positions=positions
    )
    rows, columns = np.indices((size, size))[..., None]
    for dataset in datasets:
        dataset.PixelData = np.rint(field(voxel_mm(dataset, rows, columns))).astype("i2").tobytes()
    return read_scan(save(datasets, tmp_path))


@pytest.mark.parametrize("degrees", [2, 15])
def test_a_sphere_stays_a_sphere_under_gantry_tilt(tmp_path, degrees):
    centre, radius, tilt = np.array([4.0, 6.0, 60.0]), 18, np.radians(degrees)
    scan = scan_of(
        lambda points: (
            1000 * np.clip((radius - np.linalg.norm(points - centre, axis=-1)) / 4 + 0.5, 0, 1)
        ),
        tmp_path,
        cosines=(1, 0, 0, 0, np.cos(tilt), -np.sin(tilt)),
        positions=at_heights(*range(36, 100, 2)),
        size=48,
    )
    assert f"({degrees}.0 degrees)" in scan.notes[0]
    weights = scan.volume.array.clip(0).ravel()
    points = voxel_points_mm(scan.grid).reshape(-1, 3)
    np.testing.assert_allclose(np.average(points, axis=0, weights=weights), centre, atol=0.02)
    spread = np.linalg.eigvalsh(np.cov(points.T, aweights=weights))
    assert spread.max() / spread.min() < 1.01
    assert (scan.volume.array[~scan.field_of_view.array] < 0).all()


@pytest.mark.parametrize(
    "positions",
    [
        at_heights(40, 42, 44, 47, 50, 53),
        [(-20 + 0.009 * k, -30, 40 + k) for k in range(100)],
    ],
    ids=["uneven", "drift"],
)
def test_irregular_slices_are_resampled_from_their_true_positions(tmp_path, positions):
    def field(points):
        return (points - ORIGIN_MM) @ (200, 0, 100)

    scan = scan_of(field, tmp_path, cosines=AXIAL, positions=positions, size=6)
    assert "Resampled" in scan.notes[0]
    inner = np.s_[:, :, 1:-2]
    expected = field(voxel_points_mm(scan.grid))
    np.testing.assert_allclose(scan.volume.array[inner], expected[inner], atol=0.6)


def test_a_doubled_step_is_no_gap_where_the_slices_thicken_too(tmp_path):
    datasets = slices(positions=at_heights(40, 42, 44, 48, 52, 56))
    for dataset in datasets[3:]:
        dataset.SliceThickness = 4
    assert read_scan(save(datasets, tmp_path)).grid.shape[0] == 9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Rows": 60000, "Columns": 60000}, "limits"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "impossible orientation"),
        ({"ImageOrientationPatient": [0] * 6}, "impossible orientation"),
        ({"PixelSpacing": [0, 0]}, "pixel spacing"),
        ({"PixelSpacing": None}, "PixelSpacing has 0 usable numbers"),
        ({"PixelSpacing": [1e-7, 1e-7]}, "pixel spacing"),
        ({"ImageOrientationPatient": [1e308, 0, 0, 0, 1e308, 0]}, "0 usable numbers"),
        ({"Rows": 0}, "1 x 0 x 10 pixels"),
    ],
)
def test_impossible_geometry_is_refused_from_the_header(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        read_scan(save(slices(**changes), tmp_path))


def test_a_choice_among_several_patients_says_whose_each_series_is(tmp_path):
    save(slices(SeriesNumber=5, PatientID="A") + slices(SeriesNumber=7, PatientID="B"), tmp_path)
    with pytest.raises(InputError) as refusal:
        read_scan(tmp_path)
    assert refusal.match(r"--series 5 .*patient 'A'")
    assert refusal.match(r"--series 7 .*patient 'B'")


@pytest.mark.parametrize(
    "keyword", ["TriggerTime", "RepetitionTime", "DiffusionBValue", "InstanceNumber"]
)
def test_volumes_that_differ_in_one_number_are_parts(tmp_path, keyword):
    volumes = [
        slices(0 * ramp() + hu, modality="MR", SeriesInstanceUID="2.25.5") for hu in (200, 100)
    ]
    for number, dataset in enumerate(volumes[1] + volumes[0]):
        setattr(dataset, keyword, number if keyword == "InstanceNumber" else 500 * (number // 6))
    folder = save(volumes[0] + volumes[1], tmp_path)
    for part, value in (("volume_1", 100), ("volume_2", 200)):
        assert (read_scan(folder, series=part).volume.array == value).all()


def test_instance_numbers_in_no_order_do_not_sort_volumes(tmp_path):
    datasets = [d for _ in range(2) for d in slices(SeriesInstanceUID="2.25.5")]
    for dataset, number in zip(datasets, np.random.default_rng(0).permutation(12), strict=True):
        dataset.InstanceNumber = int(number)
    with pytest.raises(InputError, match="different images at one position"):
        read_scan(save(datasets, tmp_path))


def test_runs_of_two_spacings_need_no_slice_thickness(tmp_path):
    def read(z_mm, name):
        hu = np.broadcast_to(2 * np.array(z_mm, "i2")[:, None, None], (len(z_mm), 8, 10))
        datasets = slices(hu, positions=[(0, 0, z) for z in z_mm], SliceThickness=None)
        return read_scan(save(datasets, tmp_path / name))

    scan = read([0, 6, 12, 18, 21, 24, 27, 30, 36, 42, 48], "whole")
    np.testing.assert_allclose(scan.volume.array[:, 0, 0], np.arange(0, 97, 6), atol=1e-3)
    assert "uneven spacing" in scan.notes[0]
    with pytest.raises(InputError, match="slices missing"):
        read([0, 3, 6, 12, 15, 18], "gap")


def test_slices_that_each_name_another_frame_are_one_image_with_none(tmp_path):
    datasets = slices()
    for number, dataset in enumerate(datasets):
        dataset.FrameOfReferenceUID = f"2.25.9{number}"
    scan = read_scan(save(datasets, tmp_path))
    np.testing.assert_array_equal(scan.volume.array, ramp())
    assert (scan.grid.frame_uid, "frame of reference" in scan.notes[0]) == (None, True)
