"""DVH values beside plastimatch's (Debian: plastimatch) and beside closed forms."""

import csv
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import public_data

from synthct import Grid, Volume
from synthct.core.structures import Contours, Structure
from synthct.io.images import write_image
from synthct.io.rt.dose import read_dose
from synthct.io.rt.structures import read_structures
from synthct.metrics.dvh import dvh
from synthct.sampling.resample import resample

LEVELS = (98, 95, 50, 2)
BIN_GY = 0.01


def spheres():
    """In a gradient of 1 Gy/mm, the hottest share of a sphere is a cap."""
    grid = Grid.from_axes((30, 30, 30), spacing_mm=3, origin_mm=(-43.5,) * 3)
    dose = Volume(np.broadcast_to(50 - 43.5 + 3.0 * np.arange(30), grid.shape), grid)
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    heights = np.linspace(1, -1, 10_001)
    exact = np.interp(LEVELS, 25 * (1 - heights) ** 2 * (2 + heights), heights)
    for radius in (5, 10, 30):
        loops = tuple(
            np.column_stack([r * np.cos(angles), r * np.sin(angles), np.full(180, z)])
            for z in np.arange(0.5 - radius, radius)
            for r in [np.sqrt(radius**2 - z**2)]
        )
        found = dvh(dose, Structure("sphere", Contours(loops, slice_step_mm=1.0)))
        gap_gy = np.abs([found.dose_gy(level) for level in LEVELS] - (50 + radius * exact)).max()
        gap_volume = found.volume_cm3 / (4e-3 / 3 * np.pi * radius**3) - 1
        print(f"Sphere of radius {radius} mm: {gap_gy:.3f} Gy, volume {gap_volume:+.2%}")


def brain_plan(work):
    """plastimatch counts whole voxels, so it gets the dose on a fine grid."""
    folder = public_data("pps-plans") / "raystation-brain-vmat"
    dose, structures = read_dose(folder).volume, read_structures(folder)
    corners = np.concatenate(structures.named("PTV_ALL").region.loops_mm)
    spacing_mm = np.array([1, 0.3, 0.3])
    shape = ((np.ptp(corners, axis=0)[::-1] + 10) / spacing_mm).astype(int)
    fine = Grid.from_axes(shape, spacing_mm=spacing_mm, origin_mm=corners.min(axis=0) - 5)
    write_image(resample(dose, fine, fill=0), work / "dose.mha")
    for command in (
        f"convert --input {next(folder.glob('RS*')).name} --fixed dose.mha --xor-contours "
        "--output-ss-img ss.mha --output-ss-list ss.txt",
        "dvh --input-ss-img ss.mha --input-ss-list ss.txt --input-dose dose.mha --cumulative "
        f"--num-bins 6000 --bin-width {BIN_GY} --output-csv dvh.csv",
    ):
        words = [folder / w if w.startswith("RS") else w for w in command.split()]
        subprocess.run(["plastimatch", *words], cwd=work, check=True, capture_output=True)
    rows = list(csv.DictReader((work / "dvh.csv").read_text().splitlines()))
    for structure in structures.structures:
        if structure.kind in ("PTV", "GTV"):
            percent = 100 * np.array([float(row[structure.name]) for row in rows])
            theirs = [BIN_GY * np.flatnonzero(percent >= level)[-1] for level in LEVELS]
            found = dvh(dose, structure)
            gaps = np.array([found.dose_gy(level) for level in LEVELS]) / theirs - 1
            print(f"{structure.name:8} {found.volume_cm3:5.2f} cm3:", *(f"{g:+.2%}" for g in gaps))


if __name__ == "__main__":
    print("The largest error of D98, D95, D50 and D2:")
    spheres()
    print("D98, D95, D50 and D2, relative to plastimatch's:")
    with tempfile.TemporaryDirectory() as work:
        brain_plan(Path(work))
