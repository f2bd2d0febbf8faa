import json
import os
import shutil
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file
from support.tiny_models import TINY_CHANGES, as_options, tiny_phantom

import synthct
from synthct import write_image
from synthct.learning.checkpoint import load_checkpoint
from synthct.learning.methods.patch_flow import PatchFlow
from synthct.storage.staging import Stage
from synthct.synthesis.prepared import PreparedData

TINY = as_options(TINY_CHANGES)


def weights(model):
    return load_file(model / "weights.safetensors")


def card(model):
    return json.loads((model / "card.json").read_text())


def interrupt_at(step):
    def progress(stage, done, remark):
        if remark.partition(",")[0] == f"step {step}":
            raise KeyboardInterrupt

    return progress


def test_training_beats_water_and_learns_bone(tiny_model):
    phantom = tiny_phantom()
    sct = synthct.predict(phantom.t1, model=tiny_model).sct
    scores, water = (
        synthct.evaluate(image, phantom.ct, mask=phantom.body)
        for image in (sct, sct.with_array(0 * sct.array))
    )
    assert scores.mae < 0.6 * water.mae
    assert scores.tissues["bone"].mae < 0.6 * water.tissues["bone"].mae
    assert card(tiny_model)["validation"]["mae"] == pytest.approx(scores.mae, rel=0.5)
    assert card(tiny_model)["recipe"]["preprocessing"]["spacing_mm"] == [6, 5, 5]


def test_a_resumed_run_ends_exactly_as_an_unbroken_one(cli, tiny_prepared, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    synthct.train(tiny_prepared, whole, steps=10, changes=TINY_CHANGES)
    with pytest.raises(KeyboardInterrupt):
        synthct.train(
            tiny_prepared, broken, steps=10, changes=TINY_CHANGES, progress=interrupt_at(7)
        )
    assert not broken.exists()
    assert "--resume" in cli("train", tiny_prepared, "-o", broken).err
    other = cli("train", tiny_prepared, "-o", broken, "--resume", "--set", "training.seed=5")
    assert "another recipe" in other.err
    assert cli("train", tiny_prepared, "-o", broken, "--resume").status == 0
    torch.testing.assert_close(weights(broken), weights(whole), atol=0, rtol=0)

    with pytest.raises(KeyboardInterrupt):
        synthct.train(tiny_prepared, broken, steps=14, resume=True, progress=interrupt_at(12))
    assert synthct.train(tiny_prepared, broken, resume=True).models[0].effort.steps == 14


@pytest.mark.parametrize(
    "wish", [("--set", "preparation.bias_correction=true"), ("--recipe", "multiplanar-gan")]
)
def test_prepared_data_cannot_be_given_another_preparation(cli, tiny_prepared, tmp_path, wish):
    result = cli("train", tiny_prepared, "-o", tmp_path / "model", "--steps=1", *wish)
    assert (result.status, "prepared already" in result.err) == (2, True)
    assert "--set preparation.bias_correction=false" in result.err
    assert not list(tmp_path.iterdir())


def test_a_damaged_checkpoint_is_refused(cli, tiny_model, tiny_prepared, tmp_path):
    run = shutil.copytree(tiny_model.with_suffix(".training"), tmp_path / "model.training")
    checkpoint = next(run.rglob("checkpoint.pt"))
    content = bytearray(checkpoint.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 999] = b"x" * 999
    checkpoint.write_bytes(content)
    result = cli("train", tiny_prepared, "-o", tmp_path / "model", "--resume")
    assert result.status == 2
    assert f"{checkpoint} is damaged" in result.err


def test_a_kill_while_saving_does_not_block_resuming(cli, tiny_model, tiny_prepared, tmp_path):
    run = shutil.copytree(tiny_model.with_suffix(".training"), tmp_path / "model.training")
    stage = Stage(run / "runs" / "MR" / "checkpoint.pt")
    stage.folder.mkdir()
    stage.new.write_bytes(b"half")
    result = cli("train", tiny_prepared, "-o", tmp_path / "model", "--resume", "--no-report")
    assert result.status == 0
    assert card(tmp_path / "model")["weights_sha256"] == card(tiny_model)["weights_sha256"]


@pytest.mark.parametrize(
    ("cases", "options", "expected_error"),
    [
        ("mistyped", (), "does not exist"),
        ("cases", ("--per-region",), "has no region"),
        ("cases", ("--folds", 1), "--folds must be"),
        ("channels.csv", (), "b has the channels water, but a has fat, water"),
    ],
)
def test_a_slip_is_refused_before_preparing_and_costs_no_checkpoint(
    cli, tiny_model, tiny_cases, tmp_path, cases, options, expected_error
):
    run = shutil.copytree(tiny_model.with_suffix(".training"), tmp_path / "model.training")
    shutil.copytree(tiny_cases, tmp_path / "cases")
    mr, ct = (f"cases/phantom1/{name}.nii.gz" for name in ("mr", "ct"))
    (tmp_path / "channels.csv").write_text(
        f"name,ct,mr_water,mr_fat\na,{ct},{mr},{mr}\nb,{ct},{mr},"
    )
    result = cli("train", tmp_path / cases, "-o", tmp_path / "model", "--overwrite", *options)
    assert (result.status, expected_error in result.err) == (2, True)
    assert load_checkpoint(run / "runs" / "MR")
    assert not (run / "prepared").exists()


@pytest.mark.parametrize("mine", ["model/pelvis.model", "model.training/runs"])
def test_folders_of_the_users_own_are_not_replaced(cli, tiny_prepared, tmp_path, mine):
    (tmp_path / mine).mkdir(parents=True)
    result = cli("train", tiny_prepared, "-o", tmp_path / "model", "--steps", 1, "--overwrite")
    assert (result.status, (tmp_path / mine).exists()) == (2, True)


def test_a_loss_that_turns_nan_stops_the_run_and_keeps_the_checkpoint(
    cli, tiny_prepared, tmp_path, monkeypatch
):
    honest, calls = PatchFlow.loss, iter(range(99))

    def overflowing(self, name, batch):
        loss = honest(self, name, batch)
        return loss if next(calls) < 6 else loss._replace(value=loss.value * torch.inf)

    monkeypatch.setattr(PatchFlow, "loss", overflowing)
    result = cli("train", tiny_prepared, "-o", tmp_path / "model", "--steps", 10, *TINY)
    assert (result.status, (tmp_path / "model").exists()) == (3, False)
    assert "step 7" in result.err
    saved = load_checkpoint(tmp_path / "model.training" / "runs" / "MR")
    assert all(tensor.isfinite().all() for tensor in saved["networks"].values())


@pytest.mark.parametrize("folds", [(), ("--folds", 3)])
def test_resuming_with_other_folds_keeps_the_models(cli, tiny_prepared, tmp_path, folds):
    models = tmp_path / "set"
    synthct.train(tiny_prepared, models, steps=1, folds=2, changes=TINY_CHANGES, report=False)
    result = cli("train", tiny_prepared, "-o", models, "--resume", *folds)
    assert result.status == 2
    assert sorted(path.name for path in models.iterdir()) == ["MR-fold1.model", "MR-fold2.model"]


def test_folds_validate_each_patient_once_and_predict_as_an_ensemble(tiny_prepared, tmp_path):
    trained = synthct.train(
        tiny_prepared, tmp_path / "set", steps=20, folds=2, changes=TINY_CHANGES
    )
    assert sorted(model.validation.cases for model in trained.models) == [2, 3]
    mr = tiny_phantom().t1
    first, second = (synthct.predict(mr, model=m.folder).sct.array for m in trained.models)
    together = synthct.predict(mr, model=tmp_path / "set")
    assert abs(first - second).max() > 1
    assert abs(together.sct.array - (first + second) / 2).max() < 0.01
    assert len(together.provenance.model_checksums) == 2


def test_nothing_is_learned_from_the_test_set(tiny_cases, tiny_prepared, tmp_path):
    prepared = shutil.copytree(tiny_prepared, tmp_path / "prepared")
    synthct.prepare(
        tiny_cases, prepared, changes={"preparation.registration": "rigid"}, test=2, overwrite=True
    )
    held = [case for case in PreparedData(prepared).manifest().cases if case.split == "test"]
    for case in held:
        (prepared / "pairs" / f"{case.key}.npz").unlink()
    changes = {**TINY_CHANGES, "training.refit": True}
    synthct.train(prepared, tmp_path / "model", steps=2, changes=changes)
    scope = card(tmp_path / "model")["scope"]
    assert (len(held), scope["cases"]) == (2, 3)
    assert not {case.fingerprint for case in held} & set(scope["fingerprints"])


def test_fine_tuning_starts_where_the_model_was_and_logs_to_tensorboard(
    cli, tiny_model, tiny_prepared, tmp_path
):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    slow = ("--set", "settings.learning_rate=1e-5", "--set", "settings.adam_learning_rate=1e-5")
    tuned = tmp_path / "tuned"
    result = cli(
        "train",
        tiny_prepared,
        "-o",
        tuned,
        "--from",
        tiny_model,
        "--steps",
        2,
        "--tensorboard",
        *slow,
    )
    assert "1 of the 1 validation scans" in result.out
    mae = card(tuned)["validation"]["mae"]
    assert mae == pytest.approx(card(tiny_model)["validation"]["mae"], rel=0.05)
    assert card(tuned)["effort"]["started_from"] == synthct.load_models(tiny_model)[0].checksum
    events = EventAccumulator(str(tmp_path / "tuned.training/runs/MR/tensorboard")).Reload()
    assert events.Scalars("mae")[-1].value == pytest.approx(mae)
    other = cli(
        "train", tiny_prepared, "-o", tmp_path / "b", "--from", tiny_model, "--recipe", "patch-flow"
    )
    assert "not the one that this recipe builds" in other.err


def test_a_missing_feature_network_is_refused(cli, tiny_prepared, tmp_path):
    options = ("-o", tmp_path / "model", "--feature-network", tmp_path / "none.pt2")
    assert "none.pt2 is missing" in cli("train", tiny_prepared, *options).err


class Edges(torch.nn.Module):
    def forward(self, hu):
        return [hu.diff(dim=-1) / 100, hu.diff(dim=-2) / 100]


@pytest.mark.slow
def test_a_feature_network_adds_to_the_loss(tiny_prepared, tmp_path):
    def first_loss(name, shape):
        path = shape and tmp_path / f"{name}.pt2"
        if path:
            torch.export.save(torch.export.export(Edges(), (torch.zeros(shape),)), path)
        trained = synthct.train(
            tiny_prepared, tmp_path / name, steps=1, changes=TINY_CHANGES, feature_network=path
        )
        return trained.models[0].curve[0].loss

    assert first_loss("with", (8, 1, 1, 32, 32)) > first_loss("without", None) + 0.02
    assert "with.pt2" not in (tmp_path / "with" / "card.json").read_text()
    with pytest.raises(synthct.InputError, match=r"shape \(8, 1, 1, 32, 32\)"):
        first_loss("wrong", (1, 1, 4, 8, 8))


def test_channels_are_matched_by_name_and_regions_get_their_own_models(cli, tmp_path):
    rows = ["name,region,mr_water,mr_fat,ct"]
    for seed, region in enumerate(("AB", "TH")):
        phantom = tiny_phantom(seed)
        for name in ("t1", "truefisp", "ct"):
            write_image(getattr(phantom, name), tmp_path / f"{name}{seed}.mha")
        rows.append(f"p{seed},{region},truefisp{seed}.mha,t1{seed}.mha,ct{seed}.mha")
    cases, models = tmp_path / "cases.csv", tmp_path / "models"
    cases.write_text("\n".join(rows))
    as_given = ("--set", "preparation.registration=none")
    assert (
        cli("train", cases, "-o", models, "--per-region", "--steps", 5, *TINY, *as_given).status
        == 0
    )

    own = {model.card.region: (model.checksum,) for model in synthct.load_models(models)}
    results = synthct.predict(cases, model=models).cases
    assert [results[name].provenance.model_checksums for name in ("p0", "p1")] == [
        own["AB"],
        own["TH"],
    ]
    channels = {"water": phantom.truefisp, "fat": phantom.t1}
    first, second = (
        synthct.predict(dict(order), model=models, region="th").sct.array
        for order in (channels.items(), reversed(channels.items()))
    )
    assert (first == second).all()
    with pytest.raises(synthct.InputError, match="fat is missing"):
        synthct.predict({"water": phantom.truefisp}, model=models, region="AB")
    with pytest.raises(synthct.InputError, match="No model is for the region 'HN'"):
        synthct.predict(channels, model=models, region="HN")
    with pytest.raises(synthct.InputError, match="Give --region"):
        synthct.predict(channels, model=models)


PEAK_BYTES = """
import sys, tracemalloc, synthct
from support.tiny_models import TINY_CHANGES

for prepared in sys.argv[1:]:
    tracemalloc.start()
    synthct.train(prepared, f"{prepared}-model", steps=3, changes=TINY_CHANGES)
    print(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_the_cohort(tiny_prepared, tmp_path, request):
    def cohort_of(count):
        prepared = PreparedData(shutil.copytree(tiny_prepared, tmp_path / f"prepared{count}"))
        manifest, pairs = prepared.manifest(), prepared.folder / "pairs"
        first = manifest.cases[0].changed(split="training")
        copies = [first.changed(key=f"copy{n}", name=f"case{n}", patient=n) for n in range(count)]
        for case in copies:
            shutil.copy(pairs / f"{first.key}.npz", pairs / f"{case.key}.npz")
        (prepared.folder / "prepared.json").write_text(
            manifest.changed(cases=copies).model_dump_json()
        )
        return prepared.folder

    # A fresh process owes nothing to earlier tests. Its first run loads the libraries.
    command = [sys.executable, "-c", PEAK_BYTES, *map(cohort_of, (2, 5, 60))]
    printed = subprocess.check_output(command, cwd=request.config.rootpath / "tests")
    _, few, many = map(int, printed.split())
    assert many - few < 55 * tiny_phantom().ct.array.size / 4


RECORD_WEIGHTS = """
import os, sys, torch
from synthct.cli.app import run
from synthct.workflows.train.fitting import TrainingContext

make = TrainingContext.train
def recording(*arguments):
    fitted = make(*arguments)
    torch.save(fitted.method.network.state_dict(), f"rank{os.environ['RANK']}.pt")
    return fitted
TrainingContext.train = recording
sys.exit(run(sys.argv[1:]))
"""


@pytest.mark.slow
def test_two_processes_agree_and_resume(tiny_prepared, tmp_path):
    (tmp_path / "record.py").write_text(RECORD_WEIGHTS)

    def torchrun(*options):
        launcher = [
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
            "--nproc-per-node=2",
        ]
        command = [sys.executable, *launcher, "record.py", "train", tiny_prepared, "-o", "model"]
        printed = subprocess.check_output(
            [*command, "--json", "--device=cpu", *options], cwd=tmp_path
        )
        first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(first, second, atol=0, rtol=0)
        torch.testing.assert_close(first, weights(tmp_path / "model"), atol=0, rtol=0)
        return json.loads(printed)["models"][0]

    before = torchrun("--steps=4", "--set=training.accumulation=2", *TINY)
    after = torchrun("--steps=8", "--resume")
    assert after["effort"]["hardware"].startswith("2 x")
    assert after["curve"][: len(before["curve"])] == before["curve"]
    assert after["effort"]["steps"] == 8


@pytest.mark.slow
def test_a_killed_run_goes_on_and_keeps_to_its_minutes(cli, tiny_prepared, tmp_path):
    command = ["train", str(tiny_prepared), "-o", str(tmp_path / "model"), "--minutes=0.15", *TINY]
    run = tmp_path / "model.training" / "runs" / "MR"
    with subprocess.Popen([sys.executable, "-m", "synthct", *command], env=os.environ) as process:
        while process.poll() is None and not (run / "checkpoint.pt").exists():
            time.sleep(0.02)
        process.kill()
    reached = load_checkpoint(run)["clock"]["step"]
    assert not (tmp_path / "model").exists()
    effort = cli(*command, "--resume", "--json").json["models"][0]["effort"]
    assert effort["steps"] >= reached > 0
    assert effort["minutes"] >= 0.1
