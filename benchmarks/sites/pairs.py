"""The planning-CT route on the real head and abdomen, and on the prepared faulty inputs."""

import numpy as np
from common import public_data
from planning_ct import pancreas
from scipy import ndimage

import synthct
from sites.sheets import Panel, Sheets
from synthct.io.images import read_volume
from synthct.sampling.resample import resample
from synthct.synthesis.planning_ct import Origin


def shown(sheets, label, scan, result, at_mm=None):
    objections = [check.name for check in result.checks if check.status in ("review", "fail")]
    line = f"{label}: {result.verdict} {', '.join(objections)}"
    print(line, flush=True)
    origins = Panel(result.origins, (0, 3))
    sheets.add(line, Panel(result.sct, (-1000, 600)), Panel(scan, None), origins, at_mm=at_mm)
    return resample(result.sct, scan.grid, fill=-1000).array


def head(sheets):
    """The reference CT was aligned by an affine fit, so its outermost voxel is left out."""
    folder = public_data("head-pair")
    mr, ct, mask, planned = (
        read_volume(folder / f"{name}.mha") for name in ("mr", "ct", "mask", "planning-ct")
    )
    to_cm3 = mr.grid.voxel_volume_mm3 / 1000
    result = synthct.predict(mr, planning_ct=planned)
    sct = shown(sheets, "head-pair", mr, result)
    deformed = resample(planned, mr.grid, fill=-1000, warp=result.warp).array
    for words, tissue in (
        ("the deformed CT", deformed > -200),
        ("the reference CT", ndimage.binary_erosion(ct.array > -200, border_value=1)),
    ):
        lost = tissue & (mask.array > 0) & (sct < -500)
        print(f"  tissue of {words} turned to air: {lost.sum() * to_cm3:.2f} cm3")
    # The last slice shows only a marker tube, which is not the head.
    lit = ndimage.minimum_filter(mr.array, (1, 9, 9)) > 0.1 * np.percentile(mr.array, 99)
    vertex = np.flatnonzero(lit.any(axis=(1, 2)))[-1]
    solid = result.sct.grid.points_mm(np.argwhere(result.sct.array > -500))
    above = np.count_nonzero(mr.grid.indices(solid)[:, 0] > vertex + 0.5)
    print(f"  voxels above the vertex: {above}")

    half = planned.crop(np.s_[len(planned.array) // 2 :, :, :])
    result = synthct.predict(mr, planning_ct=half)
    shown(sheets, "head-pair, with the CT's upper half", mr, result)
    guess = result.sct.array[result.origins.array == Origin.GUESS]
    print(f"  guessed: {len(guess) * to_cm3:.0f} cm3, at {guess.min():.0f} to {guess.max():.0f} HU")


def abdomen(sheets):
    result = pancreas()
    pair = public_data("pancreas-ct-cbct")
    cbct, ct = (read_volume(pair / name) for name in ("CBCT", "CT"))
    sct = shown(sheets, "pancreas", cbct, result, at_mm=(*cbct.grid.centre_mm[:2], 300))
    seen = np.stack([ndimage.binary_fill_holes(plane > -1000) for plane in cbct.array])
    rim = seen & ~ndimage.binary_erosion(seen, np.ones((1, 3, 3)), 12) & (cbct.array > 300)
    deformed = resample(ct, cbct.grid, fill=-1000, warp=result.warp).array
    rim &= np.abs(deformed) < 150
    print(f"  under the bright rim, at most {(sct - deformed)[rim].max():.0f} HU above the CT")


def faults(sheets):
    for name, judged in (
        ("hips", "band"),
        ("shrunken-tumour", "new-lung"),
        ("moved-nodule", "gtv-today"),
    ):
        folder = public_data("faults") / name
        cbct, ct, mask = (read_volume(folder / f"{part}.mha") for part in ("cbct", "ct", judged))
        result = synthct.predict(cbct, planning_ct=ct)
        at_mm = mask.grid.points_mm(np.argwhere(mask.array).mean(axis=0))
        sct = shown(sheets, name, cbct, result, at_mm)
        print(f"  {judged}: {sct[mask.array > 0].mean():.0f} HU; highest {sct.max():.0f} HU")


def pairs():
    sheets = Sheets("pairs")
    for part in (head, abdomen, faults):
        part(sheets)
