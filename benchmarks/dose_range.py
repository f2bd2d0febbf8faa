"""Range shifts behind slabs, against the Bragg peaks that the Monte Carlo code MCsquare gives.

python benchmarks/dose_range.py FOLDER, which holds MCsquare_linux and its Materials. The
`opentps-core` wheel has both. MCsquare gets the tissues of Schneider et al. (2000); synthct uses
its generic stopping-power curve.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cyclopts
import numpy as np
import SimpleITK as sitk
from common import ROOT, public_data, timed_command

import synthct

sys.path.append(str(ROOT / "tests"))
from support.rt_plans import proton_dataset, saved

# HU, g/cm3 and the number in MCsquare's list of materials.
TISSUES = {
    "air": (-1000, 0.0012, 13),
    "lung": (-700, 0.31, 40),
    "water": (0, 1, 17),
    "bone": (1000, 1.609, 57),
}
GRID = synthct.Grid.from_axes((41, 400, 41), spacing_mm=(2, 1, 2), origin_mm=(-40, -59.5, -40))
CONFIG = """Num_Threads 2
RNG_Seed 1
Num_Primaries 1e5
CT_File ct.mhd
HU_Density_Conversion_File density.txt
HU_Material_Conversion_File material.txt
BDL_Machine_Parameter_File beam.txt
BDL_Plan_File plan.txt
Output_Directory out
Dose_MHD_Output True
"""
BEAM = """--UPenn beam model (double gaussian)--

Nozzle exit to Isocenter distance
100

SMX to Isocenter distance
2000

SMY to Isocenter distance
2500

Beam parameters
2 energies

NominalEnergy and its parameters
""" + "".join(
    f"{mev} {mev} 0.5 1e8 1 {'3 0.002 0.3 ' * 2}0 {'3 0.002 0.3 ' * 2}\n" for mev in (60, 240)
)
PLAN = """#TREATMENT-PLAN-DESCRIPTION|#PlanName|slab|#NumberOfFractions|1|##FractionID|1
##NumberOfFields|1|###FieldsID|1|#TotalMetersetWeightOfAllFields|1||#FIELD-DESCRIPTION|###FieldID|1
###FinalCumulativeMeterSetWeight|1|###GantryAngle|0|###PatientSupportAngle|0|###IsocenterPosition
41 340 41|###NumberOfControlPoints|1||#SPOTS-DESCRIPTION|####ControlPointIndex|1|####SpotTunnedID|1
####CumulativeMetersetWeight|1|####Energy (MeV)|{mev}|####NbOfScannedSpots|1|####X Y Weight|0 0 1
""".replace("|", "\n")


def tank(slab):
    """Water from y = -40 mm on, with a slab that is 20 mm thick and begins 20 mm deep."""
    voxels = np.full(GRID.shape, -1000, np.float32)
    voxels[2:-2, 20:-5, 2:-2] = 0
    voxels[6:-6, 40:60, 6:-6] = TISSUES[slab][0]
    return synthct.Volume(voxels, GRID)


def distal_80_mm(mcsquare, folder, slab, mev):
    """Return its depth below the water's surface. MCsquare's y runs the other way."""
    image = sitk.GetImageFromArray(tank(slab).array[:, ::-1])
    image.SetSpacing((2, 1, 2))
    sitk.WriteImage(image, folder / "ct.mhd")
    files = {"config": CONFIG, "beam": BEAM, "plan": PLAN.format(mev=mev)}
    files["density"] = "".join(f"{hu} {density}\n" for hu, density, _ in TISSUES.values())
    files["material"] = "".join(f"{hu - 50} {number}\n" for hu, _, number in TISSUES.values())
    for name, text in files.items():
        (folder / f"{name}.txt").write_text(text)
    environment = {**os.environ, "MCsquare_Materials_Dir": str(mcsquare / "Materials")}
    subprocess.run(
        [mcsquare / "MCsquare_linux"], cwd=folder, env=environment, check=True, capture_output=True
    )
    curve = sitk.GetArrayFromImage(sitk.ReadImage(folder / "out" / "Dose.mhd")).sum(axis=(0, 2))
    curve = curve[::-1][20:-5]
    last = np.flatnonzero(curve > 0.8 * curve.max())[-1]
    return last + 0.5 + (curve[last] - 0.8 * curve.max()) / (curve[last] - curve[last + 1])


def main(mcsquare: Path):
    """Print both programs' ranges in water and shifts behind slabs, then time a real plan."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for mev in (100, 160, 220):
            plan = saved(proton_dataset(mev), folder)
            depths_mm = {slab: distal_80_mm(mcsquare, folder, slab, mev) for slab in TISSUES}
            for slab, depth_mm in depths_mm.items():
                (beam,) = synthct.dose.range(tank("water"), tank(slab), plan).beams
                ours, theirs = beam.mean_shift_mm, depth_mm - depths_mm["water"]
                if slab == "water":
                    ours, theirs = beam.mean_depth_mm, depth_mm
                print(f"{mev} MeV, {slab:5}: {ours:7.2f} mm; MCsquare {theirs:7.2f} mm")
        head = public_data("more-plans") / "proton-head"
        ct = synthct.read_scan(head / "ct.mha").volume
        synthct.write_image(ct.with_array(np.minimum(ct.array, 300)), folder / "sct.mha")
        command = ("dose", "range", head / "ct.mha", folder / "sct.mha", head / "RP.dcm")
        seconds, _ = timed_command(*command, "-o", folder / "range", statuses=(0, 3))
        print(f"Three beams on a head, whole process with its report: {seconds:.1f} s")


if __name__ == "__main__":
    cyclopts.run(main)
