"""Score each real CT of ibsi-sts, laid on its MR by synthct, against itself laid there by elastix.

    python benchmarks/reference_doubt.py

sts-validation's references were made with elastix, so this shows how much of an sCT's error there
can come from the registration alone.
"""

import numpy as np
from accuracy import prepared

from synthct.core.hounsfield import BONE_ABOVE_HU
from synthct.synthesis.prepared import PreparedData


def main():
    ours, theirs = (PreparedData(prepared(method)) for method in ("deformable", "synthrad"))
    rows = []
    for cases in zip(ours.manifest().cases, theirs.manifest().cases, strict=True):
        if all(case.split != "left out" for case in cases):
            moved, reference = ours.read_pair(cases[0]), theirs.read_pair(cases[1])
            body = reference.source.body.array & reference.measured & moved.measured
            error_hu = np.abs(moved.ct_hu.astype(np.float32) - reference.ct_hu)
            in_bone = error_hu[body & (reference.ct_hu > BONE_ABOVE_HU)]
            rows.append((error_hu[body].mean(), in_bone.mean() if in_bone.size else np.nan))
    mae, bone_mae = np.nanmean(rows, axis=0)
    print(f"{len(rows)} patients: MAE {mae:.1f} HU, in bone {bone_mae:.0f} HU")


if __name__ == "__main__":
    main()
