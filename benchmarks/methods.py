"""Train the three methods for the same time on real pairs, and score them beside all-water.

    python benchmarks/methods.py train [--prepared DIR] [--minutes N] [--only NAME]
    python benchmarks/methods.py score [--cases DIR] [--only NAME] [--paper-solver]

The two papers run with the reduced recipes in `recipes/`. All three learn from the same prepared
pairs. With `--prepared`, training needs neither SimpleITK nor pydicom.
"""

from pathlib import Path
from typing import Literal

import cyclopts
import numpy as np
from common import ROOT, WORK, public_data

import synthct
from synthct.core.hounsfield import BONE_ABOVE_HU
from synthct.io.cases import find_cases
from synthct.io.images import read_mask, read_volume
from synthct.synthesis.prepared import PreparedData

MODELS = WORK / "methods"
REDUCED = ROOT / "benchmarks" / "recipes"
RECIPES = {
    "patch-flow": "patch-flow",
    "volume-flow": REDUCED / "volume-flow.toml",
    "multiplanar-gan": REDUCED / "multiplanar-gan.toml",
}
Name = Literal["patch-flow", "volume-flow", "multiplanar-gan"]

app = cyclopts.App(help=__doc__, help_format="plaintext")


@app.command
def train(*, prepared: Path | None = None, minutes: float = 2.0, only: Name | None = None):
    """Train each method for `minutes`, by default on ibsi-sts, and print its learning curve."""
    prepared = prepared or synthct.prepare(public_data("ibsi-sts"), MODELS / "prepared").output
    as_prepared = {"preparation": PreparedData(prepared).manifest().preparation.model_dump()}
    for name in [only] if only else RECIPES:
        trained = synthct.train(
            prepared,
            MODELS / name,
            recipe=RECIPES[name],
            minutes=minutes,
            changes=as_prepared,
            report=False,
            overwrite=True,
        )
        (model,) = trained.models
        print(f"{name}: {trained.parameters:,} parameters, on {model.effort.hardware}")
        for point in model.curve:
            print("   ", ", ".join(f"{key} {value:.4g}" for key, value in point.figures().items()))


@app.command
def score(*, cases: Path | None = None, only: Name | None = None, paper_solver: bool = False):
    """Score the trained models, by default on sts-validation. Prediction gets the MR alone.

    Args:
        paper_solver: Also run volume-flow with RK4 in 32 steps, which takes 128 evaluations.
    """
    listed = find_cases(cases or public_data("sts-validation"))
    print("| Method | Steps | Minutes | MAE (HU) | Bone MAE (HU) |")
    print("|---|---|---|---|---|")
    print(f"| All water | | | {errors(listed, water)} |")
    variants = {
        "patch-flow": [{}],
        "volume-flow": [{}, {"solver": "rk4", "steps": 32}] if paper_solver else [{}],
        "multiplanar-gan": [{"plane": p} for p in ("average", "axial", "coronal", "sagittal")],
    }
    for name in [only] if only else RECIPES:
        (model,) = synthct.load_models(MODELS / name)
        effort = model.card.effort
        for settings in variants[name]:
            label = " ".join([name, *map(str, settings.values())])
            figures = errors(listed, predictor(model, settings))
            print(f"| {label} | {effort.steps} | {effort.minutes} | {figures} |", flush=True)


def water(mr):
    return mr.volume.with_array(np.zeros(mr.grid.shape, np.float32))


def predictor(model, settings):
    return lambda mr: synthct.predict(mr, model=model, settings=settings).sct


def errors(cases, synthesise):
    """Return table cells: the mean MAE in the mask and in its bone."""
    rows = []
    for case in cases:
        mr, ct = synthct.read_scan(case.source, modality="MR"), read_volume(case.ct)
        mask = read_mask(case.mask, like=ct.grid).array
        error_hu = np.abs(synthesise(mr).array - ct.array)
        rows.append((error_hu[mask].mean(), error_hu[mask & (ct.array > BONE_ABOVE_HU)].mean()))
    mae, bone_mae = np.transpose(rows)
    return f"{mae.mean():.1f} | {np.nanmean(bone_mae):.0f}"


if __name__ == "__main__":
    app()
