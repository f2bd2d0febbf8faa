"""What the verdict and the report add to a prediction of 99 x 442 x 465 voxels."""

import sys
from unittest import mock

from common import WORK, machine, timed

import synthct
from synthct.imaging.phantom import pelvis_phantom
from synthct.qa import prediction_checks
from synthct.workflows.reports.prediction import write_prediction_report

model = sys.argv[1] if len(sys.argv) > 1 else "t1-limbs"
mr = pelvis_phantom(spacing_mm=(3, 0.6, 0.8), extent_mm=(297, 442 * 0.6, 465 * 0.8)).t1
scan = synthct.read_scan(mr, modality="MR")
checks = prediction_checks.prediction_checks
with mock.patch.object(prediction_checks, "prediction_checks", wraps=checks) as spy:
    prediction, predicting = timed(lambda: synthct.predict(scan, model=model))
path = WORK / "report.html"
_, reporting = timed(lambda: write_prediction_report(path, prediction, scan, overwrite=True))
_, checking = timed(lambda: checks(*spy.call_args.args, **spy.call_args.kwargs))
print(f"{machine()}; {scan.grid}")
print(f"Prediction: {predicting:.2f} s, of which the verdict takes {checking:.2f} s")
print(f"Report, with its imports: {reporting:.2f} s, {path.stat().st_size / 1e6:.1f} MB")
