"""Calibrate the uncertainty of `t1-limbs` against CTs that another program registered.

    python benchmarks/recalibrate.py MODEL -o NEW_MODEL

`train` calibrates against pairs registered as the training pairs were, and a model shares that
registration's habits at the edge of bone. This pairs its validation patients again, with elastix.
"""

import argparse
from pathlib import Path

from common import public_data

from synthct.core.progress import silent
from synthct.core.recipe import Preparation
from synthct.io.images import read_scan
from synthct.learning.store import load_models, write_model
from synthct.qa.scan.uncertainty import calibrate
from synthct.synthesis.ensemble import Ensemble
from synthct.synthesis.pairing import make_pair

VALIDATION_PATIENTS = ("STS_024", "STS_036", "STS_037", "STS_046")


def result(model, patient):
    mr, ct = (read_scan(public_data("ibsi-sts") / patient / kind) for kind in ("MR", "CT"))
    pair, _ = make_pair(mr, ct, Preparation(registration="synthrad"), modality="MR")
    ensemble = Ensemble.load(model)
    synthesis = ensemble.synthesise(mr, mask=None, progress=silent)
    return pair, synthesis.sct, synthesis.raw_error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    (model,) = load_models(arguments.model)
    calibration = calibrate(result(model, patient) for patient in VALIDATION_PATIENTS)
    write_model(arguments.output, model.card.changed(calibration=calibration), model.method.network)
    print(calibration)


if __name__ == "__main__":
    main()
