"""The planning-CT route: `python benchmarks/planning_ct.py [pancreas simulated mr]`."""

from typing import Literal

import cyclopts
import numpy as np
from common import public_data
from deformations import known_deformation, mean_error_mm
from scipy import ndimage

import synthct
from synthct.core.scan import Scan
from synthct.imaging.body import body_mask
from synthct.imaging.cbct_simulation import simulate_cbct
from synthct.io.images import read_volume
from synthct.sampling.resample import Warp, resample
from synthct.synthesis.planning_ct import Planning, adapt_planning_ct


def ct_body(ct):
    return body_mask(Scan.of(ct), modality="CT").array


def pancreas():
    """Predict the real pair, and score it as the validation set defines."""
    pair = public_data("pancreas-ct-cbct")
    prediction = synthct.predict(pair / "CBCT", planning_ct=pair / "CT")
    (case,) = public_data("cbct-validation").glob("*/")
    reference, cbct, mask = (read_volume(case / f"{name}.mha") for name in ("ct", "cbct", "mask"))
    sct = resample(prediction.sct, reference.grid, fill=-1000).array
    ct, raw, inside = reference.array, cbct.array, mask.array > 0
    soft = inside & (np.abs(ct) < 200) & (raw > -500)
    print(f"Pancreas: {prediction.verdict}")
    print(f"  soft-tissue MAE {np.abs(sct - ct)[soft].mean():.1f} HU")
    print(f"  new gas kept    {(sct[inside & (raw < -750) & (ct > -200)] < -400).mean():.1%}")
    print(f"  old gas gone    {(sct[inside & (ct < -750) & (raw > -350)] > -400).mean():.1%}")
    print(
        f"  body filled     {(sct[ct_body(reference) & ~inside & (ct > -200)] > -400).mean():.1%}"
    )
    return prediction


def ball(grid, index, radius_mm):
    offsets = np.ogrid[
        tuple(slice(-at, size - at) for at, size in zip(index, grid.shape, strict=True))
    ]
    return sum((o * s) ** 2 for o, s in zip(offsets, grid.spacing_mm, strict=True)) <= radius_mm**2


def simulated(seeds=range(100, 106)):
    """Deform the pelvis CT, add 40 mm of gas and a 20 mm insert, and scan that with a CBCT."""
    ct = read_volume(public_data("pelvic-ref-002") / "CT").crop(np.s_[55:150, 110:440, 20:490])
    print("Seed  MAE (HU): raw CBCT  deformed CT  sCT   Insert contrast kept")
    for seed in seeds:
        truth = resample(ct, ct.grid, fill=None, warp=known_deformation(ct.grid, seed))
        seen = simulate_cbct(truth, seed=seed).field_of_view.array & ct_body(truth)
        # Both changes lie in soft tissue, 30 mm or more inside the skin and the field of view.
        deep = ndimage.minimum_filter(seen[:, ::3, ::3], 21, mode="constant")
        soft = np.abs(ndimage.uniform_filter(truth.array, 3))[:, ::3, ::3] < 150
        places = np.argwhere(deep & ndimage.minimum_filter(soft, 7)) * [1, 3, 3]
        insert_at = np.random.default_rng(seed).choice(places)
        gas_at = places[np.linalg.norm((places - insert_at) * ct.grid.spacing_mm, axis=1).argmax()]
        insert = ball(ct.grid, insert_at, 10)
        around = ball(ct.grid, insert_at, 18) & ~ball(ct.grid, insert_at, 13)
        truth.array[insert] += 100
        truth.array[ball(ct.grid, gas_at, 20)] = -1000

        cbct = simulate_cbct(truth, seed=seed).volume
        result = adapt_planning_ct(Scan.of(cbct), Planning(Scan.of(ct)), modality="CBCT")
        sct = resample(result.sct, ct.grid, fill=-1000).array
        deformed = resample(ct, ct.grid, fill=None, warp=result.registration.warp).array
        raw = cbct.array - cbct.array.min() - 1000
        errors = [np.abs(image - truth.array)[seen].mean() for image in (raw, deformed, sct)]
        kept = 100 + (sct - truth.array)[insert].mean() - (sct - truth.array)[around].mean()
        print(f"{seed:4} {errors[0]:18.1f} {errors[1]:12.1f} {errors[2]:5.1f} {kept:10.0f}%")


def mr():
    """Deform each validation CT by up to 15 mm, and let the MR route undo it.

    The reference pairs are themselves only registered, so the last column gives the distance from
    where the route puts the undeformed CT.
    """
    print("Case     Error (mm): before  after  From own result (mm)")
    rows, line = [], "{:8} {:18.1f} {:6.2f} {:21.2f}"
    for seed, case in enumerate(sorted(public_data("sts-validation").glob("*/"))):
        image, ct, mask = (read_volume(case / f"{name}.mha") for name in ("mr", "ct", "mask"))
        known = known_deformation(ct.grid, seed)
        deformed = resample(ct, ct.grid, fill=None, warp=known)
        found = mr_warp(image, deformed)
        inside = mask.with_array(mask.array > 0)
        errors = [mean_error_mm(warp, known, inside) for warp in (Warp(), found)]
        own = mean_error_mm(found, known, inside, expected=mr_warp(image, ct))
        rows.append((*errors, own))
        print(line.format(case.name, *rows[-1]))
    print(line.format("Mean", *np.mean(rows, axis=0)))


def mr_warp(image, ct):
    return adapt_planning_ct(Scan.of(image), Planning(Scan.of(ct)), modality="MR").registration.warp


def main(*names: Literal["pancreas", "simulated", "mr"]):
    """Run the measurements named, or all three."""
    for part in (pancreas, simulated, mr):
        if part.__name__ in names or not names:
            part()


if __name__ == "__main__":
    cyclopts.run(main)
