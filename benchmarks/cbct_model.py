"""Score a CBCT model on the real pancreas CBCT, with no planning CT.

python benchmarks/cbct_model.py MODEL
"""

import cyclopts
import numpy as np
from common import public_data

import synthct
from synthct.core.hounsfield import AIR_HU, BONE_ABOVE_HU
from synthct.io.images import read_volume
from synthct.sampling.resample import resample


def main(model: str):
    (folder,) = public_data("cbct-validation").iterdir()
    ct, cbct, mask = (read_volume(folder / f"{name}.mha") for name in ("ct", "cbct", "mask"))
    prediction = synthct.predict(public_data("pancreas-ct-cbct") / "CBCT", model=model)
    sct = resample(prediction.sct, ct.grid, fill=AIR_HU).array
    soft = (mask.array > 0) & (np.abs(ct.array) < 200) & (cbct.array > -500)
    bone = (mask.array > 0) & (ct.array > BONE_ABOVE_HU)
    print("| | Soft-tissue MAE (HU) | Its mean error | Bone MAE (HU) |\n|---|---|---|---|")
    for name, image in (("Raw CBCT", cbct.array), ("All water", 0.0), ("Model", sct)):
        error = image - ct.array.astype(np.float32)
        figures = (np.abs(error[soft]).mean(), error[soft].mean(), np.abs(error[bone]).mean())
        print(f"| {name} | {' | '.join(f'{figure:.0f}' for figure in figures)} |")


if __name__ == "__main__":
    cyclopts.run(main)
