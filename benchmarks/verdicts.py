"""The verdicts on clean scans, on planted faults and on scans of the wrong kind, and their time.

    python benchmarks/verdicts.py --model t1-limbs

Each fault goes into a few of the `sts-validation` scans in turn. It counts as caught if a check
asks for review, or fails, that the clean scan passed.
"""

import argparse
import itertools
from collections import Counter

import numpy as np
from common import machine, public_data, timed
from planted_faults import FAULTS

import synthct
from synthct.core.grid import Grid
from synthct.core.progress import silent
from synthct.core.scan import Scan
from synthct.core.volume import Volume
from synthct.imaging.body import body_mask
from synthct.io.images import read_scan, read_volume
from synthct.learning.store import load_models
from synthct.qa.prediction_checks import prediction_checks
from synthct.workflows.predict_scan import Predictor


def flagged(result):
    return {check.name for check in result.checks if check.status in ("review", "fail")}


def clean_scans(models):
    cases = []
    for folder in sorted(public_data("sts-validation").glob("STS_*")):
        mr = read_volume(folder / "mr.mha")
        result = synthct.predict(mr, model=models)
        print(folder.name, result.verdict, *result.reasons)
        body = body_mask(Scan.of(mr), modality="MR").array
        cases.append((mr.with_array(mr.array.astype(np.float32)), body, flagged(result)))
    return cases


def planted_faults(models, cases, repeats):
    random, turns, outcomes = np.random.default_rng(0), itertools.cycle(cases), []
    print("\n| Fault | Strength | Caught | By |\n|---|---|---|---|")
    for fault, strengths in FAULTS.items():
        for strength in strengths:
            found = []
            for mr, body, before in itertools.islice(turns, repeats):
                result = synthct.predict(fault(mr, body, strength, random), model=models)
                found.append(flagged(result) - before)
            outcomes += map(bool, found)
            names = ", ".join(name for name, _ in Counter(itertools.chain(*found)).most_common(3))
            caught = sum(map(bool, found))
            print(f"| {fault.__name__} | {strength} | {caught} of {repeats} | {names} |")
    print(f"Caught {sum(outcomes)} of {len(outcomes)}: {np.mean(outcomes):.0%}\n")


def other_scans(models):
    """The CTs go in with no header, as a NIfTI file would."""
    for name, scan in (
        ("mr-oblique", read_scan(public_data("mr-oblique") / "MR")),
        ("CBCT", read_volume(public_data("pancreas-ct-cbct") / "CBCT")),
        ("pelvis CT", read_volume(public_data("pelvic-ref-002") / "CT")),
    ):
        result = synthct.predict(scan, model=models)
        print(name, result.verdict, *result.reasons, sep="\n  ")


def seconds_of_checks(models, mr):
    scan = Scan.of(_tiled(mr, (99, 442, 465)))
    ensemble = Predictor(models).ensemble(modality="MR", region=None)
    synthesis, whole = timed(lambda: ensemble.synthesise(scan, mask=None, progress=silent))
    seconds = timed(lambda: prediction_checks(synthesis, models[0].card), repeats=3)[1]
    print(f"\n{scan.grid.shape}: synthesis {whole:.1f} s, checks {seconds:.2f} s ({machine()})")


def _tiled(mr, shape):
    array = np.pad(mr.array, [(0, n) for n in np.subtract(shape, mr.grid.shape)], "reflect")
    return Volume(array, Grid(shape, mr.grid.affine))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="t1-limbs")
    parser.add_argument("--repeats", type=int, default=3, help="scans for each fault and strength")
    arguments = parser.parse_args()
    models = load_models(arguments.model)
    cases = clean_scans(models)
    planted_faults(models, cases, arguments.repeats)
    other_scans(models)
    seconds_of_checks(models, cases[0][0])


if __name__ == "__main__":
    main()
