import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from support.tiny_models import TINY_CHANGES, as_options, tiny_phantom

import synthct
from synthct.core.verdict import Check
from synthct.imaging.morphology import dilate
from synthct.imaging.phantom import pelvis_phantom
from synthct.io.images import to_simpleitk

NAMES_2025 = [f"Task1/{region}/1{region}A00{n}" for region in ("AB", "HN", "TH") for n in (1, 2)]
NAMES_2025 += ["Task2/AB/2ABC001", "Task2/AB/2ABC002"]
NAMES_2023 = [f"Task1/{region}/1{region[0].upper()}A001" for region in ("brain", "pelvis")]
SUPPLIED = {"preparation.registration": "none", "training.validations": 1}


def write(volume, path, orientation="LPS"):
    """Write with another program, compressed and in whole numbers, as the challenge does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = to_simpleitk(volume.with_array(volume.array.astype(np.int16)))
    sitk.WriteImage(sitk.DICOMOrient(image, orientation), path, useCompression=True)


def with_rim(body):
    return body.with_array(dilate(body.array, 2))


def write_tree(root, names, *, suffix=".mha", with_ct=True):
    for seed, name in enumerate(names):
        phantom = pelvis_phantom(seed, spacing_mm=(12, 8, 8))
        images = {"mr": phantom.t1} if name.startswith("Task1") else {"cbct": phantom.cbct}
        images |= {"mask": with_rim(phantom.body)} | ({"ct": phantom.ct} if with_ct else {})
        for role, image in images.items():
            write(image, root / name / f"{role}{suffix}")
        overviews = (root / name).parent / ("overviews" if suffix == ".mha" else "overview")
        overviews.mkdir(exist_ok=True)
        (overviews / f"{Path(name).name}_overview.png").touch()
    return root


def write_container_input(root, *, region="Abdomen", folder="mri", name="7f3a.mha"):
    phantom = tiny_phantom()
    write(phantom.t1, root / "images" / folder / name, "RAI")
    write(with_rim(phantom.body), root / "images" / "body" / "c91e.mha", "RAI")
    (root / "region.json").write_text(json.dumps(region))
    return root


def assert_on_grid_of(sct, source):
    sct, source = sitk.ReadImage(sct), sitk.ReadImage(source)
    for getter in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
        assert getattr(sct, getter)() == pytest.approx(getattr(source, getter)(), abs=1e-4)


def checksums(models, *names):
    return [model.checksum for name in names for model in synthct.load_models(models / name)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A model for each task and region, each trained for one step."""
    folder = tmp_path_factory.mktemp("synthrad")
    tree = write_tree(folder / "train", NAMES_2025)
    synthct.train(tree, folder / "m", steps=1, per_region=True, changes=TINY_CHANGES | SUPPLIED)
    return folder / "m"


@pytest.fixture
def validation(tmp_path):
    names = ["Task1/AB/1ABB101", "Task1/HN/1HNE102"]
    return write_tree(tmp_path / "synthRAD2025_Task1_Val", names, with_ct=False)


@pytest.fixture
def every_verdict_fails(monkeypatch):
    failed = [Check("plausible", "fail", "It is not.")]
    monkeypatch.setattr("synthct.qa.scan.checks.prediction_checks", lambda *_, **__: failed)


def test_a_2025_tree_gives_a_model_for_each_task_and_region(models):
    cards = [model.card for model in synthct.load_models(models)]
    kinds = [(card.modality, card.region) for card in cards]
    assert kinds == [("CBCT", "AB"), ("MR", "AB"), ("MR", "HN"), ("MR", "TH")]


def test_a_2023_tree_is_trained_and_predicted_per_region(cli, tmp_path):
    tree, models = write_tree(tmp_path / "2023", NAMES_2023, suffix=".nii.gz"), tmp_path / "m"
    options = as_options(TINY_CHANGES | SUPPLIED)
    assert cli("train", tree, "-o", models, "--per-region", "--steps=1", *options).status == 0
    result = cli("predict", tree, "-o", tmp_path / "out", "--model", models, "--force", "--json")
    used = [case["provenance"]["model_checksums"][0] for case in result.json["cases"].values()]
    assert used == checksums(models, "MR-brain.model", "MR-pelvis.model")
    assert_on_grid_of(tmp_path / "out" / "sct_1PA001.nii.gz", tree / NAMES_2023[1] / "mr.nii.gz")


@pytest.mark.usefixtures("every_verdict_fails")
def test_the_zip_holds_every_case_whatever_its_verdict(cli, models, validation, tmp_path):
    entry = tmp_path / "out" / "entry.zip"
    result = cli("challenge", "zip", validation, "-o", entry, "--model", models, "--json")
    cases = result.json["cases"].values()
    assert (result.status, [case["verdict"] for case in cases]) == (0, ["fail", "fail"])
    used = [case["provenance"]["model_checksums"][0] for case in cases]
    assert used == checksums(models, "MR-AB.model", "MR-HN.model")
    assert list(entry.parent.iterdir()) == [entry]
    with zipfile.ZipFile(entry) as archive:
        assert archive.namelist() == ["sct_1ABB101.mha", "sct_1HNE102.mha"]
        sct = archive.extract("sct_1HNE102.mha", tmp_path)
    assert_on_grid_of(sct, validation / "Task1/HN/1HNE102/mr.mha")
    assert cli("challenge", "zip", validation, "-o", entry, "--model", models).status == 2


def test_a_zip_that_lacks_a_case_says_so_in_its_name(cli, models, validation, tmp_path):
    (validation / "Task1/AB/1ABB101/mr.mha").write_text("Not found")
    result = cli("challenge", "zip", validation, "-o", tmp_path / "entry.zip", "--model", models)
    assert result.status == 2
    assert "1ABB101" in result.err
    assert not (tmp_path / "entry.zip").exists()
    with zipfile.ZipFile(tmp_path / "entry.incomplete.zip") as archive:
        assert archive.namelist() == ["sct_1HNE102.mha"]


def test_an_earlier_zip_is_set_aside_when_the_new_one_lacks_a_case(models, validation, tmp_path):
    entry = synthct.challenge.zip(validation, tmp_path / "entry.zip", model=models).output
    earlier = entry.read_bytes()
    (validation / "Task1/AB/1ABB101/mr.mha").write_text("Not found")
    result = synthct.challenge.zip(validation, entry, model=models, overwrite=True)
    assert not entry.exists()
    assert (result.superseded / entry.name).read_bytes() == earlier


@pytest.mark.parametrize(
    ("extra", "cause"),
    [("Task2/AB/2ABA001", "each task has its own entry"), ("Task1/brain/1BA001", "region 'brain'")],
)
def test_a_zip_is_refused_before_any_prediction(cli, models, validation, tmp_path, extra, cause):
    write_tree(validation, [extra], with_ct=False)
    result = cli("challenge", "zip", validation, "-o", tmp_path / "entry.zip", "--model", models)
    assert result.status == 2
    assert cause in result.err
    assert "Predicting" not in result.err
    assert not list(tmp_path.glob("*.zip"))


@pytest.mark.usefixtures("every_verdict_fails")
@pytest.mark.parametrize("name", ["7f3a.mha", "7f3a.nii.gz"])
def test_the_dockerfiles_entry_point_keeps_the_inputs_name_and_grid(
    cli, tiny_model, tmp_path, name
):
    dockerfile = (Path(__file__).parents[3] / "Dockerfile").read_text()
    program, *command, _ = json.loads(re.search("ENTRYPOINT (.*)", dockerfile)[1])
    inputs, output = write_container_input(tmp_path / "input", name=name), tmp_path / "output"
    assert (program, cli(*command, tiny_model, "-o", output, inputs).status) == ("synthct", 0)

    sct, source = output / "images/synthetic-ct" / name, inputs / "images/mri" / name
    assert json.loads((output / "results.json").read_text()) == [
        {
            "outputs": [{"type": "metaio_image", "filename": str(sct)}],
            "inputs": [
                {"type": "metaio_image", "filename": str(source)},
                {"type": "metaio_image", "filename": str(inputs / "images/body/c91e.mha")},
                {"type": "String", "filename": str(inputs / "region.json")},
            ],
            "error_messages": [],
        }
    ]
    assert list(sct.parent.iterdir()) == [sct]
    assert_on_grid_of(sct, source)
    # The scorer ignores the header, so the voxels must lie in the input's order.
    phantom = tiny_phantom()
    voxels = sitk.GetArrayFromImage(sitk.ReadImage(sct))[::-1, ::-1, ::-1]
    expected = synthct.predict(phantom.t1, model=tiny_model, mask=with_rim(phantom.body)).sct
    assert np.abs(voxels - expected.array).mean() < 1


@pytest.mark.parametrize(
    ("folder", "region", "model"),
    [("mri", "Head and Neck", "MR-HN"), ("mri", "Thorax", "MR-TH"), ("cbct", "Abdomen", "CBCT-AB")],
)
def test_the_container_picks_the_model_for_its_input(models, tmp_path, folder, region, model):
    inputs = write_container_input(tmp_path / "input", folder=folder, region=region)
    (result,) = synthct.challenge.container(inputs, tmp_path / "out", model=models).cases.values()
    assert list(result.provenance.model_checksums) == checksums(models, f"{model}.model")


@pytest.mark.parametrize(
    ("spoil", "remedy"),
    [
        (lambda root: (root / "region.json").write_text('"Head and neck"'), "'Head and Neck'?"),
        (lambda root: (root / "region.json").write_text("Abdomen"), "in quotes"),
        (lambda root: shutil.rmtree(root / "images/body"), "one mask for each"),
        (lambda root: shutil.rmtree(root / "images/mri"), "no image in either"),
        (lambda root: shutil.copytree(root / "images/mri", root / "images/cbct"), "in both"),
    ],
)
def test_the_container_refuses_a_wrong_layout(cli, models, tmp_path, spoil, remedy):
    spoil(write_container_input(tmp_path / "in"))
    result = cli(
        "challenge", "container", tmp_path / "in", "-o", tmp_path / "out", "--model", models
    )
    assert result.status == 2
    assert remedy in result.err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_challenges_registration_serves_training_and_scoring(cli, tmp_path):
    phantom, tree = pelvis_phantom(spacing_mm=(5, 5, 5)), tmp_path / "tree"
    shifted = phantom.ct.with_array(np.roll(phantom.ct.array, 2, axis=2))
    for role, image in {"mr": phantom.t1, "ct": shifted, "mask": with_rim(phantom.body)}.items():
        write(image, tree / NAMES_2025[0] / f"{role}.mha")
    write(phantom.ct, tmp_path / "perfect" / "sct_1ABA001.mha")
    assert cli("prepare", tree, "-o", tmp_path / "p", "--registration=synthrad").status == 0
    (pair,) = (tmp_path / "p" / "pairs").iterdir()
    with np.load(pair) as arrays:
        learned_hu = np.abs(arrays["ct_hu"] - phantom.ct.array)[with_rim(phantom.body).array].mean()
    rigid_hu, deformed_hu = (
        cli("evaluate", tmp_path / "perfect", tree, "--json", *more).json["summary"]["mae"]["mean"]
        for more in ([], ["--deform"])
    )
    assert deformed_hu < rigid_hu / 3
    assert learned_hu == pytest.approx(deformed_hu, abs=3)
