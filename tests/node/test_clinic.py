"""The node as a process with real models, between dcmtk and Orthanc."""

import subprocess

import numpy as np
import pydicom
import pytest
from support.dicom_maker import save
from support.node_rig import (
    NodeProcess,
    Orthanc,
    fetch,
    series_of,
    storescu,
    system_program,
    until,
    write_config,
)
from support.node_stress import stress
from support.phantom_scans import marker_mm, relocated, rigid_matrix
from support.tiny_models import tiny_phantom

import synthct

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _peers(program):
    program(system_program("Orthanc"), package="orthanc")
    program(system_program("storescu"), package="dcmtk")


def settled(node, count):
    jobs = synthct.node.list_jobs(node.config)[::-1]
    busy = any(job.state in ("queued", "working", "waiting", "sending") for job in jobs)
    return len(jobs) == count and not busy and jobs


def downloaded(orthanc, images, folder):
    folder.mkdir()
    for image in images:
        (folder / f"{image}.dcm").write_bytes(orthanc.file(image))
    return folder


def test_a_real_mr_and_a_cbct_reach_orthanc_as_valid_cts(tmp_path, public_data, program):
    mr = public_data("mr-oblique") / "MR"
    phantom, shift_mm = tiny_phantom(), (9.0, -6.0, 0.0)
    ct = series_of(phantom.ct, modality="CT")
    today = relocated(phantom.cbct, rigid_matrix(shift_mm))
    cbct = series_of(today, modality="CT", SeriesDescription="CBCT")
    rules = [
        {"name": "mr", "modality": "MR", "model": "t1-limbs"},
        {"name": "cbct", "modality": "CBCT", "planning_ct": True},
    ]
    orthanc = Orthanc(tmp_path / "orthanc")
    settings = {"rules": rules, "planning_cts": [{"caller": "SIM"}], "quiet_seconds": 0.5}
    with orthanc, NodeProcess(tmp_path, orthanc.port, **settings) as node:
        orthanc.start()
        node.start()
        echo = [system_program("echoscu"), "-aec", "SYNTHCT", "127.0.0.1", str(node.port)]
        subprocess.run(echo, check=True)
        assert synthct.node.check(node.config).verdict == "pass"
        assert storescu(mr, node.port)
        assert storescu(save(cbct, tmp_path / "cbct"), node.port)
        assert storescu(save(ct, tmp_path / "ct"), node.port, caller="SIM")
        for job in until(lambda: settled(node, 3), seconds=240, pause=0.5):
            if job.state == "held":
                synthct.node.release(node.config, job.id)
        jobs = until(lambda: settled(node, 3), pause=0.5)
        assert [job.state for job in jobs] == ["sent", "sent", "kept"]
        assert b"STS_001" in fetch(f"{node.url}reports/1")
        folders = {
            orthanc.image(images[0]).PatientID: downloaded(orthanc, images, tmp_path / f"sct{k}")
            for k, images in enumerate(orthanc.series("CT"))
        }
        pictures = downloaded(orthanc, [s[0] for s in orthanc.series("OT")], tmp_path / "pictures")

    for source in (pydicom.dcmread(next(mr.iterdir())), cbct[0]):
        sct = synthct.read_scan(folders[source.PatientID])
        assert sct.identity.study_uid == source.StudyInstanceUID
        assert sct.grid.frame_uid == source.FrameOfReferenceUID
        assert -150 < np.median(sct.volume.array[sct.volume.array > -500]) < 100
    found_mm = marker_mm(synthct.read_scan(folders["P1"]).volume)
    np.testing.assert_allclose(found_mm, np.add(marker_mm(phantom.ct), shift_mm), atol=3)
    assert len(list(pictures.iterdir())) >= 2
    for path in (*pictures.iterdir(), *(next(folder.iterdir()) for folder in folders.values())):
        command = [program("dciodvfy", package="dicom3tools"), path]
        lines = subprocess.run(command, capture_output=True).stderr.decode("latin-1").splitlines()
        assert {"CTImage", "SCImage"} & set(lines)
        assert [line for line in lines if "Error" in line and "(0x0008,0x001c)" not in line] == []
    assert "STS_001" not in node.log.read_text()


def test_a_model_for_other_scans_stops_the_start(cli, tmp_path, tiny_model):
    rule = {"name": "daily", "modality": "CBCT", "model": str(tiny_model)}
    result = cli("serve", write_config(tmp_path, rules=[rule]))
    assert result.status == 2
    assert "Rule 'daily'" in result.err


def test_every_series_ends_as_one_whole_sct_despite_kills(tmp_path, tiny_model):
    result = stress(tmp_path, tiny_model, series=8, senders=4, kills=3)
    assert result.whole == result.summaries == 8, result
