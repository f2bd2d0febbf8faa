"""How well the uncertainty map foretells the error on `sts-validation`, beside its alternatives.

    python benchmarks/uncertainty.py --model t1-limbs [--ensemble MODEL ...]

Everything is measured inside each case's mask, against the error of the default prediction.
"""

from collections import defaultdict
from typing import Annotated

import cyclopts
import numpy as np
from common import public_data
from scipy.stats import spearmanr

import synthct
from synthct.core.hounsfield import BONE_ABOVE_HU, GAS_BELOW_HU
from synthct.io.images import read_volume
from synthct.learning.store import load_models

EVERY = 7  # Voxels that are compared.
FLOW_SAMPLES = 4


def measure(folder, models, others):
    """Return the predicted HU, its error, and each kind of uncertainty."""
    mr, ct, mask = (read_volume(folder / f"{name}.mha") for name in ("mr", "ct", "mask"))
    result = synthct.predict(mr, model=models)
    sct = result.sct.array

    def predicted(model=models, **options):
        return synthct.predict(mr, model=model, **options).sct.array

    samples = [predicted(settings={"steps": 4}, seed=seed) for seed in range(FLOW_SAMPLES)]
    kinds = {
        "calibrated error head": result.uncertainty.array,
        "left-right mirror": np.abs(predicted(mirror=True) - sct),
        f"spread of {FLOW_SAMPLES} flow samples": np.std(samples, axis=0),
        "steepness of the sCT": np.linalg.norm(np.gradient(sct, *mr.grid.spacing_mm), axis=0),
    }
    if others:
        members = [sct, *map(predicted, others)]
        kinds[f"spread of {len(members)} models"] = np.std(members, axis=0)
    columns = {"hu": sct, "error": np.abs(sct - ct.array), **kinds}
    return {name: values[mask.array > 0][::EVERY] for name, values in columns.items()}


def main(
    *,
    model: str = "t1-limbs",
    ensemble: Annotated[tuple[str, ...], cyclopts.Parameter(consume_multiple=True)] = (),
):
    """Print the intervals' coverage, and each map's rank correlation with the error.

    Args:
        ensemble: More models, whose spread is one of the alternatives.
    """
    models, others = load_models(model), load_models(ensemble)
    cases = defaultdict(list)
    for folder in sorted(public_data("sts-validation").glob("STS_*")):
        for name, values in measure(folder, models, others).items():
            cases[name].append(values)
    hu, errors = np.concatenate(cases.pop("hu")), cases.pop("error")
    error, width = np.concatenate(errors), np.concatenate(cases["calibrated error head"])

    print("| Predicted | Covered | Median half-width | Mean |\n|---|---|---|---|")
    bone = hu > BONE_ABOVE_HU
    for name, own in (("soft tissue", ~bone & (hu >= GAS_BELOW_HU)), ("bone", bone)):
        covered, widths = np.mean(error[own] <= width[own]), width[own]
        print(f"| {name} | {covered:.1%} | {np.median(widths):.0f} HU | {widths.mean():.0f} HU |")
    print("\n| Rank correlation with the error | Mean of the cases | Pooled |\n|---|---|---|")
    for name, maps in cases.items():
        each = [spearmanr(*pair).statistic for pair in zip(maps, errors, strict=True)]
        pooled = spearmanr(np.concatenate(maps), error).statistic
        print(f"| {name} | {np.mean(each):.2f} | {pooled:.2f} |")


if __name__ == "__main__":
    cyclopts.run(main)
