"""The planning-CT route: `python benchmarks/planning_ct.py [pancreas] [simulated] [mr] [elastix]`."""

import sys

import numpy as np
from common import WORK, machine, public_data, timed, timed_command
from deformations import default_elastix, known_deformation, mean_error_mm
from scipy import ndimage

from synthct.core.scan import Scan
from synthct.imaging.body import body_mask
from synthct.imaging.cbct_simulation import simulate_cbct
from synthct.io.images import read_volume
from synthct.resample import resample
from synthct.synthesis.planning_ct import Planning, adapt_planning_ct


def ct_body(ct):
    return body_mask(Scan.of(ct), modality="CT").array


def pancreas():
    """Run the command on the real pair, and score it as the validation set defines."""
    pair, output = public_data("pancreas-ct-cbct"), WORK / "pancreas-sct"
    seconds, gigabytes = timed_command(
        "predict", pair / "CBCT", "--planning-ct", pair / "CT", "-o", output, "--overwrite"
    )
    (case,) = public_data("cbct-validation").glob("*/")
    reference, cbct, mask = (read_volume(case / f"{name}.mha") for name in ("ct", "cbct", "mask"))
    sct = resample(read_volume(output), reference.grid, fill=-1000).array
    ct, raw, inside = reference.array, cbct.array, mask.array > 0
    soft = inside & (np.abs(ct) < 200) & (raw > -500)
    print(f"Pancreas, DICOM to DICOM: {seconds:.1f} s, {gigabytes:.2f} GB")
    print(f"  soft-tissue MAE {np.abs(sct - ct)[soft].mean():.1f} HU")
    print(f"  new gas kept    {(sct[inside & (raw < -750) & (ct > -200)] < -400).mean():.1%}")
    print(f"  old gas gone    {(sct[inside & (ct < -750) & (raw > -350)] > -400).mean():.1%}")
    print(
        f"  body filled     {(sct[ct_body(reference) & ~inside & (ct > -200)] > -400).mean():.1%}"
    )


def elastix():
    """Time elastix's default rigid and B-spline stages alone on the same two images."""
    pair = public_data("pancreas-ct-cbct")
    cbct, ct = read_volume(pair / "CBCT"), read_volume(pair / "CT")
    print(f"Pancreas, elastix's defaults: {timed(lambda: default_elastix(cbct, ct))[1]:.1f} s")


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
    """Deform each validation CT by up to 15 mm, and let the MR route undo it."""
    rows = []
    for seed, case in enumerate(sorted(public_data("sts-validation").glob("*/"))):
        image, ct, mask = (read_volume(case / f"{name}.mha") for name in ("mr", "ct", "mask"))
        known = known_deformation(ct.grid, seed)
        planning = Planning(Scan.of(resample(ct, ct.grid, fill=None, warp=known)))
        result, seconds = timed(
            lambda: adapt_planning_ct(Scan.of(image), planning, modality="MR")  # noqa: B023
        )
        inside = mask.with_array(mask.array > 0)
        before = mean_error_mm(known_deformation(ct.grid, seed, peak_mm=0), known, inside)
        rows.append((before, mean_error_mm(result.registration.warp, known, inside), seconds))
        print(case.name, "{:.1f} mm before, {:.2f} mm after, {:.1f} s".format(*rows[-1]))
    print("Mean", "{:.1f} mm before, {:.2f} mm after, {:.1f} s".format(*np.mean(rows, axis=0)))


if __name__ == "__main__":
    print(machine())
    parts = {part.__name__: part for part in (pancreas, elastix, simulated, mr)}
    for name in sys.argv[1:] or parts:
        parts[name]()
