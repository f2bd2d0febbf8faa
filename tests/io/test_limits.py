"""Each limit that the manual states, from both sides."""

import nibabel
import numpy as np
import pydicom
import pytest
from support.dicom_maker import at_heights, enhanced, ramp, save, slices

import synthct
from synthct import Grid, InputError, Volume
from synthct.core.dose import Dose
from synthct.io.cases import find_cases
from synthct.io.formats.image_file import read_image_header
from synthct.io.images import read_mask, read_scan, write_image
from synthct.io.rt.dose import read_dose, write_dose
from synthct.sampling.resample import resample


def zeros(*shape, origin_mm=(0, 0, 0)):
    grid = Grid.from_axes(shape, spacing_mm=(1, 1, 1), origin_mm=origin_mm)
    return Volume(np.zeros(shape, "i2"), grid)


def holds(attempt, inside, beyond, message):
    attempt(inside)
    with pytest.raises(InputError, match=message):
        attempt(beyond)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".nrrd"])
def test_voxels_on_an_axis_of_a_file(tmp_path, suffix):
    def read(size):
        write_image(zeros(2, size, 2), tmp_path / f"a{suffix}", overwrite=True)
        assert read_scan(tmp_path / f"a{suffix}").grid.shape == (2, size, 2)

    holds(read, 2048, 2049, rf"a\{suffix} has 2 x 2049 x 2 voxels")


@pytest.mark.parametrize("suffix", [".mha", ".nrrd"])
def test_voxels_in_all_are_judged_from_the_header(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"

    def read(sizes):
        write_image(zeros(4, 3, 2), path, overwrite=True)
        path.write_bytes(path.read_bytes().replace(b" 2 3 4\n", sizes))
        read_image_header(path)

    holds(read, b" 1024 1024 1024\n", b" 1024 1024 1025\n", "1,073,741,824 in all")


def test_columns_of_a_series(tmp_path):
    def read(size):
        read_scan(save(slices(ramp((2, 1, size))), tmp_path / str(size)))

    holds(read, 2048, 2049, "limits")


@pytest.mark.slow
def test_slices_of_a_series(tmp_path):
    datasets = slices(ramp((2049, 1, 2)))
    holds(
        lambda count: read_scan(save([enhanced(datasets[:count])], tmp_path / str(count))),
        2048,
        2049,
        "limits",
    )


def test_voxels_of_a_series_once_resampled(tmp_path):
    def read(shift_mm):
        positions = [(0, 0, 0), (shift_mm, 0, 2)]
        scan = read_scan(
            save(slices(ramp((2, 2, 8)), positions=positions), tmp_path / str(shift_mm))
        )
        assert scan.grid.shape == (2, 2, 2048)

    holds(read, 2040, 2041, "once resampled")


def test_planes_of_a_dose_once_evenly_spaced(tmp_path):
    path = tmp_path / "dose.dcm"

    def read(last_mm):
        write_dose(Dose(zeros(3, 2, 2)), path)
        dataset = pydicom.dcmread(path)
        dataset.GridFrameOffsetVector = [0, 1, last_mm]
        dataset.save_as(path)
        assert read_dose(path).volume.grid.shape == (2048, 2, 2)

    holds(read, 2047, 2048, "limits")


def test_voxels_of_any_resampled_image():
    holds(
        lambda size: resample(zeros(1, 1, 1), zeros(1, 1, size).grid, fill=0), 2048, 2049, "limits"
    )


def test_files_in_an_input(tmp_path, monkeypatch):
    monkeypatch.setattr("synthct.io.folders.MAX_FILES", 7)
    save(slices(), tmp_path / "ct")

    def inspect(name):
        (tmp_path / name).touch()
        synthct.inspect(tmp_path)

    holds(inspect, "seventh", "eighth", "over 7 files")


def test_bytes_of_a_table(tmp_path, monkeypatch):
    monkeypatch.setattr("synthct.io.tables._MOST_BYTES", 100)

    def read(size):
        (tmp_path / "cases.csv").write_bytes(b"name,mr\na,b".ljust(size))
        find_cases(tmp_path / "cases.csv")

    holds(read, 100, 101, "is over")


def test_depth_of_a_patients_folder(tmp_path):
    def find(depth):
        folder = tmp_path.joinpath(str(depth), *"a" * depth)
        folder.mkdir(parents=True)
        (folder / "mr.mha").touch()
        find_cases(tmp_path / str(depth))

    holds(find, 4, 5, "holds no cases")


def test_skew_that_is_repaired(tmp_path):
    def read(skew):
        affine = np.eye(4)
        affine[0, 1] = skew
        nibabel.save(nibabel.Nifti1Image(ramp(), affine), tmp_path / "a.nii")
        read_scan(tmp_path / "a.nii")

    holds(read, 0.00099, 0.00101, "sheared")


def test_shift_of_a_mask():
    def read(shift_mm):
        read_mask(zeros(2, 2, 2, origin_mm=(shift_mm, 0, 0)), like=zeros(2, 2, 2).grid)

    holds(read, 0.009, 0.011, "not on the grid")


def test_step_that_is_taken_for_missing_slices(tmp_path):
    def read(step_mm):
        heights = at_heights(0, 2, 2 + step_mm, 4 + step_mm)
        read_scan(save(slices(ramp((4, 2, 2)), positions=heights), tmp_path / str(step_mm)))

    holds(read, 4.9, 5.1, "slices missing")


@pytest.mark.parametrize(("shift_mm", "resampled"), [(0.049, False), (0.08, True)])
def test_shift_of_a_slice_that_is_left_alone(tmp_path, shift_mm, resampled):
    positions = [(0, 0, 0), (shift_mm, 0, 2), (0, 0, 4)]
    scan = read_scan(save(slices(ramp((3, 2, 2)), positions=positions), tmp_path))
    assert bool(scan.notes) == resampled
