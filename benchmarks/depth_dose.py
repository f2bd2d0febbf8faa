"""Depth-dose curves in slabs, as in the EGSnrc references in ../shared/dose.

One curve: depth_dose.py --beam 6MV --slab 1.85 80 100 --tesla 1.5 --out F.csv
All 18, judged against the references: depth_dose.py --all
"""

import itertools
import math
import sys
import time
from pathlib import Path
from typing import Annotated, Literal

import cyclopts
import numpy as np
from common import SHARED

from synthct.core.grid import Grid
from synthct.dosimetry import physics
from synthct.dosimetry.density import materials_of
from synthct.dosimetry.engine import GROUPS, SPLITTING, Media, Photons, Simulation

DEPTH_MM, BIN_MM, HALF_WIDTH_MM, CORE_MM = 200, 2, 1000, 20
BINS = DEPTH_MM // BIN_MM
MATERIALS = {"air": physics.AIR, "water": physics.WATER, "bone": physics.BONE}
EDGES_6MV = [0.25, *np.arange(0.5, 6.1, 0.5)]
SHARES_6MV = [0.08, 0.25, 0.20, 0.14, 0.10, 0.07, 0.05, 0.04, 0.03, 0.02, 0.013, 0.007]
PHANTOMS = {"water": (1.0, 80, 100), "air": (0.00120479, 80, 100), "bone": (1.85, 80, 100)}
TOLERANCES = {"total": 0.01, "far": 0.015, "near": 0.06, "deflection": 0.15}


def slab_media(density, z0_mm, z1_mm, material):
    """Water with one slab, in voxels that are thin enough to have faces at the slab's."""
    faces = np.array([z0_mm, z1_mm]) / BIN_MM
    layers = next((n for n in range(1, 20) if np.allclose(faces * n, np.round(faces * n))), 20)
    dz = BIN_MM / layers
    grid = Grid.from_axes(
        (BINS * layers, 1, 2 * HALF_WIDTH_MM // BIN_MM),
        spacing_mm=(dz, 2 * HALF_WIDTH_MM, BIN_MM),
        origin_mm=(BIN_MM / 2 - HALF_WIDTH_MM, 0, dz / 2),
    )
    densities = np.ones((*grid.shape, 1), np.float32)
    materials = np.full(densities.shape, physics.WATER)
    slab = slice(round(z0_mm / dz), round(z1_mm / dz))
    densities[slab] = density
    materials[slab] = MATERIALS[material] if material else materials_of(densities[slab])
    return Media(grid, densities, materials)


def pencil(beam, tesla):
    """Photons along +z, spread over one voxel in x so that voxel centres give the true mean x."""

    def source(count, random):
        position = np.zeros((count, 3))
        position[:, 0] = random.uniform(-BIN_MM / 2, BIN_MM / 2, count)
        mev = np.full(count, 2.0)
        if beam == "6MV":
            mev = np.interp(random.random(count), np.cumsum([0, *SHARES_6MV]), EDGES_6MV)
        direction = np.broadcast_to([0.0, 0.0, 1.0], (count, 3))
        yield Photons(position, direction, mev, np.ones(count), np.array([0.0, tesla, 0.0]))

    return source


def depth_dose(beam, slab, material, tesla, histories, *, seed=0, splitting=SPLITTING):
    """Return the curve's columns, and the histories per CPU second without start-up."""
    media, source = slab_media(*slab, material), pencil(beam, tesla)
    Simulation(media, source, seed=seed).run(1)
    simulation = Simulation(media, source, seed=seed, splitting=splitting)
    start = time.process_time()
    simulation.run(histories)
    rate = simulation.histories / (time.process_time() - start)

    x_mm = np.arange(BIN_MM / 2 - HALF_WIDTH_MM, HALF_WIDTH_MM, BIN_MM)
    mev = simulation.energy_mev.reshape(GROUPS, BINS, -1, len(x_mm)).sum(axis=2, dtype=float)
    groups = mev.sum(axis=2) * GROUPS / simulation.histories
    core = mev.sum(axis=0) * (np.abs(x_mm) < CORE_MM)
    columns = {
        "z_lo_mm": np.arange(0, DEPTH_MM, BIN_MM),
        "edep_MeV": groups.mean(axis=0),
        "edep_se_MeV": groups.std(axis=0, ddof=1) / math.sqrt(GROUPS),
        "core_mean_x_mm": core @ x_mm / np.maximum(core.sum(axis=1), 1e-30),
    }
    return columns, rate


def deviations(curve, reference):
    """Return, for each kind of tolerance, the worst relative deviation and its standard error."""
    z_mm, density = reference["z_lo_mm"] + BIN_MM / 2, reference["density_g_cm3"]
    faces = [0, DEPTH_MM, *reference["z_lo_mm"][1:][np.diff(density) != 0]]
    near = np.abs(z_mm[:, None] - faces).min(axis=1) < 10
    solid = density > 0.01
    ours, theirs = curve["edep_MeV"], reference["edep_MeV"]
    off = ours / theirs - 1
    our_noise = np.sqrt(np.mean((curve["edep_se_MeV"] / ours)[solid] ** 2))
    noise = np.hypot(our_noise, reference["edep_se_MeV"] / theirs)
    found = {"total": (ours[solid].sum() / theirs[solid].sum() - 1, 0.0)}
    for name, bins in (("far", solid & ~near), ("near", solid & near)):
        worst = np.argmax(np.abs(off) * bins)
        found[name] = (off[worst], noise[worst])
    plateau = (z_mm > 20) & (z_mm < 50)
    ours_mm, theirs_mm = (c["core_mean_x_mm"][plateau].mean() for c in (curve, reference))
    if abs(theirs_mm) > 0.1:
        found["deflection"] = (ours_mm / theirs_mm - 1, 0.0)
    return found


def agrees(found):
    """The tolerances apply on top of statistical error, taken as three standard errors."""
    return all(abs(off) <= TOLERANCES[name] + 3 * noise for name, (off, noise) in found.items())


def reference_curve(beam, phantom, tesla):
    name = f"{beam}_{phantom}_{tesla:g}T".replace(".", "p")
    return np.genfromtxt(SHARED / "dose" / f"{name}.csv", delimiter=",", names=True)


def check_all(histories, splitting):
    passed = True
    for seed, case in enumerate(itertools.product(("2MeV", "6MV"), PHANTOMS, (0, 0.35, 1.5))):
        beam, phantom, tesla = case
        curve, rate = depth_dose(
            beam, PHANTOMS[phantom], phantom, tesla, histories, seed=seed, splitting=splitting
        )
        found = deviations(curve, reference_curve(*case))
        passed &= agrees(found)
        figures = "  ".join(f"{name} {off:+.2%}" for name, (off, _) in found.items())
        print(
            f"{beam:4} {phantom:5} {tesla:4} T  {'agrees' if agrees(found) else 'DIFFERS'}  "
            f"{rate / 1e6:.2f} M/CPU s  bin noise {found['far'][1]:.2%}  {figures}"
        )
    return passed


def main(
    *,
    every: Annotated[bool, cyclopts.Parameter(name="--all", negative=())] = False,
    beam: Literal["2MeV", "6MV"] = "6MV",
    slab: tuple[float, float, float] = PHANTOMS["water"],
    material: Literal["air", "water", "bone"] | None = None,
    tesla: float = 0.0,
    histories: float = 1e6,
    seed: int = 0,
    splitting: int = SPLITTING,
    out: Path | None = None,
):
    """Write one curve as CSV, or judge all 18.

    Args:
        slab: Its density, and the depths in mm at which it starts and ends.
        material: By default it follows from the density, as for a CT.
        splitting: Interactions per mean free path of a hard photon; by default as for plans.
    """
    density, z0_mm, z1_mm = slab
    if not (density > 0 and 0 <= z0_mm <= z1_mm <= DEPTH_MM and histories >= 1):
        sys.exit(f"It needs histories, a density above 0 and 0 <= Z0 <= Z1 <= {DEPTH_MM}.")
    if every:
        sys.exit(0 if check_all(int(histories), splitting) else 1)
    curve, rate = depth_dose(
        beam, slab, material, tesla, int(histories), seed=seed, splitting=splitting
    )
    print(f"{rate:,.0f} histories per CPU second")
    rows = np.column_stack([*curve.values()])
    np.savetxt(out or sys.stdout, rows, "%.6g", ",", header=",".join(curve), comments="")


if __name__ == "__main__":
    cyclopts.run(main)
