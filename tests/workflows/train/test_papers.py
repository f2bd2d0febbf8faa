"""Both papers' recipes, with small networks, through `train` and `predict`."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support.tiny_models import as_options, tiny_phantom

import synthct
from synthct.core.recipe import Preparation

QUICK = {"training.validations": 2, "training.schedule": "decay"}
SMALL = {
    "volume-flow": {
        **QUICK,
        "preprocessing.resize_to": (8, 12, 16),
        "augmentation.shift_voxels": 0,
        "training.batch_size": 2,
        "training.accumulation": 1,
        "settings.widths": (8, 16),
        "settings.groups": 2,
        "settings.attention_levels": 0,
        "settings.checkpointing": False,
        "settings.time_scale": 10,
        "settings.learning_rate": 0.01,
    },
    "multiplanar-gan": {
        **QUICK,
        "preprocessing.spacing_mm": (8, 8, 8),
        "preprocessing.pad_to": (16, 32, 32),
        "settings.widths": (16, 16, 16),
        "settings.discriminator_widths": (4, 8),
        "settings.side": 32,
        "settings.norm_momentum": 0.1,
        "settings.learning_rate": 0.01,
    },
}

RECORD_AVERAGED = """
import os, sys, torch
from synthct.cli.app import run
from synthct.workflows.train import command as train
count = train._parameter_count
def recording(network):
    torch.save(network.state_dict(), f"rank{os.environ['RANK']}.pt")
    return count(network)
train._parameter_count = recording
sys.exit(run(sys.argv[1:]))
"""


AS_PREPARED = {f"preparation.{key}": value for key, value in Preparation(registration="rigid")}


def trained(cases, folder, recipe, *, steps, **changes):
    changes = SMALL[recipe] | changes
    return synthct.train(cases, folder, recipe=recipe, steps=steps, changes=changes, report=False)


def test_volume_flow_takes_raw_pairs_and_any_solver(cli, tiny_cases, tmp_path):
    (model,) = trained(tiny_cases, tmp_path / "model", "volume-flow", steps=2).models
    card = synthct.load_models(model.folder)[0].card
    assert (card.validation.cases, card.scope.cases) == (2, 5)
    scan = tiny_cases / "phantom1"
    options = ["--model", model.folder, "--force", "--json", "--steps=2", "--set=solver=euler"]
    result = cli("predict", scan, "-o", tmp_path / "sct.mha", *options)
    assert result.json["provenance"]["settings"].items() >= {"solver": "euler", "steps": 2}.items()
    sct = synthct.read_scan(tmp_path / "sct.mha").volume
    assert sct.grid.matches(tiny_phantom().t1.grid)
    assert len(np.unique(sct.array)) <= 8 * 12 * 16, "Nearest neighbours make no new values."


@pytest.mark.slow
def test_the_gan_predicts_a_body_wider_than_its_grid_whole(tiny_prepared, tmp_path):
    (model,) = trained(
        tiny_prepared, tmp_path / "model", "multiplanar-gan", steps=120, **AS_PREPARED
    ).models
    phantom = tiny_phantom()
    across_mm = phantom.body.grid.points_mm(np.argwhere(phantom.body.array))[:, 0]
    beyond_grid = np.abs(across_mm) > 32 * 8 / 2
    assert beyond_grid.mean() > 0.05
    scts = [
        synthct.predict(phantom.t1, model=model.folder, settings={"plane": plane}).sct
        for plane in ("average", "axial", "coronal", "sagittal")
    ]
    assert all(np.median(sct.array[phantom.body.array][beyond_grid]) > -300 for sct in scts)
    average, *single = (
        np.abs(sct.array - phantom.ct.array)[phantom.body.array].mean() for sct in scts
    )
    assert average < np.mean(single)


@pytest.mark.slow
def test_the_flow_learns_to_carry_noise_towards_the_ct(tiny_prepared, tmp_path):
    changes = {"training.refit": False}
    (model,) = trained(
        tiny_prepared, tmp_path / "m", "volume-flow", steps=400, **changes | AS_PREPARED
    ).models
    noise_mae_hu = 1000 * np.sqrt(2 / np.pi)
    assert model.validation.mae < noise_mae_hu / 3


@pytest.mark.slow
def test_the_gans_weights_and_statistics_agree_across_processes(tiny_prepared, tmp_path):
    (tmp_path / "record.py").write_text(RECORD_AVERAGED)
    launcher = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    options = ["--recipe=multiplanar-gan", "--steps=4", "--device=cpu"]
    changes = as_options(SMALL["multiplanar-gan"] | {"training.accumulation": 2})
    command = [
        "record.py",
        "train",
        tiny_prepared,
        "-o",
        "model",
        *options,
        *changes,
        *as_options(AS_PREPARED),
    ]
    subprocess.run(
        [sys.executable, "-m", *launcher, "--nproc-per-node=2", *command], cwd=tmp_path, check=True
    )
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert first["ups.0.2.running_mean"].any()
