"""Whole commands that have no peer, on real data where they take any."""

import csv
import json
import os
import shutil
from unittest import mock

import numpy as np
from common import public_data, timed_command
from dose_streams import central_target, pelvis_and_plan, with_density

import synthct
from synthct.core.hounsfield import BONE_ABOVE_HU
from timing.inputs import write_images
from timing.running import figure, print_header, print_row, scratch_folder

TRAINING_MINUTES = 0.5
TRAINING_CASES = 3


def main():
    print_header("Command", "Time", "Peak", "Remark")
    for measure in (help_text, demo, training, planning_ct, dose_check):
        with scratch_folder() as folder:
            job, (seconds, gb), remark = measure(folder)
        print_row(job, f"{figure(seconds)} s", f"{figure(gb)} GB", remark)


def help_text(folder):
    return "`synthct --help`", min(timed_command("--help") for _ in range(5)), ""


def demo(folder):
    with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(folder / "empty")):
        figures = timed_command("demo", "-o", folder / "demo")
    return "`demo`", figures, "A first run, which compiles its kernels"


def training(folder):
    for case in sorted(public_data("ibsi-sts").glob("STS_*"))[:TRAINING_CASES]:
        shutil.copytree(case, folder / "cases" / case.name)
    figures = timed_command(
        "train", folder / "cases", "-o", folder / "model", "--minutes", TRAINING_MINUTES
    )
    (log,) = folder.rglob("log.csv")
    *_, last = csv.DictReader(log.read_text().splitlines())
    job = f"`train --minutes {TRAINING_MINUTES}` on {TRAINING_CASES} raw DICOM pairs"
    return job, figures, f"Training waits for data {float(last['data_share']):.0%} of the time"


def planning_ct(folder):
    pair = public_data("pancreas-ct-cbct")
    command = ("predict", pair / "CBCT", "--planning-ct", pair / "CT", "-o", folder / "sct")
    figures = min(timed_command(*command, "--overwrite") for _ in range(2))
    return "`predict --planning-ct` on the pancreas CBCT", figures, "From DICOM to DICOM"


def dose_check(folder):
    ct_folder, plan = pelvis_and_plan()
    scan = synthct.read_scan(ct_folder)
    target, centre_mm = central_target(scan)
    write_images(folder, sct=with_density(scan.volume, with_errors), PTV=target)
    command = (
        *("dose", "check", ct_folder, folder / "sct.mha", plan, "--isocentre", *centre_mm),
        *("--structures", folder / "PTV.mha"),
    )
    rough = ("--voxel-mm", 8, "--max-histories", 20_000)
    timed_command(*command, *rough, statuses=(0, 3))  # Compiles the kernels.
    figures = timed_command(*command, "-o", folder / "check")
    noise = json.loads((folder / "check" / "result.json").read_text())["calculation"]["noise"]
    remark = "Noise: {difference_percent:.2f}% on the difference, {dose_percent:.1f}% on the dose"
    return "`dose check` of two VMAT arcs on a 163-slice pelvis", figures, remark.format(**noise)


def with_errors(density, hu):
    """Add smooth errors that average 2% in soft tissue and 0.1 g/cm3 in bone."""
    k, j, i = np.ogrid[tuple(slice(size) for size in hu.shape)]
    waves = np.sin(k / 3) * np.sin(j / 11) * np.sin(i / 13)
    waves /= np.abs(waves).mean()
    return density + waves * np.where(hu > BONE_ABOVE_HU, 0.1, 0.02 * density)
