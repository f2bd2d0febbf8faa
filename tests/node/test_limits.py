"""Each limit that the node's manual states, from both sides."""

import contextlib
import shutil
import time
from types import SimpleNamespace

import pytest
from pynetdicom import AE
from support.dicom_maker import ramp, slices
from support.node_rig import file_bytes, write_config

import synthct
from synthct.node.intake import RefusalError
from synthct.node.jobs import back_off
from synthct.node.retention import remove_expired

DAY = 86_400


def mr(**attributes):
    """16 mm long."""
    return slices(ramp((8, 8, 10)), modality="MR", PixelSpacing=[1, 1], **attributes)


@pytest.mark.parametrize(("least_mm", "state"), [(16, "sending"), (16.1, "failed")])
def test_the_least_length(desk, least_mm, state):
    node = desk(rules=[{"name": "mr", "modality": "MR", "model": "m", "least_length_mm": least_mm}])
    node.receive(mr())
    assert node.wait() == [state]


@pytest.mark.parametrize(("step_mm", "state"), [(3.75, "sending"), (3.85, "held")])
def test_slices_nearly_twice_as_far_apart_as_stated(desk, step_mm, state):
    node = desk()
    node.receive(mr(positions=[(0, 0, k * step_mm) for k in range(8)]))
    assert node.wait() == [state]


def test_the_least_free_space(desk, monkeypatch):
    node, (first, second, *_) = desk(least_free_gb=2), mr()
    disk = SimpleNamespace(free=2 * 10**9 + len(file_bytes(first)))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    node.receive([first])
    disk.free = 2 * 10**9 + len(file_bytes(second)) - 1
    with pytest.raises(RefusalError, match="disk is full"):
        node.receive([second])


def test_pauses_double_up_to_ten_minutes():
    pauses = [round(back_off(5, failures) - time.time()) for failures in (1, 2, 7, 8, 10**6)]
    assert pauses == [5, 10, 320, 600, 600]


@pytest.mark.parametrize(("crashes", "state"), [(11, "sending"), (12, "failed")])
def test_twelve_stops_fail_a_job(desk, crashes, state):
    node = desk()
    node.receive(mr())
    node.store.update("jobs", 1, crashes=crashes)
    assert node.wait() == [state]


@pytest.mark.parametrize(("caller", "days"), [("OTHER", 14), ("SIM", 90)])
def test_how_long_jobs_and_planning_cts_are_kept(desk, caller, days):
    node = desk(planning_cts=[{"caller": "SIM", "least_length_mm": 10}])
    node.receive(slices(ramp((8, 8, 10)) - 100), caller=caller)
    node.wait()
    for seconds, count in ((days * DAY - 600, 1), (1200, 0)):
        node.wait(seconds)
        remove_expired(node.store, node.settings)
        assert len(node.jobs) == len(list(node.store.received.iterdir())) == count


@pytest.mark.slow
def test_sixteen_associations_at_once(tmp_path, copier):
    entity, established = AE("SCANNER"), []
    entity.add_requested_context("1.2.840.10008.1.1")
    with synthct.serve(write_config(tmp_path)) as node, contextlib.ExitStack() as open_ones:
        for _ in range(17):
            association = entity.associate("127.0.0.1", node.port, ae_title="SYNTHCT")
            open_ones.callback(association.release)
            established.append(association.is_established)
    assert established == [True] * 16 + [False]
