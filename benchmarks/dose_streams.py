"""Test the shared random streams of `dose check`, with a real VMAT plan on the pelvis CT.

The plan is Pinnacle's lung VMAT, moved to the prostate; the target is a ball of 50 mm there. It
runs identical CTs, and a planted 5% error both with shared streams and independently.
"""

import cyclopts
import numpy as np
from common import public_data

import synthct
from synthct.core.hounsfield import GAS_BELOW_HU
from synthct.dosimetry.density import load_density_curve
from synthct.imaging.body import body_mask
from synthct.sampling.resample import resample

TARGET_RADIUS_MM = 25


def pelvis_and_plan():
    plan = next(public_data("pps-plans").glob("pinnacle*/RTPLAN*"))
    return public_data("pelvic-ref-002") / "CT", plan


def with_density(ct, change):
    """Return the CT whose tissue has the density `change(density, hu)`."""
    curve = load_density_curve()
    hu_points, density_points = np.array(curve.points).T
    hu = np.interp(change(curve.density(ct.array), ct.array), density_points, hu_points)
    return ct.with_array(np.where(ct.array > GAS_BELOW_HU, hu.round(), ct.array).astype(np.int16))


def central_target(scan):
    """A ball in the middle of the body, a third of the way up the scan."""
    body = body_mask(scan, modality="CT")
    level = len(body.array) // 3
    centre_mm = scan.grid.points_mm([level, *np.argwhere(body.array[level]).mean(axis=0)])
    grid = synthct.Grid.from_axes((61,) * 3, spacing_mm=(1,) * 3, origin_mm=centre_mm - 30)
    inside = np.linalg.norm(np.indices(grid.shape) - 30, axis=0) <= TARGET_RADIUS_MM
    return synthct.Volume(inside.astype(np.uint8), grid), centre_mm.round(1)


def main(*, histories: int = 1_500_000):
    """Print the change in the target's mean dose.

    Args:
        histories: Of each independent run. Shared streams get a tenth as many.
    """
    ct_folder, plan = pelvis_and_plan()
    scan = synthct.read_scan(ct_folder)
    ct, (target, centre_mm) = scan.volume, central_target(scan)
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


if __name__ == "__main__":
    cyclopts.run(main)
