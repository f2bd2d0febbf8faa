"""The time and size of a prediction's report for 99 x 442 x 465 voxels, imports included."""

import sys

from common import WORK, machine, timed

import synthct
from synthct.imaging.phantom import pelvis_phantom
from synthct.workflows.reports.prediction import write_prediction_report

model = sys.argv[1] if len(sys.argv) > 1 else "t1-limbs"
mr = pelvis_phantom(spacing_mm=(3, 0.6, 0.8), extent_mm=(297, 442 * 0.6, 465 * 0.8)).t1
scan = synthct.read_scan(mr, modality="MR")
prediction, predicting = timed(lambda: synthct.predict(scan, model=model))
path = WORK / "report.html"
_, reporting = timed(lambda: write_prediction_report(path, prediction, scan, overwrite=True))
print(f"{machine()}; {scan.grid}")
print(f"Prediction and verdict: {predicting:.2f} s")
print(f"Report: {reporting:.2f} s, {path.stat().st_size / 1e6:.1f} MB")
