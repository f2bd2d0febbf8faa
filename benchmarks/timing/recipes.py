"""Train each bundled recipe at full size for a few steps, and predict one scan with it.

The scan is a pelvis phantom of SynthRAD's size and spacing. Its pair needs no registration, and N4
is left out, so SimpleITK is not needed. The first step, which tunes the kernels, is not timed, nor
is the last, which writes a checkpoint. On a CPU, volume-flow takes one Euler step in place of its
128 evaluations. Peak memory is what CUDA reserved, or on a CPU the process's own (Linux).
"""

import gc
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from common import peak_memory_gb, timed

import synthct
from synthct.imaging.phantom import pelvis_phantom
from synthct.learning.hardware import Hardware
from synthct.learning.recipe_book import bundled_recipes
from timing.inputs import write_images
from timing.running import print_header, print_row, scratch_folder

CHANGES = {
    "preparation.registration": "none",
    "preparation.bias_correction": False,
    "training.validations": 1,
}


def main():
    device = Hardware.pick().device.type
    columns = ("Seconds a step", "GB in training", "Seconds a scan", "GB in prediction")
    print_header("Recipe", "Parameters", *columns)
    phantom = pelvis_phantom(spacing_mm=(3, 1, 1), extent_mm=(255, 300, 420))
    with scratch_folder() as folder:
        case = folder / "cases" / "phantom"
        write_images(case, mr=phantom.t1, ct=phantom.ct)
        for recipe in bundled_recipes():
            print_row(f"`{recipe}`", *measure(recipe, case, folder / recipe, device))


def measure(recipe, case, model, device):
    step_ends = {}

    def note_step(stage, done, remark):
        if stage.startswith("Training"):
            step_ends.setdefault(remark, time.perf_counter())

    reset_peak_memory(device)
    trained = synthct.train(
        case.parent,
        model,
        recipe=recipe,
        steps=6 if device == "cuda" else 3,
        changes=CHANGES,
        device=device,
        report=False,
        progress=note_step,
    )
    step_seconds = statistics.median(np.diff(list(step_ends.values()))[:-1])
    training_gb = peak_gb(device)

    reset_peak_memory(device)
    models, mr = synthct.load_models(model), synthct.read_scan(case / "mr.mha", modality="MR")

    def predict(settings):
        return synthct.predict(mr, model=models, settings=settings, device=device)

    quick = {"solver": "euler", "steps": 1} if recipe == "volume-flow" else {}
    if device == "cuda":
        predict(quick)  # Tunes the kernels, and loads the weights.
    _, scan_seconds = timed(lambda: predict({} if device == "cuda" else quick))
    figures = (step_seconds, training_gb, scan_seconds, peak_gb(device))
    return [f"{trained.parameters:,}", *(f"{figure:.3g}" for figure in figures)]


def reset_peak_memory(device):
    gc.collect()
    if device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    else:
        Path("/proc/self/clear_refs").write_text("5")


def peak_gb(device):
    return torch.cuda.max_memory_reserved() / 1e9 if device == "cuda" else peak_memory_gb()
