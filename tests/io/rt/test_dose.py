import subprocess

import numpy as np
import pydicom
import pytest
from hypothesis import given
from support.rt_shapes import centred_grid, sampled, validator_errors
from support.strategies import grids

from synthct import InputError
from synthct.core.dose import Dose
from synthct.core.scan import Identity
from synthct.io.images import read_volume
from synthct.io.rt.dose import read_dose, write_dose

GRID = centred_grid((4, 5, 6), (3, 2, 1), frame_uid="1.2")


def ramp_gy(x, y, z):
    return 50 + 0.01 * x + 0.03 * y + 0.07 * z


def assert_is_the_ramp(volume):
    assert volume.array == pytest.approx(sampled(ramp_gy, volume.grid).array, abs=1e-3)


def edited(folder, volume=None, **attributes):
    path = folder / "dose.dcm"
    write_dose(Dose(volume or sampled(ramp_gy, GRID)), path)
    dataset = pydicom.dcmread(path)
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    dataset.save_as(path)
    return path


@given(grids())
def test_every_value_keeps_its_place(tmp_path_factory, grid):
    found = read_dose(edited(tmp_path_factory.mktemp("dose"), sampled(ramp_gy, grid))).volume
    assert found.grid.matches(grid.reordered())
    assert_is_the_ramp(found)


def test_other_programs_accept_what_is_written(tmp_path, program):
    identity = Identity("Müller^Zoë", "7", study_uid="1.2.3")
    dose = Dose(sampled(ramp_gy, GRID), plan_uid="1.2.4", identity=identity)
    path, image = tmp_path / "dose.dcm", tmp_path / "dose.mha"
    write_dose(dose, path)
    assert validator_errors(program("dciodvfy", package="dicom3tools"), path) == []
    command = [program("plastimatch"), "convert", "--input", path, "--output-dose-img", image]
    subprocess.run(command, check=True, capture_output=True)
    assert_is_the_ramp(read_volume(image))
    found = read_dose(path)
    assert (found.plan_uid, found.identity.patient_name) == ("1.2.4", "Müller^Zoë")
    assert found.volume.grid.frame_uid == "1.2"


def test_absolute_frame_offsets_give_the_same_grid(tmp_path):
    path = edited(tmp_path, GridFrameOffsetVector=[-4.5, -1.5, 1.5, 4.5])
    assert read_dose(path).volume.grid.matches(GRID)


@pytest.mark.parametrize(
    ("row", "column"), [(1, 1), (-1, 1), (-1, -1), (1, -1)], ids=["HFS", "FFS", "HFP", "FFP"]
)
@pytest.mark.parametrize("offsets", [[0, 3, 6, 9], [0, -3, -6, -9], [0, 2, 4, 10]])
def test_planes_lie_along_the_normal_in_every_position(tmp_path, row, column, offsets):
    k, j, i = np.meshgrid(offsets, np.arange(5) * 2, np.arange(6), indexing="ij")
    dose = ramp_gy(10 + row * i, 20 + column * j, 30 + row * column * k)
    path = edited(
        tmp_path,
        ImagePositionPatient=[10, 20, 30],
        ImageOrientationPatient=[row, 0, 0, 0, column, 0],
        GridFrameOffsetVector=offsets,
        DoseGridScaling=1e-3,
        PixelData=np.rint(dose * 1e3).astype("<u2").tobytes(),
    )
    assert_is_the_ramp(read_dose(path).volume)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"GridFrameOffsetVector": [5, 8, 11, 14]}, "from 0"),
        ({"GridFrameOffsetVector": [0, 3, 3, 6]}, "one way"),
        ({"GridFrameOffsetVector": [0, 3]}, "2 usable numbers, not 4"),
        ({"DoseGridScaling": None}, "DoseGridScaling"),
        ({"DoseUnits": "CGY"}, "CGY"),
        ({"DoseType": "ERROR"}, "ERROR"),
        ({"DoseGridScaling": 1e300}, "DoseGridScaling"),
        ({"Rows": 5000}, "limits"),
        ({"Columns": 5}, "240 bytes of pixels, not 200"),  # pydicom would return sheared planes.
        ({"PixelData": b"1234"}, "damaged"),
        ({"SOPClassUID": pydicom.uid.RTPlanStorage}, "RT Plan"),
    ],
)
def test_an_unclear_dose_is_refused(tmp_path, attributes, cause):
    with pytest.raises(InputError, match=cause):
        read_dose(edited(tmp_path, **attributes))


@pytest.mark.slow
def test_every_public_dose_loads(public_data):
    plans, planes = public_data("pps-plans"), public_data("gamma-agnew-mcgarry")
    paths = [*(folder for folder in plans.iterdir() if folder.is_dir()), *planes.glob("*.dcm")]
    doses = {path.name: read_dose(path) for path in paths}
    assert len(doses) == 17
    assert all(0.1 < dose.volume.array.max() < 100 for dose in doses.values())
    assert doses["monaco-lung-imrt"].volume.grid.shape == (177, 81, 139)
    assert doses["pinnacle-lung-vmat"].summation == "FRACTION"
