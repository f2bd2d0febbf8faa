import json
import shutil
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest
import SimpleITK as sitk
from support.tiny_models import tiny_phantom

import synthct
from synthct import Scan, read_scan, write_image
from synthct.core.provenance import Provenance
from synthct.io.dicom.ct_series import COSINES, write_ct_series
from synthct.io.dicom.patient import with_patient
from synthct.io.images import read_volume, to_simpleitk
from synthct.sampling.resample import resample
from synthct.synthesis.preprocessing import fingerprint

PHANTOM = tiny_phantom()


@pytest.fixture(scope="module")
def expected(tiny_model):
    return synthct.predict(PHANTOM.t1, model=tiny_model).sct


@pytest.fixture
def mr(tmp_path):
    write_image(PHANTOM.t1, tmp_path / "mr.mha")
    return tmp_path / "mr.mha"


def largest_difference_hu(path, expected):
    return abs(resample(read_volume(path), expected.grid, fill=9999).array - expected.array).max()


@pytest.mark.parametrize("position", ["HFS", "FFS", "HFP", "FFP"])
@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd", ""])
def test_every_position_and_format_gives_the_same_voxels_in_the_patient(
    cli, tiny_model, expected, tmp_path, position, suffix
):
    along_row, down_column = COSINES[position]
    axes = np.column_stack([np.cross(along_row, down_column), down_column, along_row])
    source, output = tmp_path / f"mr{suffix or '.mha'}", tmp_path / f"sct{suffix}"
    write_image(
        resample(PHANTOM.t1, PHANTOM.t1.grid.reordered(axes), fill=0),
        source,
    )
    patient = () if suffix else ("--patient-id", "P1", "--patient-position", position)
    assert cli("predict", source, "--model", tiny_model, "-o", output, *patient).status == 0
    assert largest_difference_hu(output, expected) <= 0.501
    assert read_scan(output).provenance.model_checksums == (
        synthct.load_models(tiny_model)[0].checksum,
    )
    if suffix:
        assert read_volume(output).grid.matches(read_volume(source).grid)


def test_what_is_missing_on_the_left_is_air_on_the_left(tiny_model):
    grid = PHANTOM.t1.grid
    left_mm = grid.points_mm(np.moveaxis(np.indices(grid.shape), 0, -1))[..., 0]
    sct = synthct.predict(
        PHANTOM.t1.with_array(PHANTOM.t1.array * (left_mm < 80)), model=tiny_model
    ).sct
    assert (sct.array[left_mm > 100] == -1000).all()
    assert np.median(sct.array[PHANTOM.body.array & (left_mm < -100)]) > -200


def test_a_copied_model_and_any_slab_size_give_the_same_result(tiny_model, expected, tmp_path):
    copy = shutil.copytree(tiny_model, tmp_path / "elsewhere")
    again = synthct.predict(to_simpleitk(PHANTOM.t1), model=copy, settings={"slab_slices": 5})
    np.testing.assert_allclose(again.sct.array, expected.array, atol=0.01)


def test_mirror_averaging_is_the_mean_of_two_mirrored_predictions(tiny_model):
    whole = PHANTOM.t1.crop((slice(None), slice(2, 50), slice(2, 74)))
    everywhere = whole.with_array(np.ones(whole.grid.shape, bool))

    def sct(array, **options):
        return synthct.predict(
            whole.with_array(array), model=tiny_model, mask=everywhere, **options
        ).sct.array

    each = [np.flip(sct(np.flip(whole.array, axes)), axes) for axes in ((), (2,))]
    body = PHANTOM.body.array[:, 2:50, 2:74]
    assert np.abs(sct(whole.array, mirror=True) - np.mean(each, axis=0))[body].mean() < 0.5
    assert np.abs(each[0] - np.mean(each, axis=0))[body].mean() > 2


def test_flow_samples_are_seeded_and_recorded(tiny_model):
    first, again, other = (
        synthct.predict(PHANTOM.t1, model=tiny_model, settings={"steps": 3}, seed=seed)
        for seed in (4, 4, 5)
    )
    assert (first.sct.array == again.sct.array).all()
    assert (first.sct.array != other.sct.array).any()
    assert (first.provenance.settings["steps"], first.provenance.settings["seed"]) == (3, 4)


def test_a_dicom_ct_is_refused_by_an_mr_model(cli, tiny_model, public_data, tmp_path):
    ct = public_data("ibsi-sts/STS_008") / "CT"
    result = cli("predict", ct, "--model", tiny_model, "-o", tmp_path / "sct")
    assert result.status == 2
    assert "is CT, but the model is for MR" in result.err
    assert not (tmp_path / "sct").exists()


def test_an_sct_is_refused_as_input(cli, tiny_model, tmp_path):
    source = with_patient(Scan.of(PHANTOM.ct), patient_id="P1", patient_position="HFS")
    provenance = Provenance("patch-flow", "pass")
    write_ct_series(
        PHANTOM.ct,
        tmp_path / "in",
        source=source,
        provenance=provenance,
    )
    assert (
        cli("predict", tmp_path / "in", "--model", tiny_model, "-o", tmp_path / "sct").status == 2
    )


def test_a_failed_result_is_withheld_and_never_leaves_an_old_one_in_its_place(
    cli, tiny_model, mr, tmp_path
):
    output = tmp_path / "sct.mha"
    command = ("predict", mr, "--model", tiny_model, "-o", output, "--json")
    assert cli(*command).status == 0
    assert "--overwrite" in cli(*command).err
    write_image(PHANTOM.ct, mr, overwrite=True)
    failed = cli(*command, "--overwrite")
    assert (failed.status, failed.json["verdict"], output.exists()) == (3, "fail", False)
    assert cli(*command, "--force", "--overwrite").status == 3
    assert read_scan(output).provenance.verdict == "fail"


def test_one_bad_case_does_not_stop_a_cohort(cli, tiny_model, tiny_cases, tmp_path):
    cases = shutil.copytree(tiny_cases, tmp_path / "cases")
    (cases / "phantom2" / "mr.nii.gz").write_bytes(b"cut short")
    result = cli("predict", cases, "--model", tiny_model, "-o", tmp_path / "scts", "--json")
    assert (result.status, [failure["case"] for failure in result.json["failures"]]) == (
        2,
        ["phantom2"],
    )
    written = sorted(path.name for path in (tmp_path / "scts").glob("sct_*.nii.gz"))
    assert written == [f"sct_phantom{n}.nii.gz" for n in (1, 3, 4, 5)]


@pytest.mark.parametrize("mine", ["sct_other.nii.gz", "sct_notes.txt", "sct_phantom1/plan.dcm"])
def test_a_cohort_replaces_only_the_scts_of_its_own_cases(
    cli, tiny_model, tiny_cases, tmp_path, mine
):
    (tmp_path / mine).parent.mkdir(exist_ok=True)
    (tmp_path / mine).touch()
    result = cli("predict", tiny_cases, "--model", tiny_model, "-o", tmp_path, "--overwrite")
    assert (result.status, (tmp_path / mine).exists()) == (2, True)
    assert (tmp_path / mine).name in result.err


def test_a_scan_in_two_files_gives_an_sct_in_one(tiny_model, tmp_path):
    sitk.WriteImage(to_simpleitk(PHANTOM.t1), tmp_path / "mr.mhd")
    result = synthct.predict(tmp_path / "mr.mhd", tmp_path / "out", model=tiny_model, report=False)
    assert result.output == tmp_path / "out" / "sct.mha"


def test_a_folder_never_silently_stands_in_for_a_bundled_model(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(tiny_model, tmp_path / "t1-limbs").parent)
    with pytest.raises(synthct.InputError, match="both a bundled model and a folder"):
        synthct.load_models("t1-limbs")
    assert synthct.load_models("./t1-limbs")[0].card == synthct.load_models(tiny_model)[0].card


def test_the_members_of_an_ensemble_share_one_bias_correction(tiny_model, monkeypatch):
    (plain,) = synthct.load_models(tiny_model)
    recipe = plain.card.recipe.changed(preparation={"bias_correction": True})
    with_n4, corrected = replace(plain, card=plain.card.changed(recipe=recipe)), []
    monkeypatch.setattr(
        "synthct.synthesis.preprocessing.correct_bias",
        lambda image, mask: corrected.append(image) or image,
    )
    synthct.predict(PHANTOM.t1, model=[with_n4, plain, with_n4])
    assert len(corrected) == 1


def newer_card(model):
    path = model / "card.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99, "new": 1}))


@pytest.mark.parametrize(
    ("spoil", "expected_error"),
    [
        (newer_card, "Upgrade synthct"),
        (lambda model: (model / "card.json").write_text("{"), "card.json is damaged"),
        (lambda model: (model / "weights.safetensors").write_bytes(b"x"), "Copy the whole model"),
        (lambda model: (model / "card.json").unlink(), "neither a folder with a model"),
    ],
)
def test_a_bad_model_is_refused(cli, tiny_model, mr, tmp_path, spoil, expected_error):
    spoil(shutil.copytree(tiny_model, tmp_path / "model"))
    result = cli("predict", mr, "--model", tmp_path / "model", "-o", tmp_path / "sct.mha")
    assert result.status == 2
    assert expected_error in result.err


def test_a_mask_must_share_the_grid_and_the_input_is_never_overwritten(
    cli, tiny_model, mr, tmp_path
):
    write_image(PHANTOM.body.crop((slice(1, None),) * 3), tmp_path / "mask.mha")
    command = ("predict", mr, "--model", tiny_model)
    assert (
        "not on the grid"
        in cli(*command, "-o", tmp_path / "a.mha", "--mask", tmp_path / "mask.mha").err
    )
    assert "the input itself" in cli(*command, "-o", mr, "--overwrite").err
    assert "Did you mean 'steps'" in cli(*command, "-o", tmp_path / "a.mha", "--set", "step=2").err


@pytest.mark.parametrize("name", ["mr.nii.gz", "ct.nii.gz"])
@pytest.mark.parametrize("option", ["-o", "--uncertainty"])
def test_no_file_of_a_patients_folder_is_overwritten(
    cli, tiny_model, tiny_cases, tmp_path, name, option
):
    patient = shutil.copytree(tiny_cases / "phantom1", tmp_path / "patient")
    outputs = {"-o": tmp_path / "sct.mha", option: patient / name}
    result = cli("predict", patient, "--model", tiny_model, "--overwrite", *chain(*outputs.items()))
    assert (result.status, "the input itself" in result.err) == (2, True)
    assert (patient / name).read_bytes() == (tiny_cases / "phantom1" / name).read_bytes()


def test_results_are_not_put_among_the_cases(cli, tiny_model, tiny_cases):
    result = cli("predict", tiny_cases, "--model", tiny_model, "-o", tiny_cases / "scts")
    assert (result.status, "among the cases" in result.err) == (2, True)


def test_a_negative_seed_is_refused(cli, tiny_model, mr, tmp_path):
    options = ("--steps", 2, "--seed=-1", "-o", tmp_path / "sct.mha")
    assert cli("predict", mr, "--model", tiny_model, *options).status == 2


def test_a_label_that_dicom_cannot_hold_is_refused_in_plain_words(cli, tiny_model, mr, tmp_path):
    (tmp_path / "site.toml").write_text('manufacturer = "Zürich"', encoding="utf-8")
    options = ("-o", tmp_path / "sct", "--equipment", tmp_path / "site.toml")
    assert "only ASCII" in cli("predict", mr, "--model", tiny_model, *options).err


def test_a_training_scan_is_known_beside_a_channel_that_the_model_does_not_take(tiny_model):
    (model,) = synthct.load_models(tiny_model)
    scope = model.card.scope.changed(fingerprints=[fingerprint(Scan.of(PHANTOM.t1))])
    model = replace(model, card=model.card.changed(channels=["water"], scope=scope))
    channels = {"fat": PHANTOM.truefisp, "water": PHANTOM.t1}
    assert synthct.predict(channels, model=model).provenance.trained_on


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_any_case_name_gives_a_file_name(tiny_model, mr, tmp_path, monkeypatch, encoding):
    rows = [f"{name},{mr.name}" for name in ("漢" * 99, "Zoë")]
    (tmp_path / "cases.csv").write_text("\n".join(["name,mr", *rows]), encoding="utf-8")
    monkeypatch.setattr("sys.getfilesystemencoding", lambda: encoding)
    result = synthct.predict(tmp_path / "cases.csv", tmp_path / "scts", model=tiny_model)
    assert not result.failures
    assert all(case.output.exists() for case in result.cases.values())
    assert all(len(path.name.encode(encoding)) < 256 for path in (tmp_path / "scts").iterdir())
