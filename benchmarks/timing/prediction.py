"""`predict` on a volume that the body fills, beside the leaders' networks alone."""

from functools import partial

import peers
import torch
from common import timed, timed_command
from torch.utils.flop_counter import FlopCounterMode

import synthct
from synthct.core.progress import silent
from synthct.io.images import read_volume
from synthct.learning.hardware import Hardware
from synthct.learning.methods import build_method
from synthct.learning.recipe_book import load_recipe
from synthct.learning.store import write_model
from timing.inputs import SYNTHRAD_SHAPE, filled_mr, thigh
from timing.running import figure, print_header, print_row, scratch_folder

MODEL = "t1-limbs"
COUNTED_SLICES = 16
MATRIX_SIDE = {"cpu": 3072, "cuda": 16384}


def main():
    hardware = Hardware.pick()
    peers.install()
    with scratch_folder() as folder:
        (small,) = synthct.load_models(MODEL)
        models = {MODEL: small, "patch-flow-large": untrained_large(small, folder / "large")}
        print_times(models, hardware, folder)
        print_rates(models, hardware)


def print_times(models, hardware, folder):
    theirs = {
        "IMPACT-Synth": peers.impact_synth_seconds(SYNTHRAD_SHAPE, hardware),
        "nnsyn": peers.nnsyn_seconds(SYNTHRAD_SHAPE, hardware),
    }

    def print_ours(job, seconds, gb=None):
        ratios = (f"{other / seconds:.1f}" for other in theirs.values())
        print_row(job, f"{figure(seconds)} s", f"{figure(gb)} GB" if gb else "", *ratios)

    print_header("Job", "Time", "Peak", *(f"Times as fast as {name}" for name in theirs))
    for name, seconds in theirs.items():
        print_row(f"One {name} network", f"{figure(seconds)} s", "", "", "")
    mr = filled_mr(SYNTHRAD_SHAPE)
    for name, model in models.items():
        # A GPU tunes its kernels for each shape.
        synthct.predict(mr if hardware.device.type == "cuda" else thigh(), model=model)
        predict = partial(synthct.predict, mr, model=model)
        seconds = timed(predict, repeats=3 if name == MODEL else 1)[1]
        print_ours(f"`{name}`, warm and in memory", seconds)
    for suffix in (".mha", ".nii.gz"):
        print_ours(f"`{MODEL}`, whole process, `{suffix}`", *whole_process(mr, folder, suffix))


def whole_process(mr, folder, suffix):
    """Such a volume is no patient, so it may fail its checks; it is written all the same."""
    source, output = folder / f"mr{suffix}", folder / f"sct{suffix}"
    synthct.write_image(mr, source, overwrite=True)
    command = ("predict", source, "--model", MODEL, "-o", output, "--force", "--overwrite")
    figures = min(timed_command(*command, statuses=(0, 3)) for _ in range(2))
    assert (read_volume(output).array > -500).mean() > 0.98
    return figures


def untrained_large(like, folder):
    recipe = load_recipe("patch-flow-large").changed(preprocessing=like.card.recipe.preprocessing)
    write_model(folder, like.card.changed(recipe=recipe), build_method(recipe, channels=1).network)
    return synthct.load_models(folder)[0]


def print_rates(models, hardware):
    matrix = torch.rand((MATRIX_SIDE[hardware.device.type],) * 2, device=hardware.device)
    best = gflops(lambda: (matrix @ matrix)[0, 0].item(), hardware, repeats=5)
    print_header("Work", "GFLOP/s", "Share of matrix multiplication")
    print_row("Matrix multiplication", figure(best), "")
    source = torch.rand(1, COUNTED_SLICES, *SYNTHRAD_SHAPE[1:])
    for name, model in models.items():
        method = model.method
        run = partial(method.synthesise, source, method.settings, seed=0, progress=silent)
        rate = gflops(run, hardware, repeats=3 if name == MODEL else 1)
        print_row(f"The network of `{name}`", figure(rate), f"{rate / best:.0%}")


def gflops(work, hardware, *, repeats):
    """Count the arithmetic of convolutions and matrix products, then time all of `work`."""
    with torch.no_grad(), hardware.autocast():
        with FlopCounterMode(display=False) as counter:
            work()
        return counter.get_total_flops() / timed(work, repeats=repeats)[1] / 1e9
