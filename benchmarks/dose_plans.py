"""Recalculate three planning systems' plans in a water body, and compare the 50% isodoses.

The plans come without a CT, so the body is the structure set's, or else where the planning system
has dose. Each plan is also run with its leaves mirrored and with its gantry angles reversed, to
show that the figure can tell.
"""

from dataclasses import replace

import numpy as np
from common import public_data
from scipy import ndimage

import synthct
from synthct.io.rt.dose import read_dose
from synthct.io.rt.plan import read_plan
from synthct.io.rt.structures import read_structures
from synthct.sampling.rasterise import rasterise
from synthct.sampling.resample import resample

FILES = {
    "raystation-brain-vmat": ("RP*", "RD*"),
    "monaco-lung-imrt": ("*IMRT2.dcm", "*Dose.dcm"),
    "pinnacle-lung-vmat": ("RTPLAN*", "RTDOSE*"),
}
SETTINGS = synthct.dose.DoseSettings(voxel_mm=3, whole_image=True)


def water_body(folder, dose):
    if contours := next(folder.glob("RS*"), None):
        inside = rasterise(read_structures(contours).named("BODY"), dose.grid).array
    else:
        inside = np.array([ndimage.binary_fill_holes(plane > 0) for plane in dose.array])
    return dose.with_array(np.where(inside, 0, -1000))


def mirrored_leaves(beam):
    collimators = [
        c if c.boundaries_mm is None else replace(c, positions_mm=-c.positions_mm[:, ::-1])
        for c in beam.collimators
    ]
    return replace(beam, collimators=tuple(collimators))


def reversed_gantry(beam):
    return replace(beam, gantry_deg=-beam.gantry_deg)


def peak_gy(dose):
    """The mean of the hottest cubic centimetre, which noise hardly moves."""
    return np.sort(dose.array, axis=None)[-round(1000 / dose.grid.voxel_volume_mm3) :].mean()


def dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def main():
    for name, (plan_file, dose_file) in FILES.items():
        folder = public_data("pps-plans") / name
        plan, theirs = (
            read_plan(next(folder.glob(plan_file))),
            read_dose(next(folder.glob(dose_file))),
        )
        body = water_body(folder, theirs.volume)
        level_gy = peak_gy(theirs.volume) / 2
        expected = theirs.volume.array >= level_gy
        for fault in (None, mirrored_leaves, reversed_gantry):
            run = replace(plan, beams=tuple(map(fault, plan.beams))) if fault else plan
            settings = SETTINGS.changed(noise_percent=5) if fault else SETTINGS
            dose = synthct.dose.calculate(body, run, settings=settings).dose.volume
            dose = resample(dose, body.grid, fill=0)
            print(
                f"{name:22} {fault.__name__ if fault else 'as planned':16} Dice at half of "
                f"their peak {dice(dose.array >= level_gy, expected):.3f}, of each one's own "
                f"{dice(dose.array >= peak_gy(dose) / 2, expected):.3f}; "
                f"peak {peak_gy(dose):.1f} Gy against {2 * level_gy:.1f} Gy"
            )


if __name__ == "__main__":
    main()
