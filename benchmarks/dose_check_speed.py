"""Time `dose check` of a real VMAT plan on the pelvis CT, and test its shared random streams.

The plan is Pinnacle's lung VMAT, moved to the prostate; the target is a ball of 50 mm there. The
synthetic CT has smooth density errors of 2% in soft tissue and 0.1 g/cm3 in bone. With --streams,
it instead runs identical CTs, and a planted 5% error both with shared streams and independently.
"""

import argparse
import json

import numpy as np
from common import WORK, machine, public_data, timed_command

import synthct
from synthct.core.hounsfield import BONE_ABOVE_HU, GAS_BELOW_HU
from synthct.dosimetry.density import load_density_curve
from synthct.imaging.body import body_mask
from synthct.io.images import read_scan, write_image
from synthct.resample import resample

TARGET_RADIUS_MM = 25
FOLDER = WORK / "dose_check_speed"


def with_density(ct, change):
    """Return the CT whose tissue has the density `change(density, hu)`."""
    curve = load_density_curve()
    hu_points, density_points = np.array(curve.points).T
    hu = np.interp(change(curve.density(ct.array), ct.array), density_points, hu_points)
    return ct.with_array(np.where(ct.array > GAS_BELOW_HU, hu.round(), ct.array).astype(np.int16))


def with_errors(density, hu):
    k, j, i = np.ogrid[tuple(slice(size) for size in hu.shape)]
    waves = np.sin(k / 3) * np.sin(j / 11) * np.sin(i / 13)
    waves /= np.abs(waves).mean()
    return density + waves * np.where(hu > BONE_ABOVE_HU, 0.1, 0.02 * density)


def central_target(scan):
    """A ball in the middle of the body, a third of the way up the scan."""
    body = body_mask(scan, modality="CT")
    level = len(body.array) // 3
    centre_mm = scan.grid.points_mm([level, *np.argwhere(body.array[level]).mean(axis=0)])
    grid = synthct.Grid.from_axes((61,) * 3, spacing_mm=(1,) * 3, origin_mm=centre_mm - 30)
    inside = np.linalg.norm(np.indices(grid.shape) - 30, axis=0) <= TARGET_RADIUS_MM
    return synthct.Volume(inside.astype(np.uint8), grid), centre_mm.round(1)


def time_command(ct_folder, ct, plan, target, centre_mm):
    write_image(with_density(ct, with_errors), FOLDER / "sct.mha", overwrite=True)
    write_image(target, FOLDER / "PTV.mha", overwrite=True)
    seconds, peak_gb = timed_command(
        *("dose", "check", ct_folder, FOLDER / "sct.mha", plan, "--isocentre", *centre_mm),
        *("--structures", FOLDER / "PTV.mha", "-o", FOLDER / "result", "--overwrite"),
    )
    result = json.loads((FOLDER / "result" / "result.json").read_text())
    print(f"{seconds:.1f} s, {peak_gb:.2f} GB, {result['calculation']['noise']}")


def compare_streams(ct, plan, target, centre_mm, histories):
    denser = with_density(ct, lambda density, hu: 1.05 * density)
    settings = synthct.dose.DoseSettings(voxel_mm=4, noise_percent=0.05, max_histories=histories)
    options = {"isocentre_mm": centre_mm, "structures": {"PTV": target}}

    def mean_gy(dose):
        return dose.volume.array[resample(target, dose.volume.grid, fill=0).array > 0.5].mean()

    short = settings.changed(max_histories=histories // 10)
    first, second = synthct.dose.check(ct, ct, plan, settings=short, **options).doses
    print(f"Identical CTs differ by {np.abs(first.volume.array - second.volume.array).max()} Gy")
    shared = synthct.dose.check(ct, denser, plan, settings=short, **options).doses
    print(f"5% denser, shared streams: {mean_gy(shared[1]) / mean_gy(shared[0]) - 1:+.2%}")
    runs = [
        synthct.dose.calculate(image, plan, settings=settings.changed(seed=seed), **options)
        for seed, image in enumerate((ct, denser) * 3, 1)
    ]
    before, after = np.reshape([mean_gy(run.dose) for run in runs], (3, 2)).T
    changes = after / before - 1
    error = changes.std(ddof=1) / np.sqrt(len(changes))
    print(f"5% denser, independent runs: {changes.mean():+.2%} +- {error:.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", action="store_true")
    parser.add_argument("--histories", type=int, default=1_500_000, help="per independent run")
    options = parser.parse_args()
    ct_folder = public_data("pelvic-ref-002") / "CT"
    plan = next(public_data("pps-plans").glob("pinnacle*/RTPLAN*"))
    scan = read_scan(ct_folder)
    print(machine())
    if options.streams:
        compare_streams(scan.volume, plan, *central_target(scan), options.histories)
    else:
        time_command(ct_folder, scan.volume, plan, *central_target(scan))


if __name__ == "__main__":
    main()
