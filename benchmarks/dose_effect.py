"""The dose effect of a model's sCT, and of an all-water image, on each sts-validation case.

A conformal arc at 0.35 T is calculated on the reference CT and on each image. The cases have no
tumour contours, but each was cropped round its tumour. So the target is a ball of 25 mm radius
where the mask is deepest near the middle of the crop, kept 5 mm from the mask's edge. Beyond the
mask, where there is no reference, all images are air.
"""

from pathlib import Path
from typing import Literal

import cyclopts
import numpy as np
from common import public_data
from scipy import ndimage

import synthct
from synthct.core.hounsfield import AIR_HU
from synthct.io.images import read_mask, read_volume
from synthct.sampling.resample import resample

RADIUS_MM, SKIN_MM = 25, 5
SETTINGS = synthct.dose.DoseSettings(difference_noise_percent=0.15, whole_image=True)


def stand_in_target(body):
    grid = body.grid
    depth_mm = ndimage.distance_transform_edt(np.pad(body.array, 1), grid.spacing_mm)[
        1:-1, 1:-1, 1:-1
    ]
    points_mm = grid.points_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
    deep = points_mm[depth_mm >= min(RADIUS_MM + SKIN_MM, depth_mm.max())]
    centre_mm = deep[np.linalg.norm(deep - grid.centre_mm, axis=1).argmin()]
    ball = np.linalg.norm(points_mm - centre_mm, axis=-1) <= RADIUS_MM
    return body.with_array(ball & (depth_mm > SKIN_MM))


def dose_effect(ct, image, mask, target):
    """Return the target's largest DVH difference and its mean's, and gamma at 1%/1 mm."""
    pair = (ct, resample(image, ct.grid, fill=AIR_HU))
    result = synthct.dose.check(
        *(volume.with_array(np.where(mask.array, volume.array, AIR_HU)) for volume in pair),
        structures={"PTV": target},
        arc="PTV",
        machine="mr-linac-0.35t",
        settings=SETTINGS,
    )
    mean = result.structures["PTV"].statistics["mean"].difference_percent
    return result.target_difference_percent, mean, result.gamma["1%/1mm"]


def main(
    scts: Path | None = None,
    *,
    model: str = "t1-limbs",
    only: Literal["water", "sct"] | None = None,
):
    """Print each case's dose differences, and their means.

    Args:
        scts: A folder of <case>.mha files.
        model: Predicts them if there is no folder.
    """
    figures = {kind: [] for kind in ("sct", "water") if only in (None, kind)}
    for case in sorted(public_data("sts-validation").glob("STS_*")):
        ct = read_volume(case / "ct.mha")
        mask = read_mask(case / "mask.mha", like=ct.grid)
        target = stand_in_target(mask)
        for kind, found in figures.items():
            if kind == "water":
                image = ct.with_array(np.zeros(ct.grid.shape))
            elif scts:
                image = read_volume(scts / f"{case.name}.mha")
            else:
                image = synthct.predict(case / "mr.mha", model=model).sct
            found.append(dose_effect(ct, image, mask, target))
            line = "largest DVH difference {:+.2f}%  mean {:+.2f}%  gamma 1%/1mm {:.2f}%"
            print(f"{case.name} {kind:5}", line.format(*found[-1]), flush=True)
    for kind, found in figures.items():
        largest, _, gamma = np.abs(found).T
        print(
            f"{kind}: largest DVH difference: mean {largest.mean():.2f}%, "
            f"worst {largest.max():.2f}%; gamma: mean {gamma.mean():.2f}%, worst {gamma.min():.2f}%"
        )


if __name__ == "__main__":
    cyclopts.run(main)
