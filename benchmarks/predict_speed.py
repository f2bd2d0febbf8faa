"""Time `predict` on a volume that the body fills, beside the leaders' networks alone.

python benchmarks/predict_speed.py [--model MODEL] [--nnsyn] [--large] [--huge] [--warm-only]
"""

import tempfile
from pathlib import Path

import cyclopts
import numpy as np
import peers
from common import machine, public_data, timed, timed_command

import synthct
from synthct import Grid, Volume
from synthct.io.images import read_volume
from synthct.learning.hardware import Hardware
from synthct.learning.methods import build_method
from synthct.learning.recipe_book import load_recipe
from synthct.learning.store import write_model

SHAPE = (99, 442, 465)
HUGE_SHAPE = (700, 512, 512)


def main(
    *,
    model: str = "t1-limbs",
    source: Path | None = None,
    nnsyn: bool = False,
    large: bool = False,
    huge: bool = False,
    warm_only: bool = False,
):
    """Print each time and how many times it goes into each peer's.

    Args:
        source: The MR whose middle is repeated to fill the volume; by default a public thigh.
        nnsyn: Time that peer too.
        large: Time patch-flow-large too, with random weights.
        huge: Also measure the memory for 512 x 512 x 700 voxels.
        warm_only: Leave out the whole processes.
    """
    hardware = Hardware.pick()
    print(f"{machine()}; {hardware}")
    thigh = read_volume(source or public_data("sts-validation") / "STS_044" / "mr.mha")
    mr, rows = filled(thigh, SHAPE), {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        models = {"patch-flow": synthct.load_models(model)}
        if large:
            models["patch-flow-large"] = untrained_large(models["patch-flow"][0], folder / "large")
        for name, loaded in models.items():
            synthct.predict(mr if hardware.device.type == "cuda" else thigh, model=loaded)
            repeats = 3 if name == "patch-flow" else 1
            _, seconds = timed(lambda m=loaded: synthct.predict(mr, model=m), repeats=repeats)
            rows[f"{name}, warm and in memory"] = (seconds, None)
        for suffix in () if warm_only else (".mha", ".nii.gz"):
            rows[f"Whole process, {suffix}"] = whole_process(mr, model, folder, suffix, repeats=3)
        if huge:
            figures = whole_process(filled(thigh, HUGE_SHAPE), model, folder, ".mha", repeats=1)
            print("512 x 512 x 700: {:.0f} s, {:.2f} GB".format(*figures))

    peers.install()
    others = {"IMPACT-Synth": peers.impact_synth_seconds(SHAPE, hardware)}
    if nnsyn:
        others["nnsyn"] = peers.nnsyn_seconds(SHAPE, hardware)
    for name, seconds in others.items():
        print(f"One {name} network: {seconds:.3g} s")
    for name, (seconds, gb) in rows.items():
        ratios = ", ".join(f"{theirs / seconds:.1f} x {peer}" for peer, theirs in others.items())
        print(f"{name}: {seconds:.3g} s{f', {gb:.2f} GB' if gb else ''}; {ratios}")


def filled(thigh, shape):
    """Return the inside of a thigh, mirrored until it fills the shape at 3 x 1 x 1 mm."""
    inside = thigh.array[tuple(slice(size // 4, -size // 4) for size in thigh.grid.shape)]
    padding = [(0, wanted - size) for wanted, size in zip(shape, inside.shape, strict=True)]
    array = np.pad(inside, padding, mode="symmetric").astype(np.int16)
    return Volume(array, Grid.from_axes(shape, spacing_mm=(3, 1, 1)))


def whole_process(mr, model, folder, suffix, *, repeats):
    """Such a volume is no patient, so it may fail its checks; it is written all the same."""
    source, output = folder / f"mr{suffix}", folder / f"sct{suffix}"
    synthct.write_image(mr, source, overwrite=True)
    command = ("predict", source, "--model", model, "-o", output, "--force", "--overwrite")
    figures = min(timed_command(*command, statuses=(0, 3)) for _ in range(repeats))
    assert (read_volume(output).array > -500).mean() > 0.98
    return figures


def untrained_large(like, folder):
    recipe = load_recipe("patch-flow-large").changed(preprocessing=like.card.recipe.preprocessing)
    write_model(folder, like.card.changed(recipe=recipe), build_method(recipe, channels=1).network)
    return synthct.load_models(folder)


if __name__ == "__main__":
    cyclopts.run(main)
