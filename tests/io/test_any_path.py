"""Every reader and writer works under any name, whatever the system's own encoding is."""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import nrrd
import numpy as np
import pytest
from pydicom import uid
from support.dicom_maker import ramp, save, slices
from support.rt_plans import plan_dataset, saved
from support.rt_shapes import centred_grid, dicom_series, sphere

import synthct
from synthct.core.dose import Dose
from synthct.core.structures import StructureSet
from synthct.io.cases import find_cases
from synthct.io.rt.dose import read_dose, write_dose
from synthct.io.rt.plan import read_plan
from synthct.io.rt.registration import read_registration, write_registration
from synthct.io.rt.structure_writer import write_structures
from synthct.io.rt.structures import read_structures

NAME = "Müller 患者"


def write_and_read_everything(folder):
    ct, other = (
        dicom_series(
            folder / frame, centred_grid((6, 8, 10), 2, frame_uid=frame), values=ramp(), name=NAME
        )
        for frame in ("1.1", "1.2")
    )
    for suffix in (".nii", ".nii.gz", ".mha", ".nrrd"):
        synthct.convert(folder / "1.1", folder / f"ct{suffix}")
        assert np.array_equal(synthct.read_scan(folder / f"ct{suffix}").volume.array, ramp())
    write_dose(Dose(ct.volume), folder / "dose.dcm")
    assert read_dose(folder / "dose.dcm").volume.array.max() == pytest.approx(ramp().max())
    drawn = StructureSet((sphere(4, name=NAME),))
    write_structures(drawn, folder / "drawn.dcm", image=ct)
    assert read_structures(folder / "drawn.dcm").named(NAME)
    write_registration(np.eye(4), folder / "reg.dcm", fixed=ct, moving=other)
    assert len(read_registration(folder / "reg.dcm").matrices) == 2
    assert read_plan(saved(plan_dataset(), folder)).beams
    datasets = slices(modality="MR", SpecificCharacterSet="ISO_IR 192", PatientID=NAME)
    for dataset in datasets:
        dataset.compress(uid.RLELossless)
    save(datasets, folder / "mr")
    synthct.inspect(folder / "mr", cases=folder.parent / "cases.csv")
    (case,) = find_cases(folder.parent / "cases.csv")
    assert case.patient == NAME
    assert np.array_equal(synthct.read_scan(case.source).volume.array, ramp())


@pytest.mark.slow
@pytest.mark.parametrize("locale", [{}, {"LC_ALL": "C", "PYTHONUTF8": "0"}], ids=["own", "ASCII"])
def test_everything_is_written_and_read_back(tmp_path, locale):
    """The warning marks any text file that would be opened in the system's encoding."""
    environment = os.environ | locale | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-X", "warn_default_encoding", __file__, tmp_path / NAME]
    subprocess.run(command, env=environment, check=True)


def test_a_header_may_name_its_data_file_in_any_script(tmp_path):
    header = {"space": "LPS", "space directions": np.eye(3), "space origin": np.zeros(3)}
    nrrd.write(str(tmp_path / "a.nhdr"), ramp(), header | {"encoding": "raw"}, index_order="C")
    shutil.move(tmp_path / "a.raw", tmp_path / f"{NAME}.raw")
    nhdr = (tmp_path / "a.nhdr").read_text(encoding="utf-8").replace("a.raw", f"{NAME}.raw")
    mhd = "DimSize = 10 8 6\nElementSpacing = 1 1 1\nElementType = MET_SHORT\n"
    for name, text in (("a.nhdr", nhdr), ("a.mhd", f"{mhd}ElementDataFile = {NAME}.raw\n")):
        (tmp_path / name).write_text(text, encoding="utf-8")
        np.testing.assert_array_equal(synthct.read_scan(tmp_path / name).volume.array, ramp())


if __name__ == "__main__":
    warnings.filterwarnings("error", category=EncodingWarning, module="synthct")
    write_and_read_everything(Path(sys.argv[1]))
