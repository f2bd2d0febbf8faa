"""A noisy copy of each CT, given as today's CBCT, must give the CT back."""

import numpy as np
from scipy import ndimage

import synthct
from sites.scans import every_ct
from sites.sheets import Panel, Sheets
from synthct.core.grid import bounding_box
from synthct.imaging.morphology import axial
from synthct.sampling.resample import resample


def patient_and_couch(ct):
    """Tell the two apart without synthct's outline. What lies in between counts as neither.

    The patient is what is over 18 mm thick, with the lung that it encloses, and holds soft tissue.
    The couch is whatever is solid and lies 6 mm or more behind all of the patient.
    """
    spacing_mm, solid = ct.grid.spacing_mm, ct.array > -300
    filled = np.stack([ndimage.binary_fill_holes(plane) for plane in solid])
    core = ndimage.distance_transform_edt(filled, spacing_mm) > 9
    labels, count = ndimage.label(core)
    numbers = np.arange(1, count + 1)
    soft = ndimage.sum_labels(np.abs(ct.array) < 150, labels, numbers)
    core = np.isin(labels, numbers[soft > 0.01 * soft.max()])
    away_mm = ndimage.distance_transform_edt(~core, spacing_mm)
    patient = filled & (away_mm <= 9)
    behind = np.arange(ct.grid.shape[1]) > bounding_box(patient)[1].stop + 6 / spacing_mm[1]
    return patient, solid & behind[:, None]


def copies():
    """Give the tissue and lung that became air, and the couch that was kept."""
    sheets, worst = Sheets("copies", pixels=200), np.zeros(2)
    for name, read in every_ct().items():
        if name == "proton-head":  # Not a CT, but a map of a phantom on plates of solid water.
            continue
        ct = axial(read())
        noise = np.random.default_rng(0).normal(0, 20, ct.grid.shape).astype(np.float32)
        result = synthct.predict(ct.with_array(ct.array + noise), planning_ct=ct, modality="CBCT")
        sct = resample(result.sct, ct.grid, fill=-1000)
        patient, couch = patient_and_couch(ct)
        lung = ndimage.binary_opening(patient & (ct.array < -500), np.ones((3, 3, 3)))
        lost = patient & (ct.array > -500) & (sct.array < -800)
        lost |= lung & (ct.array > -900) & (sct.array < -980)
        kept = couch & (sct.array > -500)
        cm3 = np.array([lost.sum(), kept.sum()]) * ct.grid.voxel_volume_mm3 / 1000
        error_hu = np.abs(sct.array - ct.array)[patient].mean()
        objections = [check.name for check in result.checks if check.status in ("review", "fail")]
        line = (
            f"{name:20} lost {cm3[0]:5.2f} cm3, couch {cm3[1]:5.2f} cm3, "
            f"MAE {error_hu:4.1f} HU  {result.verdict} {', '.join(objections)}"
        )
        print(line, flush=True)
        worst = np.maximum(worst, cm3)
        wrong = np.argwhere(lost | kept)
        at_mm = ct.grid.points_mm(wrong[len(wrong) // 2]) if cm3.max() > 0.5 else None
        difference = Panel(ct.with_array(sct.array - ct.array), (-500, 500))
        sheets.add(line, Panel(ct, (-1000, 600)), Panel(sct, (-1000, 600)), difference, at_mm=at_mm)
    print(f"At worst, {worst[0]:.2f} cm3 were lost and {worst[1]:.2f} cm3 of couch kept.\n")
