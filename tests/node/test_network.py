"""The node with real sockets: callers, transfer syntaxes, retries, TLS and the status page."""

import logging
import socket
import ssl
import subprocess
import urllib.error

import numpy as np
import pytest
from pydicom import uid
from support.dicom_maker import ramp, slices
from support.node_rig import archive, config_values, fetch, free_port, send, until, write_config

import synthct
from synthct.node.config import NodeSettings
from synthct.node.receiver import is_admitted
from synthct.node.sender import Sender

QUICK = {"quiet_seconds": 0.05, "retry_seconds": 0.05}


def mr(**attributes):
    return slices(modality="MR", PixelSpacing=[1, 1], **attributes)


def states(config):
    return [job.state for job in synthct.node.list_jobs(config)][::-1]


def sender_of(node):
    return Sender(node.store, node.settings, node.settings.destinations[0])


def test_a_compressed_scan_reaches_an_archive_that_takes_only_implicit_vr(tmp_path, copier, caplog):
    caplog.set_level(logging.DEBUG, "synthct.node")
    series = mr(SeriesDescription="Doe", PatientID="Doe-1")
    for dataset in series:
        dataset.compress(uid.RLELossless)
    with archive(syntax=uid.ImplicitVRLittleEndian) as tps:
        config = write_config(tmp_path, tps.port, **QUICK)
        with synthct.serve(config) as node:
            assert send(series, node.port) == [0] * 6
            until(lambda: states(config) == ["sent"])
    *images, summary = tps.offered
    stored = np.array([np.frombuffer(image.PixelData, "<u2").reshape(8, 10) for image in images])
    np.testing.assert_array_equal(stored - 1024, ramp())
    assert summary.SOPClassUID == uid.SecondaryCaptureImageStorage
    assert (summary.PatientName, summary.StudyInstanceUID) == ("Doe^Jane", "2.25.1")
    assert "Job 1: sent" in caplog.text
    assert "Doe" not in caplog.text


def test_failed_deliveries_are_tried_again_later_and_later_with_the_same_uids(desk):
    port = free_port()
    node = desk(port)
    node.receive(mr())
    node.wait()
    assert sender_of(node).send_next()
    assert "does not answer" in node.jobs[0].undelivered[0].error
    answers = {3: 0xA700, 4: 0x0111, 5: 0xB000}
    with archive(port=port, answer=lambda count: answers.get(count, 0)) as tps:
        for pause, offered in ((5, 3), (10, 9)):
            node.wait(pause - 1)
            assert not sender_of(node).send_next()
            node.wait(1)
            assert sender_of(node).send_next()
            assert len(tps.offered) == offered
        assert sender_of(node).send_next()
    uids = [image.SOPInstanceUID for image in tps.offered]
    assert uids[:3] == uids[3:6]
    assert uids[3:9] == [image.SOPInstanceUID for image in node.files(1)]
    assert node.wait(0) == ["sent"]


def test_an_archive_without_pictures_gets_the_sct_but_none_that_is_withdrawn_or_short(desk):
    def withdraw_second(count):
        if count == 8:
            synthct.node.discard(node.settings, 2)
        return 0

    with archive(pictures=False, answer=withdraw_second) as tps:
        node = desk(tps.port)
        for _ in range(3):
            node.receive(mr())
        node.wait()
        (node.store.result_folder(3) / "sct" / "sCT_0006.dcm").unlink()
        while sender_of(node).send_next():
            pass
    assert node.wait(0) == ["sent", "discarded", "sending"]
    assert len(tps.offered) == 8
    assert "5 files, not 6" in node.jobs[2].undelivered[0].error


def test_only_listed_callers_get_in_and_they_hear_of_refusals(tmp_path, copier):
    callers = [
        {"ae_title": "MR1", "address": "127.0.0.1"},
        {"ae_title": "MR2", "address": "127.0.0.2"},
    ]
    config, series = write_config(tmp_path, free_port(), callers=callers, **QUICK), mr()
    with synthct.serve(config) as node:
        assert send(series, node.port, caller="OTHER") is None
        assert send(series, node.port, caller="MR2") is None
        assert send(series, node.port, caller="MR1", called="OTHER") is None
        assert states(config) == []
        assert send(series[:5], node.port, caller="MR1", abort=True) == [0] * 5
        series[0].PixelData = bytes(160)
        del series[1].SeriesInstanceUID
        assert send(series[:2], node.port, caller="MR1") == [0xC001, 0xA900]
    assert states(config) == ["queued"]


def test_an_aborted_association_is_not_taken_for_a_whole_series(tmp_path, copier):
    config = write_config(tmp_path, free_port(), resume_seconds=0.5, **QUICK)
    with synthct.serve(config) as node:
        send(mr()[:5], node.port, abort=True)
        until(lambda: states(config)[0] not in ("queued", "working"))
    assert states(config) == ["held"]


@pytest.mark.parametrize(
    ("callers", "address", "admitted"),
    [
        ([], "127.0.0.1", True),
        ([], "192.0.2.1", False),
        ([{"ae_title": "MR1", "address": "192.0.2.0/28"}], "::ffff:192.0.2.9", True),
        ([{"ae_title": "MR1", "address": "192.0.2.0/28"}], "192.0.2.17", False),
        ([{"ae_title": "MR1", "address": "192.0.2.0/28"}], "127.0.0.1", False),
    ],
)
def test_callers_are_known_by_title_and_address(callers, address, admitted):
    settings = NodeSettings.model_validate(config_values(callers=callers))
    assert is_admitted(settings, "MR1", address) is admitted


def test_tls_in_both_directions_needs_trusted_certificates(tmp_path, copier, program):
    def context(name, protocol):
        made = ssl.SSLContext(protocol)
        made.load_cert_chain(tmp_path / f"{name}.crt", tmp_path / f"{name}.key")
        made.load_verify_locations(tmp_path / "site.crt")
        made.verify_mode = ssl.CERT_REQUIRED
        return made

    for name in ("site", "stranger"):
        options = (
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} "
            f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        )
        command = [program("openssl"), *options.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    port = free_port()
    destination = config_values(port)["destinations"][0] | {"tls": True}
    tls = {"certificate": "site.crt", "key": "site.key", "trusted": "site.crt"}
    config = write_config(tmp_path, destinations=[destination], tls=tls, **QUICK)
    with synthct.serve(config) as node, socket.create_connection(("127.0.0.1", node.port)):
        assert send(mr(), node.port) is None
        assert send(mr(), node.port, tls=context("stranger", ssl.PROTOCOL_TLS_CLIENT)) is None
        with archive(port=port, tls=context("stranger", ssl.PROTOCOL_TLS_SERVER)) as impostor:
            assert send(mr(), node.port, tls=context("site", ssl.PROTOCOL_TLS_CLIENT)) == [0] * 6
            until(lambda: any(d.attempts for d in synthct.node.list_jobs(config)[0].undelivered))
        with archive(port=port, tls=context("site", ssl.PROTOCOL_TLS_SERVER)) as tps:
            until(lambda: states(config) == ["sent"])
    assert (len(impostor.offered), len(tps.offered)) == (0, 7)


def test_the_status_page_is_read_only_text_for_this_machine(tmp_path, copier):
    copier.verdict = "fail"
    config = write_config(tmp_path, free_port(), **QUICK)
    with synthct.serve(config) as node:
        send(mr(SeriesDescription="<b>T1</b>"), node.port)
        until(lambda: states(config) == ["failed"])
        page = fetch(node.status_url).decode()
        assert fetch(f"{node.status_url}reports/1") == b"A report"
        for path, options, status in (
            ("", {"headers": {"Host": "example.org"}}, 403),
            ("", {"data": b""}, 501),
            ("reports/2", {}, 404),
            ("reports/../queue.sqlite", {}, 404),
        ):
            with pytest.raises(urllib.error.HTTPError, match=str(status)):
                fetch(node.status_url + path, **options)
    assert node.status_url.startswith("http://127.0.0.1:")
    assert "&lt;b&gt;T1" in page
    assert "A planted fail." in page
    assert 'href="/reports/1"' in page
    assert "Doe" not in page
