import shutil
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from support.phantom_scans import marker_mm, relocated, rigid_matrix

import synthct
from synthct.core.grid import transform_points
from synthct.core.provenance import REGISTERED, Provenance
from synthct.core.scan import Scan
from synthct.core.structures import StructureSet
from synthct.imaging.phantom import pelvis_phantom
from synthct.io.dicom.ct_series import write_ct_series
from synthct.io.dicom.patient import with_patient
from synthct.io.images import read_scan, read_volume, write_image
from synthct.io.rt.registration import read_registration, write_registration
from synthct.io.rt.structure_writer import write_structures
from synthct.io.rt.structures import read_structures
from synthct.sampling.rasterise import rasterise
from synthct.workflows.sct_files import write_masks

PHANTOM = pelvis_phantom(spacing_mm=(6, 5, 5))
TO_PLAN = rigid_matrix((30, -20, 300))
PLANNED = relocated(PHANTOM.ct, TO_PLAN, "2.25.9")


def as_dicom(volume, folder, patient_id="A"):
    source = with_patient(Scan.of(volume), patient_id=patient_id, patient_position="HFS")
    provenance = Provenance(REGISTERED, "pass")
    write_ct_series(volume, folder, source=source, provenance=provenance)
    return read_scan(folder)


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patient")
    cbct, ct = as_dicom(PHANTOM.cbct, folder / "CBCT"), as_dicom(PLANNED, folder / "CT")
    drawn = StructureSet.of(
        {"Bladder": relocated(PHANTOM.structures["Bladder"], TO_PLAN, "2.25.9")}
    )
    write_structures(drawn, folder / "rs.dcm", image=ct)
    write_registration(TO_PLAN, folder / "reg.dcm", fixed=ct, moving=cbct)
    return folder


def test_dicom_gives_a_series_with_structures_and_a_registration(cli, patient, tmp_path):
    output, exported = tmp_path / "sct", tmp_path / "registration"
    inputs = patient / "CBCT", "--planning-ct", patient / "CT", "--structures", patient / "rs.dcm"
    done = cli("predict", *inputs, "--export-registration", exported, "-o", output, "--json")
    assert (done.status, done.json["verdict"]) == (0, "pass")
    sct = read_volume(output)
    assert sct.grid.frame_uid == PHANTOM.cbct.grid.frame_uid
    assert marker_mm(sct) == pytest.approx(PHANTOM.marker_mm, abs=2.5)
    bladder = rasterise(
        read_structures(output / "sCT_structures.dcm").named("Bladder"), PHANTOM.ct.grid
    )
    truth = PHANTOM.structures["Bladder"].array
    assert (bladder.array != truth).sum() < 0.1 * truth.sum()

    expected_mm = transform_points(TO_PLAN, PHANTOM.marker_mm)
    field = sitk.ReadImage(exported / "deformation.mha", sitk.sitkVectorFloat64)
    by_itk = sitk.DisplacementFieldTransform(field).TransformPoint(PHANTOM.marker_mm.tolist())
    rigid = read_registration(exported / "rigid.dcm").matrices[sct.grid.frame_uid]
    assert by_itk == pytest.approx(expected_mm, abs=1.5)
    assert transform_points(rigid, PHANTOM.marker_mm) == pytest.approx(expected_mm, abs=1.5)


def test_a_reg_file_moves_the_marker_onto_its_partner(cli, patient, tmp_path):
    inputs = (
        patient / "CBCT",
        "--planning-ct",
        patient / "CT",
        "--registration",
        patient / "reg.dcm",
    )
    assert cli("predict", *inputs, "--frame", "planning", "-o", tmp_path / "sct").status == 0
    sct = read_volume(tmp_path / "sct")
    assert sct.grid.frame_uid == "2.25.9"
    assert marker_mm(sct) == pytest.approx(marker_mm(PLANNED), abs=1.5)


def test_another_patients_ct_leaves_no_output(cli, patient, tmp_path):
    as_dicom(PLANNED, tmp_path / "other", patient_id="B")
    done = cli(
        "predict", patient / "CBCT", "--planning-ct", tmp_path / "other", "-o", tmp_path / "sct"
    )
    assert done.status == 2
    assert "another patient" in done.err
    assert not (tmp_path / "sct").exists()


def test_a_failed_registration_gives_no_image(tmp_path):
    squat = PHANTOM.ct.grid.moved(np.diag([0.6, 0.6, 1, 1]), frame_uid=None)
    ct = synthct.Volume(PHANTOM.ct.array[::-1, ::-1], squat)
    result = synthct.predict(
        PHANTOM.t1, tmp_path / "sct.mha", planning_ct=ct, export_registration=tmp_path / "fields"
    )
    assert (result.verdict, result.output) == ("fail", None)
    assert [path.name for path in tmp_path.iterdir()] == ["sct.mha.report.html"]


def test_a_cohort_uses_each_cases_ct_and_outlives_a_bad_one(cli, tmp_path):
    for name, ct in (("good", PLANNED), ("thin", PLANNED.crop(np.s_[:2, :, :]))):
        write_image(PHANTOM.t1, tmp_path / "cases" / name / "mr.mha")
        write_image(ct, tmp_path / "cases" / name / "ct.mha")
    done = cli(
        "predict", tmp_path / "cases", "--planning-ct", "own", "-o", tmp_path / "out", "--json"
    )
    assert done.status == 2
    assert "do not overlap" in str(done.json["failures"])
    assert [path.name for path in (tmp_path / "out").glob("*.mha")] == ["sct_good.mha"]


def test_structures_beside_an_image_file_are_masks(patient, tmp_path):
    options = {"planning_ct": patient / "CT", "structures": patient / "rs.dcm"}
    synthct.predict(patient / "CBCT", tmp_path / "sct.nii.gz", **options)
    masks = read_structures(tmp_path / "sct_structures")
    assert {structure.name for structure in masks.structures} == {"Bladder", "External"}
    with pytest.raises(synthct.InputError, match="sct_structures would pass for"):
        synthct.predict(
            patient / "CBCT", tmp_path / "sct.nii.gz", planning_ct=patient / "CT", overwrite=True
        )


def test_structures_whose_names_make_one_file_name_are_all_written(tmp_path):
    drawn = StructureSet.of(dict.fromkeys(("PTV 1/2", "PTV 1:2"), PHANTOM.body))
    write_masks(drawn, PHANTOM.ct.grid, tmp_path / "sct_structures")
    names = {path.name for path in (tmp_path / "sct_structures").iterdir()}
    assert names == {"PTV 1_2.nii.gz", "PTV 1_2 (2).nii.gz"}


def test_no_output_replaces_the_structures_or_the_registration_given(cli, patient, tmp_path):
    write_image(PHANTOM.body, tmp_path / "sct_structures" / "Body.nii.gz")
    (tmp_path / "fields").mkdir()
    reg = shutil.copy(patient / "reg.dcm", tmp_path / "fields" / "rigid.dcm")
    command = ("predict", patient / "CBCT", "--planning-ct", patient / "CT", "--overwrite")
    for options in (
        ("--structures", tmp_path / "sct_structures"),
        ("--registration", reg, "--export-registration", tmp_path / "fields"),
    ):
        assert "the input itself" in cli(*command, "-o", tmp_path / "sct.mha", *options).err


@pytest.mark.parametrize("name", ["sct", "sct.nii.gz", "sct.mha", "sct.nrrd"])
def test_metal_keeps_its_hu_in_every_format_and_is_named(cli, tmp_path, name):
    hip = PHANTOM.structures["FemoralHead_L"].array
    as_dicom(PHANTOM.cbct.with_array(np.where(hip, 3000, PHANTOM.cbct.array)), tmp_path / "CBCT")
    as_dicom(PLANNED.with_array(np.where(hip, 9000, PLANNED.array)), tmp_path / "CT")
    inputs = tmp_path / "CBCT", "--planning-ct", tmp_path / "CT"
    done = cli("predict", *inputs, "-o", tmp_path / name, "--json")
    assert done.json["verdict"] == "review"
    assert "metal implant" in done.json["reasons"][0]
    assert read_volume(tmp_path / name).array.max() == 9000


def test_origins_lie_on_the_scts_voxels_and_are_in_the_report(cli, tmp_path):
    write_image(PHANTOM.t1, tmp_path / "mr.mha")
    write_image(PLANNED.crop(np.s_[8:, :, :]), tmp_path / "ct.mha")
    inputs = tmp_path / "mr.mha", "--planning-ct", tmp_path / "ct.mha"
    cli("predict", *inputs, "-o", tmp_path / "sct.mha", "--origins", tmp_path / "origins.nii.gz")
    sct, origins = (read_volume(tmp_path / name) for name in ("sct.mha", "origins.nii.gz"))
    assert origins.grid.matches(sct.grid)
    assert set(sct.array[origins.array == 3]) == {0}
    assert set(sct.array[origins.array == 0]) == {-1000}
    assert "Guessed" in (tmp_path / "sct.mha.report.html").read_text(encoding="utf-8")


def test_options_without_a_planning_ct_are_refused(cli, patient, tmp_path):
    done = cli("predict", patient / "CBCT", "--couch", "-o", tmp_path / "sct")
    assert (done.status, "--planning-ct" in done.err) == (2, True)


@pytest.mark.slow
def test_torch_is_not_loaded_without_a_model(patient):
    script = (
        "import sys, synthct; synthct.predict(sys.argv[1], planning_ct=sys.argv[2]); "
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, patient / "CBCT", patient / "CT"], check=True)
