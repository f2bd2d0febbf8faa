"""When a series counts as complete, what becomes of it, and what survives a stop."""

import copy
import sqlite3
from pathlib import Path

import pytest
from pydicom import uid
from support.dicom_maker import ramp, slices

import synthct
from synthct.core.errors import InputError
from synthct.node.intake import CONFLICT, OUT_OF_RESOURCES, RefusalError
from synthct.node.retention import remove_expired
from synthct.node.sender import Sender
from synthct.node.store import Store
from synthct.node.worker import MOST_CRASHES

DAY = 86_400
EAGER = {"name": "mr", "modality": "MR", "model": "m", "least_length_mm": 10, "send_review": True}


def mr(**attributes):
    return slices(ramp((8, 8, 10)), modality="MR", PixelSpacing=[1, 1], **attributes)


def mark_delivered(node):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sender, "_send", lambda *_: None)
        while Sender(node.store, node.settings, node.settings.destinations[0]).send_next():
            pass


def test_slices_in_separate_associations_make_one_sct_once_all_is_quiet(desk):
    node = desk()
    for dataset in mr():
        node.receive([dataset])
        assert node.wait(15) == ["queued"]
    assert node.wait(6) == ["sending"]
    assert len(node.files(1)) == 8
    assert node.outgoing() == [(1, "sct"), (1, "summary")]


def test_a_transfer_that_broke_off_is_waited_for_and_then_always_held(desk):
    node = desk(rules=[EAGER])
    node.receive(mr()[:6], released=False)
    assert node.wait(290) == ["queued"]
    assert node.wait(20) == ["held"]
    assert "broke off" in node.jobs[0].reason
    assert node.files(1)[0].SeriesDescription.startswith("REVIEW")
    assert node.outgoing() == [(1, "notice")]


def test_sending_a_whole_series_again_clears_the_doubt(desk):
    node, series = desk(), mr()
    node.receive(series, released=False)
    assert node.wait(301) == ["held"]
    node.receive(series)
    assert node.wait() == ["superseded", "sending"]
    assert node.outgoing() == [(2, "sct"), (2, "summary")]


@pytest.mark.parametrize("one_by_one", [False, True])
def test_after_a_kill_the_sender_gets_time_to_go_on(desk, one_by_one):
    node, series = desk(), mr()
    for dataset in series[:6]:
        node.receive([dataset], released=one_by_one or None)
    node.clock[0] += 3600
    node = desk()
    assert node.wait(200) == ["queued"]
    node.receive(series[6:])
    assert node.wait() == ["sending"]
    assert len(node.files(1)) == 8


def test_late_slices_make_a_marked_successor_with_new_uids(desk):
    node, series = desk(), mr()
    node.receive(series[:6])
    node.wait()
    mark_delivered(node)
    node.receive(series[6:])
    assert node.wait() == ["superseded", "sending"]
    first, second = node.files(1), node.files(2)
    assert (len(first), len(second)) == (6, 8)
    assert second[0].SeriesDescription == "sCT v2 (supersedes v1), research use"
    assert first[0].SeriesInstanceUID != second[0].SeriesInstanceUID
    assert not {d.SOPInstanceUID for d in first} & {d.SOPInstanceUID for d in second}
    assert "see job 2" in node.jobs[0].reason


def test_an_sct_is_dropped_if_slices_arrive_while_it_is_made(desk, copier):
    node, series = desk(), mr()
    node.receive(series[:6])
    copier.meanwhile = lambda: node.receive(series[6:])
    assert node.wait() == ["superseded", "queued"]
    assert node.outgoing() == []


@pytest.mark.parametrize(
    ("kept", "cause"), [([0, 1, 2, 4, 5, 6, 7], "slices missing"), ([0, 1, 2], "6 mm long")]
)
def test_a_bad_series_fails_alone_and_its_notice_says_why(desk, kept, cause):
    node, bad = desk(), mr()
    node.receive([bad[k] for k in kept])
    node.receive(mr())
    assert node.wait() == ["failed", "sending"]
    assert cause in node.jobs[0].reason
    assert cause in node.files(1, "notice")[0].ImageComments
    assert str(node.store.folder) not in node.jobs[0].reason
    assert node.outgoing() == [(1, "notice"), (2, "sct"), (2, "summary")]


def test_fewer_images_than_the_header_announces_are_held(desk):
    node = desk()
    node.receive(mr(ImagesInAcquisition=8)[:7])
    node.receive(mr(ImagesInAcquisition=8))
    assert node.wait() == ["held", "sending"]


def test_every_second_slice_is_held_unless_the_header_states_that_spacing(desk):
    node = desk()
    node.receive(mr()[::2])
    node.receive(mr(SpacingBetweenSlices=4)[::2])
    assert node.wait() == ["held", "sending"]
    assert "Slices of 2 mm lie 4 mm apart" in node.jobs[0].reason


def test_a_failed_sct_is_neither_written_nor_released(desk, copier):
    node, copier.verdict = desk(rules=[EAGER]), "fail"
    node.receive(mr())
    assert node.wait() == ["failed"]
    assert (node.files(1), node.outgoing()) == ([], [(1, "notice")])
    with pytest.raises(InputError, match="Only a held sCT"):
        synthct.node.release(node.settings, 1)


def test_an_sct_for_review_is_held_until_it_is_released(desk, copier):
    node, copier.verdict = desk(), "review"
    node.receive(mr())
    assert node.wait() == ["held"]
    assert "A planted review." in node.files(1, "notice")[0].ImageComments
    node = desk()
    assert node.outgoing() == [(1, "notice")]
    assert synthct.node.release(node.settings, 1).state == "sending"
    assert node.outgoing() == [(1, "sct"), (1, "summary")]


def test_a_rule_may_send_an_sct_for_review_at_once(desk, copier):
    node, copier.verdict = desk(rules=[EAGER]), "review"
    node.receive(mr())
    assert node.wait() == ["sending"]


def test_the_same_image_is_accepted_again_in_any_encoding_and_changes_nothing(desk, copier):
    node, series = desk(), mr()
    node.receive(series)
    node.wait()
    node.receive(series, released=False)
    series[0].file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    series[0].InstitutionName = "Added by an archive"
    node.receive(series[:1])
    assert node.wait(1000) == ["sending"]
    assert (node.jobs[0].images, len(copier.calls)) == (8, 1)


@pytest.mark.parametrize(
    "change",
    [
        {"PixelData": bytes(160)},
        {"PatientID": "P2"},
        {"ImagePositionPatient": [0, 0, 0]},
        {"RescaleSlope": 2, "RescaleIntercept": 0},
    ],
)
def test_another_image_under_a_known_uid_is_refused(desk, change):
    node, series = desk(), mr()
    node.receive(series)
    before = [path.read_bytes() for path in node.store.series_paths(1)]
    other = copy.deepcopy(series[0])
    other.update(change)
    with pytest.raises(RefusalError) as refusal:
        node.receive([other])
    node.intake.end_transfer([other.SeriesInstanceUID], released=True)
    assert refusal.value.status == CONFLICT
    assert [path.read_bytes() for path in node.store.series_paths(1)] == before
    assert node.wait(301) == ["held"]


def test_a_full_disk_refuses_the_image_and_the_series_is_not_taken_for_whole(desk):
    series = mr()
    desk().receive(series[:7])
    full = desk(least_free_gb=1e9)
    with pytest.raises(RefusalError) as refusal:
        full.receive(series[7:])
    full.intake.end_transfer([series[0].SeriesInstanceUID], released=True)
    assert refusal.value.status == OUT_OF_RESOURCES
    assert full.wait(301) == ["held"]
    assert "disk is full" in full.jobs[0].reason
    node = desk()
    node.receive(series[7:])
    assert node.wait() == ["superseded", "sending"]


def test_an_image_that_cannot_be_written_is_not_acknowledged(desk, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[:200])
        raise OSError(28, "No space left on device")

    node, series = desk(), mr()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_half)
        with pytest.raises(RefusalError, match="could not write"):
            node.receive(series)
    assert node.jobs[0].images == 0
    node.receive(series)
    assert node.wait() == ["sending"]


def test_a_result_that_cannot_be_written_is_tried_again(desk, copier):
    def fill_disk():
        raise OSError(28, "No space left on device")

    node, copier.meanwhile = desk(), fill_disk
    node.receive(mr())
    assert node.wait() == ["queued"]
    copier.meanwhile = lambda: None
    assert node.wait(301) == ["sending"]


def test_a_fault_in_one_job_is_logged_without_its_message(desk, copier, caplog):
    def fail():
        raise KeyError("Doe")

    node, copier.meanwhile = desk(), fail
    node.receive(mr())
    assert node.wait() == ["failed"]
    assert "KeyError at" in caplog.text
    assert "KeyError: 'Doe'" in node.jobs[0].reason
    assert "'Doe'" not in caplog.text


def test_a_series_that_keeps_stopping_the_node_lets_others_by_and_fails_in_the_end(desk, copier):
    def crash():
        if copier.calls[-1][0].identity.patient_id == "bad":
            raise SystemExit

    node, copier.meanwhile = desk(), crash
    node.receive(mr(PatientID="bad"))
    node.receive(mr())
    for _ in range(MOST_CRASHES):
        with pytest.raises(SystemExit):
            node.wait(601)
        node = desk()
        node.wait(0)
    assert node.wait(601) == ["failed", "sending"]


def test_uids_never_name_files(desk, tmp_path):
    node, series = desk(), mr()
    with pytest.warns(UserWarning, match="Invalid value"):  # noqa: PT031
        for k, dataset in enumerate(series):
            dataset.SeriesInstanceUID, dataset.SOPInstanceUID = "../../up", f"../../../{k}"
        node.receive(series)
    stored = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.dcm")}
    assert stored == {f"node/received/1/{k}.dcm" for k in range(1, 9)}


def test_ended_jobs_are_removed_in_time_and_undelivered_ones_never(desk, copier):
    node = desk()
    for copier.verdict in ("pass", "fail", "review"):
        node.receive(mr())
        node.wait()
    mark_delivered(node)
    copier.verdict = "pass"
    node.receive(mr())
    node.wait()
    for days, left in ((13, ["sent", "failed", "held", "sending"]), (1000, ["held", "sending"])):
        node.wait(days * DAY)
        remove_expired(node.store, node.settings)
        assert node.wait(0) == left
    for root in (node.store.received, node.store.results):
        assert sorted(path.name for path in root.iterdir()) == ["3", "4"]
    node.receive(mr())
    assert node.jobs[-1].id == 5


def test_a_newer_or_damaged_queue_and_a_folder_of_other_files_are_refused(tmp_path):
    Store(tmp_path).close()
    database = sqlite3.connect(tmp_path / "queue.sqlite")
    database.execute("PRAGMA user_version = 2")
    database.close()
    with pytest.raises(InputError, match="format version 2"):
        Store(tmp_path)
    (tmp_path / "queue.sqlite").write_text("Not a database. " * 100)
    with pytest.raises(InputError, match="is damaged"):
        Store(tmp_path)
    (tmp_path / "queue.sqlite").unlink()
    with pytest.raises(InputError, match="not a node's folder"):
        Store(tmp_path)
