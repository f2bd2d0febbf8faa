"""Which rule a series takes, and which planning CT or Dixon series go with it."""

import pytest
from support.dicom_maker import ramp, slices

import synthct
from synthct.node.retention import remove_expired

SHORT = {"least_length_mm": 10}
CBCT_RULE = {"name": "cbct", "modality": "CBCT", "planning_ct": True, **SHORT}
CLINIC = {"rules": [CBCT_RULE], "planning_cts": [{"caller": "SIM", **SHORT}]}
DAY = 86_400


def series(modality="CT", **attributes):
    attributes = {"PatientBirthDate": "19500101", "PixelSpacing": [1, 1], **attributes}
    return slices(ramp((8, 8, 10)) - 100, modality=modality, **attributes)


def cbct(**attributes):
    return series(SeriesDescription="Pelvis CBCT", **attributes)


def dixon(channel, time="101500"):
    kind = ["DERIVED", "PRIMARY", "DIXON", channel]
    return series("MR", ImageType=kind, AcquisitionTime=time)


def test_a_series_takes_the_first_rule_that_it_matches(desk):
    mr = {"modality": "MR", "model": "m", **SHORT}
    destinations = [{"name": n, "ae_title": n, "host": "127.0.0.1", "port": 1} for n in "AB"]
    rules = [
        {
            "name": "one",
            "description": "t1\N{NO-BREAK SPACE}[tra]*",
            "caller": "MR?",
            "destinations": ["B"],
            **mr,
        },
        {"name": "two", "body_part": "pelvis", **mr},
    ]
    node = desk(rules=rules, destinations=destinations)
    node.receive(
        series("MR", SeriesDescription="T1 [tra] 3D", BodyPartExamined="PELVIS"), caller="MR?"
    )
    node.receive(
        series("MR", SeriesDescription="T1 [tra]", BodyPartExamined="PELVIS"), caller="MR1"
    )
    node.receive(series("MR", SeriesDescription="T2"))
    assert node.wait() == ["sending", "sending", "ignored"]
    routed = [(job.rule, {d.destination for d in job.undelivered}) for job in node.jobs]
    assert routed == [("one", {"B"}), ("two", {"A", "B"}), ("", set())]
    assert "description 'T2'" in node.jobs[2].reason


def test_a_cbct_waits_for_its_planning_ct(desk, copier):
    node, ct = desk(**CLINIC), series()
    node.receive(cbct())
    assert node.wait() == ["waiting"]
    node.receive(ct, caller="SIM")
    assert node.wait() == ["sending", "kept"]
    assert copier.calls[0][1].ct.identity.series_uid == ct[0].SeriesInstanceUID


@pytest.mark.parametrize(
    ("of_ct", "of_cbct"),
    [
        ({"PatientID": "P2"}, {}),
        ({"PatientID": "p1"}, {}),
        ({"PatientBirthDate": "19500102"}, {}),
        ({"PatientBirthDate": ""}, {}),
        ({"PatientID": ""}, {"PatientID": ""}),
    ],
)
def test_only_the_same_id_and_birth_date_pair(desk, of_ct, of_cbct):
    node = desk(**CLINIC)
    node.receive(series(**of_ct), caller="SIM")
    node.receive(cbct(**of_cbct))
    assert node.wait() == ["kept", "waiting"]


def test_an_sct_paired_without_birth_dates_is_held_whatever_the_rule(desk):
    node = desk(**CLINIC | {"rules": [CBCT_RULE | {"send_review": True}]})
    node.receive(series(PatientBirthDate=""), caller="SIM")
    node.receive(cbct(PatientBirthDate=""))
    assert node.wait() == ["kept", "held"]
    assert "patient ID alone" in node.jobs[1].reason
    assert node.outgoing() == [(2, "notice")]


def test_with_two_planning_cts_the_job_waits_until_one_is_discarded(desk, copier):
    node, replan = desk(**CLINIC), series()
    node.receive(series(), caller="SIM")
    node.receive(cbct())
    node.wait(10)
    node.receive(replan, caller="SIM")
    assert node.wait(11) == ["kept", "waiting", "queued"]
    assert node.wait() == ["kept", "waiting", "kept"]
    assert "jobs 1, 3" in node.jobs[1].reason
    synthct.node.discard(node.settings, 1)
    assert node.wait(0) == ["discarded", "sending", "kept"]
    assert copier.calls[0][1].ct.identity.series_uid == replan[0].SeriesInstanceUID


def test_the_old_planning_ct_does_not_stand_in_for_one_that_arrived_in_part(desk):
    node = desk(**CLINIC)
    node.receive(series(), caller="SIM")
    node.receive(series()[:6], caller="SIM", released=False)
    node.receive(cbct())
    assert node.wait(301) == ["kept", "failed", "waiting"]


@pytest.mark.parametrize(
    ("caller", "attributes"),
    [
        ("SIM", {"SeriesDescription": "CBCT"}),
        ("SIM", {"ManufacturerModelName": "On-Board Imager"}),
        ("SIM", {"SeriesDescription": "Deformed CT"}),
        ("SIM", {"SyntheticData": "YES"}),
        ("LINAC", {}),
    ],
)
def test_no_other_image_is_taken_for_a_planning_ct(desk, caller, attributes):
    node = desk(**CLINIC)
    node.receive(series(**attributes), caller=caller)
    node.receive(cbct())
    assert node.wait()[1] == "waiting"
    assert node.jobs[0].role == ""


def test_an_sct_that_comes_back_starts_nothing(desk):
    rules = [CBCT_RULE, CBCT_RULE | {"caller": "ARCHIVE", "ct_is_cbct": True}]
    node = desk(**CLINIC | {"rules": rules}, equipment={"synthetic_data_attribute": False})
    node.receive(series(), caller="SIM")
    node.receive(series(), caller="ARCHIVE")
    assert node.wait() == ["kept", "sending"]
    node.receive(node.files(2), caller="SIM")
    assert node.wait() == ["kept", "sending", "ignored"]


def test_late_slices_of_a_planning_ct_supersede_what_was_made_from_it(desk, copier):
    node, ct = desk(**CLINIC), series()
    node.receive(ct[:6], caller="SIM")
    node.receive(cbct())
    node.wait()
    node.receive(ct[6:], caller="SIM")
    assert node.wait() == ["superseded", "superseded", "kept", "sending"]
    assert [planning.ct.grid.shape[0] for _, planning in copier.calls] == [6, 8]
    assert node.outgoing() == [(4, "sct"), (4, "summary")]


def test_a_planning_ct_is_kept_for_as_long_as_it_is_used(desk):
    node = desk(**CLINIC)
    node.receive(series(), caller="SIM")
    node.wait()
    node.wait(80 * DAY)
    node.receive(cbct())
    node.wait()
    for days, left in ((80, ["kept", "sending"]), (11, ["sending"])):
        node.wait(days * DAY)
        remove_expired(node.store, node.settings)
        assert node.wait(0) == left


def test_dixon_series_of_one_acquisition_make_one_sct(desk, copier):
    copier.channels = ("water", "fat")
    node, fat = desk(), dixon("FAT")
    for other in (dixon("FAT", time="100000"), dixon("WATER"), dixon("IN_PHASE")):
        node.receive(other)
    assert node.wait() == ["kept", "waiting", "ignored"]
    node.receive(fat)
    assert node.wait() == ["kept", "sending", "ignored", "kept"]
    ((scan, _),) = copier.calls
    assert list(scan.channels) == ["water", "fat"]
    cited = {item.ReferencedSOPInstanceUID for item in node.files(2)[0].SourceImageSequence}
    assert fat[0].SOPInstanceUID in cited


def test_a_rule_picks_one_part_of_a_series(desk, copier):
    echoes = [
        dataset
        for echo in (1, 2)
        for dataset in slices(
            ramp() * echo, modality="MR", EchoTime=echo, SeriesInstanceUID="2.25.9"
        )
    ]
    node = desk(rules=[{"name": "mr", "modality": "MR", "model": "m", "part": "echo_2", **SHORT}])
    node.receive(echoes)
    assert node.wait() == ["sending"]
    assert (copier.calls[0][0].volume.array == ramp() * 2).all()


def test_two_patients_under_one_series_uid_give_no_sct(desk):
    node, mixed = desk(), series("MR")
    for dataset in mixed[6:]:
        dataset.PatientID = "P2"
    node.receive(mixed)
    assert node.wait() == ["failed"]
