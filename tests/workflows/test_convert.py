import numpy as np
import SimpleITK
from support.dicom_maker import ramp, save, slices, voxel_mm

import synthct
from synthct.core.provenance import Provenance


def test_a_chosen_series_is_written_in_place_and_without_identity(tmp_path, cli):
    datasets = slices(modality="MR", SeriesNumber=4)
    study = save(datasets + slices(ramp() + 1), tmp_path / "study")
    refused = cli("convert", study, "-o", tmp_path / "mr.nii")
    assert (refused.status, "--series 4" in refused.err) == (2, True)
    done = cli("convert", study, "-o", tmp_path / "mr.nii", "--series", "4", "--json")
    assert done.json["geometry"]["shape"] == [6, 8, 10]
    image = SimpleITK.ReadImage(tmp_path / "mr.nii")
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(image), ramp())
    np.testing.assert_allclose(
        image.TransformIndexToPhysicalPoint((9, 7, 5)), voxel_mm(datasets[5], 7, 9)
    )
    assert b"Doe" not in (tmp_path / "mr.nii").read_bytes()


def test_bad_outputs_and_several_channels_are_refused(tmp_path, cli):
    same = {"modality": "MR", "SeriesInstanceUID": "2.25.5"}
    echoes = save(slices(EchoTime=2, **same) + slices(EchoTime=4, **same), tmp_path / "echoes")
    (tmp_path / "old.mha").write_text("kept")
    for name, message in (
        ("a.png", ".nii.gz"),
        ("old.mha", "--overwrite"),
        ("a.mha", "--series echo_1"),
    ):
        result = cli("convert", echoes, "-o", tmp_path / name)
        assert (result.status, message in result.err) == (2, True)
    itself = cli("convert", tmp_path / "old.mha", "-o", tmp_path / "old.mha", "--overwrite")
    assert "the input itself" in itself.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["echoes", "old.mha"]
    assert (tmp_path / "old.mha").read_text() == "kept"


def test_a_synthetic_ct_stays_marked(tmp_path):
    synthct.convert(save(slices(SyntheticData="YES"), tmp_path / "sct"), tmp_path / "other.nrrd")
    scan = synthct.read_scan(tmp_path / "other.nrrd")
    assert scan.acquisition.is_synthetic
    failed = Provenance("patch-flow", "fail")
    synthct.write_image(scan.volume, tmp_path / "ours.mha", provenance=failed)
    synthct.convert(tmp_path / "ours.mha", tmp_path / "ours.nii.gz")
    assert synthct.read_scan(tmp_path / "ours.nii.gz").provenance == failed
