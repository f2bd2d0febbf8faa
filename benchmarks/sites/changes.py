"""The planning-CT route on simulated CBCTs of real CTs, with one planted change each."""

import zlib
from dataclasses import dataclass

import numpy as np
from deformations import known_deformation
from scipy import ndimage

import synthct
from sites import planting
from sites.scans import every_ct
from sites.sheets import Panel, Sheets
from synthct import Volume
from synthct.core.grid import bounding_box
from synthct.core.scan import Scan
from synthct.imaging.body import body_mask
from synthct.imaging.cbct_simulation import simulate_cbct
from synthct.imaging.morphology import axial
from synthct.sampling.resample import resample

TOLERANCE_HU = 50
ANYWHERE = (planting.unchanged, planting.weight_loss, planting.gas, planting.bolus)
IN_LUNG = (planting.tumour_shrinkage, planting.effusion)
ORDINARY = (*ANYWHERE, *IN_LUNG)
CHANGES = {
    "head": (*ANYWHERE, planting.short_ct),
    "thorax": (*ORDINARY, planting.short_ct),
    "pelvis": (*ANYWHERE, planting.one_prosthesis, planting.two_prostheses, planting.short_ct),
}
# The check that must object for a change to count as named.
NAMED_BY = {"one_prosthesis": "metal", "two_prostheses": "metal", "short_ct": "coverage"}
# Each CT's site, and the isocentre's height as a share of the CT's length.
DEVELOPED_ON = [("head-pair", "head", 0.6), ("thorax-contrast", "thorax", 0.4)]
DEVELOPED_ON += [("pelvis-male", "pelvis", 0.5)]
HELD_OUT = [("open-kbp-pt_6", "head", 0.65), ("thorax-cut", "thorax", 0.5)]
HELD_OUT += [("thorax-tumour", "thorax", 0.65), ("trunk-female", "pelvis", 0.28)]


@dataclass(frozen=True)
class Case:
    """A planning CT, today's CBCT, the CT that it was simulated from, and the voxels to judge."""

    plan: Volume
    cbct: Volume
    truth: Volume
    judged: np.ndarray


def make_case(name, site, height, change, seed):
    """The planning CT is bent by up to 8 mm (a head by 3), and lies in other coordinates."""
    seed += zlib.crc32(f"{name} {change.__name__}".encode()) % 1000 * 1000
    ct = axial(every_ct()[name]())
    ct = ct.with_array(ct.array.astype(np.float32))
    body = body_mask(Scan.of(ct), modality="CT").array
    levels = bounding_box(body)[0]
    level = round(levels.start + height * (levels.stop - levels.start))
    at = np.array([level, *np.argwhere(body[level]).mean(axis=0)])
    before, after, judged = change(ct, body, at)

    plan = ct.crop(np.s_[len(after) - len(before) :, :, :]).with_array(before.astype(np.float32))
    bent = known_deformation(plan.grid, seed, peak_mm=3 if site == "head" else 8)
    plan = resample(plan, plan.grid, fill=None, warp=bent)
    shift = np.eye(4)
    shift[:3, 3] = (30, -20, 45)
    plan = Volume(plan.array, plan.grid.moved(shift, frame_uid=None))

    # As in a clinic, the isocentre lies towards what is treated.
    truth = ct.with_array(after.astype(np.float32))
    near = judged & (planting.distance_mm(ct.grid, at, axes=(0,)) < 45)
    aim = (at + np.argwhere(near).mean(axis=0)) / 2
    diameter_mm = 260 if site == "head" or seed % 3 == 0 else 450
    cbct = simulate_cbct(
        truth, seed=seed, diameter_mm=diameter_mm, centre_mm=ct.grid.points_mm(aim)
    )
    # The outermost voxels of the field are mixed with padding.
    margin = [2 * int(np.ceil(3 / step_mm)) + 1 for step_mm in ct.grid.spacing_mm]
    seen = ndimage.minimum_filter(cbct.field_of_view.array, margin)
    return Case(plan, cbct.volume, truth, judged & seen)


def judge(label, change, case, sheets):
    """Print and draw one case; return its verdict, and whether the change is right or named."""
    result = synthct.predict(case.cbct, planning_ct=case.plan, modality="CBCT")
    sct = resample(result.sct, case.truth.grid, fill=-1000)
    error_hu = float((sct.array - case.truth.array)[case.judged].mean())
    objections = [check.name for check in result.checks if check.status in ("review", "fail")]
    named = NAMED_BY.get(change.__name__, "unconfirmed change") in objections
    line = f"{label:40} {error_hu:+5.0f} HU  {result.verdict:6} {', '.join(objections)}"
    print(line, flush=True)
    judged = np.argwhere(case.judged)
    at = judged[np.linalg.norm(judged - judged.mean(axis=0), axis=1).argmin()]
    difference = sct.with_array(sct.array - case.truth.array)
    panels = Panel(case.cbct, None), Panel(sct, (-1000, 600)), Panel(difference, (-300, 300))
    sheets.add(line, *panels, at_mm=sct.grid.points_mm(at))
    return objections, abs(error_hu) <= TOLERANCE_HU, named


def changes(seed=100):
    """Give the mean error where the patient changed, and the verdict."""
    for title, cts in (("developed-on", DEVELOPED_ON), ("held-out", HELD_OUT)):
        sheets, handled, ordinary = Sheets(f"changes-{title}"), [], []
        for name, site, height in cts:
            for change in CHANGES[site]:
                case = make_case(name, site, height, change, seed)
                objections, right, named = judge(f"{name} {change.__name__}", change, case, sheets)
                handled.append((right, right or named))
                if change in ORDINARY:
                    ordinary.append((not objections, objections == ["metal"]))
        right, either = np.sum(handled, axis=0)
        passed, implant = np.sum(ordinary, axis=0)
        print(f"{title}: of {len(handled)} changes, {right} are within {TOLERANCE_HU} HU, and")
        print(
            f"  {either} are that or named. Of {len(ordinary)} ordinary cases, {passed} pass, and"
        )
        print(f"  {implant} more are reviewed only for the patient's own implant.\n")
