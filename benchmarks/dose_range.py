"""Range shifts behind slabs, against the Bragg peaks that plastimatch calculates.

Each program uses its own generic curve from HU to stopping power. Needs `plastimatch`.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import ROOT, public_data, timed_command

import synthct

sys.path.append(str(ROOT / "tests"))
from support.rt_plans import proton_dataset, saved

SLABS_HU = {"bone": 1000, "lung": -700, "air": -1000}
GRID = synthct.Grid.from_axes((41, 320, 41), spacing_mm=(2, 1, 2), origin_mm=(-40, -59.5, -40))
COMMANDS = """[PLAN]
patient={folder}/{name}.mha
dose_out={folder}/dose.mha
dose_prescription=1
[BEAM]
flavor=a
homo_approx=n
source=0 -2000 0
isocenter=0 0 0
aperture_up=0 0 1
aperture_offset=1500
aperture_origin=-10 -10
aperture_resolution=21 21
aperture_spacing=1 1
ray_step=0.25
[PEAK]
energy={mev}
spread=1
weight=1
"""


def tank(slab_hu):
    """Water with a slab that is 20 mm thick and begins 20 mm deep."""
    voxels = np.full(GRID.shape, -1000, np.float32)
    voxels[2:-2, 20:-5, 2:-2] = 0
    voxels[6:-6, 40:60, 6:-6] = slab_hu
    return synthct.Volume(voxels, GRID)


def distal_80_mm(folder, name, mev):
    (folder / "plan.txt").write_text(COMMANDS.format(folder=folder, name=name, mev=mev))
    subprocess.run(["plastimatch", "dose", folder / "plan.txt"], check=True, capture_output=True)
    curve = synthct.read_scan(folder / "dose.mha").volume.array[18:23, :, 18:23].sum(axis=(0, 2))
    last = np.flatnonzero(curve > 0.8 * curve.max())[-1]
    return last + (curve[last] - 0.8 * curve.max()) / (curve[last] - curve[last + 1])


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for slab, hu in {"water": 0, **SLABS_HU}.items():
            synthct.write_image(tank(hu), folder / f"{slab}.mha")
        for mev in (100, 160):
            plan, in_water_mm = (
                saved(proton_dataset(mev), folder),
                distal_80_mm(folder, "water", mev),
            )
            for slab, hu in SLABS_HU.items():
                ours = synthct.dose.range(tank(0), tank(hu), plan).beams[0].mean_shift_mm
                theirs = distal_80_mm(folder, slab, mev) - in_water_mm
                print(f"{mev} MeV, {slab:4}: {ours:+.2f} mm; plastimatch {theirs:+.2f} mm")
        head = public_data("more-plans") / "proton-head"
        ct = synthct.read_scan(head / "ct.mha").volume
        synthct.write_image(ct.with_array(np.minimum(ct.array, 300)), folder / "sct.mha")
        command = ("dose", "range", head / "ct.mha", folder / "sct.mha", head / "RP.dcm")
        seconds, _ = timed_command(*command, "-o", folder / "out", statuses=(0, 3))
        print(f"Three beams on a head, whole process with its report: {seconds:.1f} s")


if __name__ == "__main__":
    main()
