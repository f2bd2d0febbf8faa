"""The verdicts on clean scans, on planted faults and on scans of the wrong kind.

    python benchmarks/verdicts.py --model t1-limbs

Each fault goes into a few of the `sts-validation` scans in turn. It counts as caught if a check
asks for review, or fails, that the clean scan passed.
"""

import itertools
from collections import Counter

import cyclopts
import numpy as np
from common import public_data
from planted_faults import FAULTS

import synthct
from synthct.core.scan import Scan
from synthct.imaging.body import body_mask
from synthct.io.images import read_scan, read_volume
from synthct.learning.store import load_models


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


def main(*, model: str = "t1-limbs", repeats: int = 3):
    """Print each verdict, and how many of the faults are caught.

    Args:
        repeats: Scans for each fault and strength.
    """
    models = load_models(model)
    planted_faults(models, clean_scans(models), repeats)
    other_scans(models)


if __name__ == "__main__":
    cyclopts.run(main)
