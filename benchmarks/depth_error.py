"""Where the error in water-equivalent depth comes from: the skin, bone or the rest."""

import numpy as np
from common import public_data
from scipy import ndimage

import synthct
from synthct.io.cases import find_cases
from synthct.io.images import read_mask, read_volume
from synthct.sampling.resample import resample

SKIN_MM, BONE_HU = 4, 200
HEADER = "| sCT | Mean | 95th percentile | Signed mean | From the skin | From bone |"


def figures(sct, ct, mask):
    """Return the errors, then the signed ones with only the sCT's skin or only its bone."""
    values, in_plane = resample(sct, ct.grid, fill=-1000).array, np.ones((1, 3, 3))
    solid = [ndimage.binary_fill_holes(plane > -500) for plane in np.minimum(values, ct.array)]
    skin = ~ndimage.binary_erosion(solid, in_plane, round(SKIN_MM / ct.grid.spacing_mm[1]))
    bone = ~skin & ndimage.binary_dilation(np.maximum(values, ct.array) > BONE_HU, in_plane, 2)
    whole, *parts = (
        synthct.evaluate(ct.with_array(np.where(part, values, ct.array)), ct, mask=mask).depth_error
        for part in (True, skin, bone)
    )
    return [whole.mean_mm, whole.p95_mm, *(own.signed_mean_mm for own in (whole, *parts))]


def main():
    models, rows = synthct.load_models("t1-limbs"), {"`t1-limbs`": [], "All water": []}
    for case in find_cases(public_data("sts-validation")):
        ct = read_volume(case.ct)
        mask = read_mask(case.mask, like=ct.grid)
        water = mask.with_array(np.where(mask.array, 0, -1000))
        rows["`t1-limbs`"].append(figures(synthct.predict(case.source, model=models).sct, ct, mask))
        rows["All water"].append(figures(water, ct, mask))
    pair, case = public_data("pancreas-ct-cbct"), public_data("cbct-validation") / "CB07"
    sct = synthct.predict(pair / "CBCT", planning_ct=pair / "CT").sct
    rows["Planning-CT route"] = [figures(sct, read_volume(case / "ct.mha"), case / "mask.mha")]
    print(HEADER)
    for name, found in rows.items():
        print(f"| {name} | {' | '.join(f'{mm:.2f}' for mm in np.mean(found, axis=0))} |")


if __name__ == "__main__":
    main()
