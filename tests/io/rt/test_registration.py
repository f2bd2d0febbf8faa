import numpy as np
import pydicom
import pytest
from scipy.spatial.transform import Rotation
from support.rt_shapes import centred_grid, dicom_series, validator_errors

from synthct import InputError
from synthct.core.frames import frame_change
from synthct.core.grid import transform_points
from synthct.core.provenance import Provenance
from synthct.io.dicom.ct_series import write_ct_series
from synthct.io.images import read_scan
from synthct.io.rt.objects import item
from synthct.io.rt.registration import read_registration, write_registration

TURN, SHIFT = np.eye(4), np.eye(4)
TURN[:3, :3] = Rotation.from_euler("z", 90, degrees=True).as_matrix()
SHIFT[0, 3] = 10


@pytest.fixture
def path(tmp_path):
    fixed, moving = (
        dicom_series(tmp_path / uid, centred_grid((2, 4, 4), 1, frame_uid=uid))
        for uid in ("1.1", "1.2")
    )
    path = tmp_path / "reg.dcm"
    write_registration(SHIFT @ TURN, path, fixed=fixed, moving=moving)
    return path


def marker_in_fixed(path):
    matrix = frame_change("1.2", "1.1", names=("a", "b"), links=read_registration(path))
    return transform_points(matrix, [5, 0, 3])


def store_steps(path, *matrices):
    dataset = pydicom.dcmread(path)
    dataset.RegistrationSequence[1].MatrixRegistrationSequence[0].MatrixSequence = [
        item(FrameOfReferenceTransformationMatrix=m.round(6).ravel().tolist()) for m in matrices
    ]
    dataset.RegistrationSequence = dataset.RegistrationSequence[::-1]
    dataset.save_as(path)


def test_the_moving_frames_item_holds_the_matrix_into_the_fixed_frame(path, program):
    assert validator_errors(program("dciodvfy", package="dicom3tools"), path) == []
    dataset = pydicom.dcmread(path)
    entry = dataset.RegistrationSequence[1]
    stored = entry.MatrixRegistrationSequence[0].MatrixSequence[0]
    assert (dataset.FrameOfReferenceUID, entry.FrameOfReferenceUID) == ("1.1", "1.2")
    assert stored.FrameOfReferenceTransformationMatrix[:8] == [0, -1, 0, 10, 1, 0, 0, 0]
    assert marker_in_fixed(path) == pytest.approx([10, 5, 3])


def test_items_go_by_frame_and_chained_matrices_apply_first_to_last(path):
    store_steps(path, SHIFT, TURN)
    assert marker_in_fixed(path) == pytest.approx([0, 15, 3])


@pytest.mark.parametrize("scale", [1.02, -1])
def test_a_matrix_that_is_not_rigid_is_refused(path, scale):
    store_steps(path, np.diag([scale, 1, 1, 1.0]))
    with pytest.raises(InputError, match="scales, shears or mirrors"):
        read_registration(path)


def test_a_deformable_registration_is_refused_by_name(path):
    dataset = pydicom.dcmread(path)
    dataset.SOPClassUID = pydicom.uid.DeformableSpatialRegistrationStorage
    dataset.save_as(path)
    with pytest.raises(InputError, match="Deformable"):
        read_registration(path)


def test_a_reg_that_names_only_images_is_matched_to_their_scans(path):
    dataset = pydicom.dcmread(path)
    for entry in dataset.RegistrationSequence:
        del entry.FrameOfReferenceUID
    dataset.save_as(path)
    with pytest.raises(InputError, match="does not link them"):
        marker_in_fixed(path)
    moving = read_scan(path.parent / "1.2")
    write_ct_series(
        moving.volume, path.parent / "sct", source=moving, provenance=Provenance("test", "pass")
    )
    for scan in (moving, read_scan(path.parent / "sct")):
        assert marker_in_fixed(read_registration(path).among(scan)) == pytest.approx([10, 5, 3])


def test_the_raw_data_export_of_xvi_is_named(path):
    dataset = pydicom.dcmread(path)
    dataset.SOPClassUID = pydicom.uid.RawDataStorage
    dataset.save_as(path)
    with pytest.raises(InputError, match=r"Elekta XVI.*Spatial Registration"):
        read_registration(path)
