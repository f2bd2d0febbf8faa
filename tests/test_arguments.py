"""Python callers get what they meant, or an InputError in Python's terms."""

import logging
import subprocess
import sys

import nibabel
import numpy as np
import pytest
from support.rt_plans import ball, water_box
from support.tiny_models import tiny_phantom

import synthct

PHANTOM = tiny_phantom()


def test_a_simpleitk_image_can_be_written_and_a_volume_is_an_array(tmp_path):
    synthct.write_image(synthct.to_simpleitk(PHANTOM.ct), tmp_path / "ct.nii")
    np.testing.assert_array_equal(
        np.asarray(synthct.read_scan(tmp_path / "ct.nii").volume), PHANTOM.ct.array
    )


def test_dose_settings_may_be_a_dict():
    settings = {"voxel_mm": 10, "noise_percent": 50, "max_histories": 2000}
    box = water_box()
    found = synthct.dose.check(
        box, box, structures={"PTV": ball(box)}, arc="PTV", settings=settings
    )
    assert isinstance(found, synthct.dose.DoseComparison)
    assert found.calculation.settings.voxel_mm == 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: synthct.read_scan(nibabel.Nifti1Image(np.ones((2, 2, 2)), np.eye(4))),
            "file's path",
        ),
        (lambda: synthct.predict(PHANTOM.body, planning_ct=PHANTOM.ct), "mask of True and False"),
        (lambda: synthct.predict(PHANTOM.t1, frame="plan"), "source or planning"),
        (lambda: synthct.dose.compare(PHANTOM.t1, PHANTOM.t1, prescription="60"), "Pass a number"),
        (lambda: synthct.dose.check(None, PHANTOM.ct, settings={"voxel": 3}), "mean 'voxel_mm'"),
        (lambda: synthct.dose.check(None, PHANTOM.ct, settings=3), "Pass a DoseSettings"),
        (lambda: synthct.train("cases", "model", steps=1.5), "a whole number"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(synthct.InputError, match=message):
        call()


def test_verbose_logs_each_step_and_names_nobody(cli, tiny_model, tmp_path):
    synthct.write_image(PHANTOM.t1, tmp_path / "Okafor" / "mr.mha")
    patient = ("--patient-id", "Okafor", "--patient-position", "HFS")
    command = ("predict", tmp_path / "Okafor", "--model", tiny_model, *patient)
    assert "INFO" not in cli(*command, "-o", tmp_path / "a").err
    logged = cli(*command, "-o", tmp_path / "Okafor_sct", "--verbose").err
    assert "synthct.synthesis.ensemble: Running patch-flow" in logged
    assert "Okafor" not in logged
    assert not logging.getLogger("synthct").handlers


@pytest.mark.slow
def test_importing_leaves_the_filters_of_warnings_alone():
    script = "import synthct.io.dicom.files, warnings; print(warnings.filters)"
    assert b"pydicom" not in subprocess.check_output([sys.executable, "-c", script])
