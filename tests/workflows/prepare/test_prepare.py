import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import dicom_maker
from support.rt_plans import plan_dataset, saved
from support.tiny_models import tiny_phantom

import synthct
from synthct import Scan, Volume, write_image
from synthct.core.recipe import Preparation
from synthct.core.verdict import Check
from synthct.imaging.phantom import pelvis_phantom
from synthct.io.images import read_volume
from synthct.synthesis.pairing import make_pair
from synthct.synthesis.prepared import PreparedData
from synthct.synthesis.splitting import split_cases

RIGID = ("--registration", "rigid")


@pytest.fixture
def cases(tiny_cases, tmp_path):
    return shutil.copytree(tiny_cases, tmp_path / "cases")


@pytest.fixture
def prepared(tiny_prepared, tmp_path):
    return shutil.copytree(tiny_prepared, tmp_path / "prepared")


def splits(result):
    return {name: case["split"] for name, case in result.json["cases"].items()}


def test_the_export_is_the_ct_moved_onto_its_source(cli, cases, prepared):
    result = cli("prepare", cases, "-o", prepared, *RIGID, "--export", "--json")
    assert (result.status, result.json["reused"]) == (0, 5)
    truth, exported = tiny_phantom(0), prepared / "registered" / "phantom1"
    assert read_volume(exported / "ct.nii.gz").grid.matches(truth.t1.grid)

    def mae(ct):
        return synthct.evaluate(ct, truth.ct, mask=exported / "mask.mha").mae

    assert mae(exported / "ct.nii.gz") < 10
    assert mae(cases / "phantom1" / "ct.nii.gz") > 40
    assert len(synthct.io.cases.find_cases(prepared / "training.csv")) == 4


def test_an_exported_case_is_scored_in_its_own_mask(tmp_path):
    truth, case = tiny_phantom(0), tmp_path / "cases" / "a"
    half = truth.body.array.copy()
    half[..., : half.shape[-1] // 2] = False
    for name, image in (("mr", truth.t1), ("ct", truth.ct), ("mask", truth.ct.with_array(half))):
        write_image(image, case / f"{name}.mha")
    write_image(truth.ct, tmp_path / "perfect" / "a.mha")
    prepared, changes = tmp_path / "prepared", {"preparation.registration": "none"}
    synthct.prepare(case.parent, prepared, export=True, changes=changes, report=False)
    scores = synthct.evaluate(tmp_path / "perfect", prepared / "training.csv").cases["a"]
    assert scores.mae < 0.5
    assert scores.voxels == half.sum()


def test_a_changed_file_is_prepared_again_and_the_rest_reused(cli, cases, prepared):
    write_image(tiny_phantom(0).truefisp, cases / "phantom1" / "mr.nii.gz", overwrite=True)
    assert cli("prepare", cases, "-o", prepared, *RIGID, "--json").json["reused"] == 4
    assert len(list((prepared / "pairs").iterdir())) == 6
    assert cli("prepare", cases, "-o", prepared, *RIGID, "--overwrite").status == 0
    assert len(list((prepared / "pairs").iterdir())) == 5


def test_test_patients_stay_held_back_as_the_cohort_grows(cli, cases, prepared):
    command = ("prepare", cases, "-o", prepared, *RIGID, "--json")
    assert "--overwrite" in cli(*command, "--test", 2).err
    first = splits(cli(*command, "--test", 2, "--overwrite"))
    assert sorted(first.values()) == ["test", "test", "training", "training", "validation"]
    held = next(name for name, split in first.items() if split == "test")
    shutil.copytree(cases / held, cases / "a second visit")
    write_image(
        tiny_phantom(int(held[-1]) - 1).truefisp,
        cases / "a second visit" / "mr.nii.gz",
        overwrite=True,
    )
    assert splits(cli(*command)) == {**first, "a second visit": "test"}


def held_back(result):
    return {name for name, split in splits(result).items() if split == "test"}


def test_the_test_set_outlasts_an_absence_and_other_settings(cli, cases, prepared, tmp_path):
    command = ("prepare", cases, "-o", prepared, *RIGID, "--json", "--no-report")
    (held,) = held_back(cli(*command, "--test", 1, "--overwrite"))
    (cases / held / "mr.nii.gz").rename(tmp_path / "away")
    assert cli(*command, "--test", 1).status == 2
    (tmp_path / "away").rename(cases / held / "mr.nii.gz")
    assert held_back(cli(*command)) == {held}
    assert held_back(cli(*command, "--keep-flagged", "--overwrite")) == {held}
    assert not held_back(cli(*command, "--test", 0, "--overwrite"))


@pytest.mark.slow
def test_a_test_patient_who_is_left_out_for_a_while_is_never_learned_from(cli, cases, prepared):
    command = ("prepare", cases, "-o", prepared, *RIGID, "--json", "--no-report")
    (held,) = held_back(cli(*command, "--test", 1, "--overwrite"))
    ct = read_volume(cases / held / "ct.nii.gz")
    metal = ct.with_array(np.where(ct.array > 200, 3071, ct.array).astype(np.int16))
    write_image(metal, cases / held / "ct.nii.gz", overwrite=True)
    assert splits(cli(*command))[held] == "left out"
    assert splits(cli(*command, "--keep-flagged", "--overwrite"))[held] == "test"


@pytest.mark.slow
def test_repeating_the_command_keeps_the_test_set(cli, cases, prepared, tmp_path):
    command = ("prepare", cases, "-o", prepared, *RIGID, "--json", "--test=1", "--overwrite")
    (first_choice,) = held_back(cli(*command, "--no-report"))
    (cases / first_choice).rename(tmp_path / "away")
    (prepared / "prepared.json").unlink()
    second_choice = held_back(cli(*command, "--no-report"))
    (tmp_path / "away").rename(cases / first_choice)
    assert held_back(cli(*command, "--no-report")) == second_choice != {first_choice}


def test_contours_saved_beside_an_exported_ct_are_not_deleted(cli, cases, prepared):
    mine = prepared / "registered" / "phantom1" / "contours.dcm"
    mine.parent.mkdir(parents=True)
    mine.touch()
    result = cli("prepare", cases, "-o", prepared, *RIGID)
    assert (result.status, "contours.dcm" in result.err, mine.exists()) == (2, True, True)


@pytest.mark.slow
def test_an_exported_list_carries_only_what_a_frame_uid_can_place(tmp_path):
    phantom, patient = pelvis_phantom(spacing_mm=(12, 8, 8)), tmp_path / "cases" / "a"
    heights = dicom_maker.at_heights(*range(0, 12 * len(phantom.ct.array), 12))
    for modality, image in (("MR", phantom.t1), ("CT", phantom.ct)):
        stored = image.array.astype(np.int16)
        found = dicom_maker.slices(
            stored, modality=modality, positions=heights, PixelSpacing=[8, 8]
        )
        dicom_maker.save(found, patient / modality)
    saved(plan_dataset(), patient)
    write_image(phantom.body, patient / "structures" / "Body.mha")
    changes = {"preparation.registration": "none"}
    synthct.prepare(patient.parent, tmp_path / "out", changes=changes, export=True, report=False)
    (case,) = synthct.io.cases.find_cases(tmp_path / "out" / "training.csv")
    assert (case.plan.resolve(), case.structures) == (patient / "plan.dcm", None)


def test_no_list_names_test_patients_of_an_earlier_split(cli, cases, prepared):
    command = ("prepare", cases, "-o", prepared, *RIGID, "--overwrite", "--no-report")
    cli(*command, "--test", 2, "--export")
    assert (prepared / "test.csv").exists()
    cli(*command, "--test", 0)
    assert not (prepared / "test.csv").exists()
    assert len(synthct.io.cases.find_cases(prepared / "training.csv")) == 4


def test_a_users_own_lists_and_cases_are_never_written_over(cli, cases, tmp_path):
    mine = tmp_path / "lists" / "test.csv"
    mine.parent.mkdir()
    mine.write_text("mine")
    assert cli("prepare", cases, "-o", mine.parent, "--export").status == 2
    assert mine.read_text() == "mine"
    assert "among the cases" in cli("prepare", cases, "-o", cases / "prepared").err


def test_bad_cases_are_named_and_the_others_finish(cli, cases, prepared):
    phantom = tiny_phantom(0)
    implant = phantom.ct.array.copy()
    implant[phantom.structures["FemoralHead_L"].array] = 3071
    write_image(phantom.ct.with_array(implant), cases / "phantom1" / "ct.nii.gz", overwrite=True)
    write_image(
        phantom.t1.with_array(0 * implant), cases / "phantom2" / "mr.nii.gz", overwrite=True
    )
    write_image(phantom.t1, cases / "phantom3" / "ct.nii.gz", overwrite=True)
    result = cli("prepare", cases, "-o", prepared, *RIGID, "--json")
    reasons = {failure["case"]: failure["reason"] for failure in result.json["failures"]}
    assert result.status == 2
    assert "No body" in reasons["phantom2"]
    assert "not in HU" in reasons["phantom3"]
    assert splits(result)["phantom1"] == "left out"
    assert "implant" in result.json["cases"]["phantom1"]["reasons"][0]
    assert len(splits(result)) == 3


def test_a_ct_cut_to_a_display_window_is_refused(cli, cases, prepared):
    ct = tiny_phantom(0).ct
    windowed = ct.with_array(ct.array.clip(-160, 240))
    write_image(windowed, cases / "phantom1" / "ct.nii.gz", overwrite=True)
    (failure,) = cli("prepare", cases, "-o", prepared, *RIGID, "--json").json["failures"]
    assert (failure["case"], "not in HU" in failure["reason"]) == ("phantom1", True)


def test_too_few_patients_for_the_test_set_names_those_that_failed(cli, cases, prepared):
    (cases / "phantom1" / "ct.nii.gz").write_bytes(b"")
    result = cli("prepare", cases, "-o", prepared, *RIGID, "--test", 4, "--overwrite")
    assert result.status == 2
    assert "4 usable patients" in result.err
    assert "phantom1 is not usable" in result.err


def test_a_ct_of_another_voltage_is_left_out_unless_kept(tiny_prepared):
    stored = PreparedData(tiny_prepared).manifest().cases
    mixed = [
        case.changed(kvp=kvp) for case, kvp in zip(stored, (120, 80, 120, None, 120), strict=True)
    ]

    def left_out(preparation):
        split = split_cases(mixed, preparation, test_patients=0, earlier={})
        return [case.kvp for case in split if case.split == "left out"]

    assert left_out(Preparation()) == [80]
    assert left_out(Preparation(keep_flagged=True)) == []


@pytest.mark.parametrize(("in_mr", "in_ct"), [(True, False), (False, True), (True, True)])
def test_gas_is_kept_out_of_the_loss_only_if_one_scan_lacks_it(in_mr, in_ct):
    mr, ct = pelvis_phantom(gas=in_mr), pelvis_phantom(gas=in_ct)
    pair, _ = make_pair(
        Scan.of(mr.t1), Scan.of(ct.ct), Preparation(registration="none"), modality="MR"
    )
    at_gas = tuple(np.rint(mr.t1.grid.indices(mr.gas_mm)).astype(int))
    assert pair.disputed[at_gas] == (in_mr != in_ct)
    assert pair.disputed[mr.body.array].mean() < 0.01


def test_pairs_taken_as_supplied_must_share_a_frame():
    phantom = tiny_phantom()
    elsewhere = Volume(phantom.ct.array, replace(phantom.ct.grid, frame_uid="1.2.3"))
    with pytest.raises(synthct.InputError, match="different frames"):
        make_pair(
            Scan.of(phantom.t1), Scan.of(elsewhere), Preparation(registration="none"), modality="MR"
        )


def test_prepared_data_of_a_newer_format_is_refused(cli, prepared, tmp_path):
    path = prepared / "prepared.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))
    result = cli("train", prepared, "-o", tmp_path / "model")
    assert result.status == 2
    assert "Upgrade synthct" in result.err


def test_too_few_patients_for_the_test_set_says_why_pairs_were_left_out(tiny_prepared):
    first, *others = PreparedData(tiny_prepared).manifest().cases
    flagged = first.changed(checks=(Check("metal", "fail", "It holds an implant."),))
    with pytest.raises(synthct.InputError, match=f"{first.name} is left out: .*an implant"):
        split_cases([flagged, *others], Preparation(), test_patients=4, earlier={})
