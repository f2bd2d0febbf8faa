"""Score a model on sts-validation, or first train one on ibsi-sts. Prediction gets the MR alone.

python benchmarks/accuracy.py [--minutes 10] [--registration synthrad]
python benchmarks/accuracy.py --model t1-limbs [--variants]
"""

import cyclopts
import numpy as np
from common import WORK, machine, public_data
from scipy import ndimage
from scipy.spatial.transform import Rotation

import synthct
from synthct.core.hounsfield import BONE_ABOVE_HU
from synthct.io.cases import find_cases
from synthct.io.images import read_mask, read_volume
from synthct.sampling.resample import resample

HEADER = "| | MAE (HU) | Bone MAE (HU) | Bone Dice | Edges |\n|---|---|---|---|---|"


def main(
    *,
    model: str | None = None,
    minutes: float = 10,
    registration: str = "deformable",
    variants: bool = False,
):
    """Print the mean errors over the eight cases.

    Args:
        model: Score this model, and train none.
        variants: Also score flow steps, mirror averaging, and scans that are less clean.
    """
    if model is None:
        cases = prepared(registration)
        model = cases.with_name("model")
        (trained,) = synthct.train(cases, model, minutes=minutes, overwrite=True).models
        print(f"{machine()}: {trained.effort}")
        print(f"Waiting for data: {trained.curve[-1].data_share:.0%} of the time")
    runs = {"As it is": (as_it_is, {})}
    if variants:
        runs |= {
            "Mirror averaging": (as_it_is, {"mirror": True}),
            "4 flow steps": (as_it_is, {"settings": {"steps": 4}}),
            "16 flow steps": (as_it_is, {"settings": {"steps": 16}}),
            "Bias field of 25% either way": (biased, {}),
            "Intensities times 37": (rescaled, {}),
            "5 mm slices": (thick, {}),
            "Slices tilted by 15 degrees": (tilted, {}),
        }
    models = synthct.load_models(model)
    print(HEADER)
    for name, (change, options) in runs.items():
        print(row(name, models, change, **options), flush=True)


def prepared(registration):
    """Prepare ibsi-sts, reusing what an earlier run made, and return the folder."""
    folder = WORK / "accuracy" / registration / "prepared"
    changes = {"preparation.registration": registration}
    return synthct.prepare(public_data("ibsi-sts"), folder, changes=changes, report=False).output


def row(name, models, change=None, **options):
    """Return the mean scores over the cases, each MR changed first, as a row under `HEADER`."""
    cases = find_cases(public_data("sts-validation"))
    scores = [score(case, models, change or as_it_is, options) for case in cases]
    mae, bone_mae, dice, edges = np.mean(scores, axis=0)
    return f"| {name} | {mae:.1f} | {bone_mae:.0f} | {dice:.3f} | {edges:.2f} |"


def score(case, models, change, options):
    ct = read_volume(case.ct)
    mask = read_mask(case.mask, like=ct.grid).array
    predicted = synthct.predict(change(read_volume(case.source)), model=models, **options).sct
    sct, real = resample(predicted, ct.grid, fill=None).array, ct.array.astype(np.float32)
    error = np.abs(sct - real)
    bone, found = mask & (real > BONE_ABOVE_HU), mask & (sct > BONE_ABOVE_HU)
    inner = ndimage.binary_erosion(mask, np.ones((1, 7, 7)))
    ours, theirs = (
        np.hypot(*np.gradient(image, axis=(1, 2)))[inner].mean() for image in (sct, real)
    )
    dice = 2 * (bone & found).sum() / (bone.sum() + found.sum())
    return error[mask].mean(), error[bone].mean(), dice, ours / theirs


def as_it_is(mr):
    return mr


def biased(mr):
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in mr.grid.shape), indexing="ij")
    return mr.with_array(mr.array * (1 + 0.25 * np.sin(0.4 * z + y - 0.7 * x)))


def rescaled(mr):
    return mr.with_array(mr.array * 37.0)


def thick(mr):
    return resample(mr, mr.grid.enclosing((5, *mr.grid.spacing_mm[1:])), fill=None, average=True)


def tilted(mr):
    axes = Rotation.from_euler("x", 15, degrees=True).as_matrix() @ mr.grid.directions
    return resample(mr, mr.grid.enclosing(mr.grid.spacing_mm, directions=axes), fill=None)


if __name__ == "__main__":
    cyclopts.run(main)
