"""Gamma beside pymedphys at its fastest setting. Both are compiled before they are timed."""

import subprocess
import sys
from functools import partial

import numpy as np
from common import WORK, public_data, timed

from synthct.io.rt.dose import read_dose
from synthct.metrics.gamma import GammaAnalysis, GammaCriterion
from timing.inputs import disturbed, seven_beams
from timing.running import print_header, print_row, race

THRESHOLD_PERCENT = 10
PEER_FOLDER = WORK / "pymedphys"
PEER_PACKAGES = ("pymedphys==0.41.0", "tomlkit")


def main():
    install_peer()
    small = seven_beams().crop(np.s_[45:55, 75:85, 75:85])
    for program in (ours, theirs):
        for sample in (small, small.crop(np.s_[:1, :, :])):
            program(sample, disturbed(sample), GammaCriterion(2, 2), "global")
    print_header("Gamma", "synthct", "pymedphys", "Times as fast", "Largest gap in pass rate")
    for name, pairs in groups():
        our_rates, our_seconds = timed(partial(pass_rates, ours, pairs), repeats=3)
        their_rates, their_seconds = timed(partial(pass_rates, theirs, pairs))
        gap = np.abs(our_rates - their_rates).max()
        print_row(name, *race(our_seconds, their_seconds), f"{gap:.2f} points")


def install_peer():
    if not PEER_FOLDER.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--target", PEER_FOLDER, *PEER_PACKAGES], check=True)
    sys.path.append(str(PEER_FOLDER))


def groups():
    beams = seven_beams()
    pair = (beams, disturbed(beams), GammaCriterion(2, 2), "global")
    yield "Seven beams, 100 x 160 x 160 voxels, 2%/2 mm", [pair]
    lung = read_dose(next(public_data("pps-plans").glob("pinnacle*/RTDOSE*"))).volume
    criteria = ((1, "global"), (2, "local"), (3, "global"))
    pairs = [(lung, disturbed(lung), GammaCriterion(size, size), mode) for size, mode in criteria]
    yield "A lung VMAT dose, three criteria", pairs
    yield "Agnew and McGarry's eight pairs of planes, 1%/1 mm, global and local", [*planes()]


def planes():
    folder = public_data("gamma-agnew-mcgarry")
    for evaluated in sorted(folder.glob("*_Evaluated_*.dcm")):
        site, _, rest = evaluated.stem.partition("_Evaluated_")
        reference = folder / f"{site}_Reference_{rest.partition('Px')[0]}Px.dcm"
        doses = read_dose(reference).volume, read_dose(evaluated).volume
        for mode in ("global", "local"):
            yield *doses, GammaCriterion(1, 1), mode


def pass_rates(program, pairs):
    return np.array([program(*pair) for pair in pairs])


def ours(reference, evaluated, criterion, mode):
    top_gy = float(reference.array.max())
    analysis = GammaAnalysis(
        reference,
        evaluated,
        normalisation_gy=top_gy,
        threshold_percent=THRESHOLD_PERCENT,
        mode=mode,
    )
    return analysis.pass_percent(criterion)


def theirs(reference, evaluated, criterion, mode):
    import pymedphys

    def axes_and_dose(volume):
        grid = volume.grid
        axes = zip(grid.origin_mm[::-1], grid.spacing_mm, grid.shape, strict=True)
        axes = tuple(start + step * np.arange(size) for start, step, size in axes if size > 1)
        return axes, volume.array.squeeze().astype(np.float64)

    gamma = pymedphys.gamma(
        *axes_and_dose(reference),
        *axes_and_dose(evaluated),
        criterion.dose_percent,
        criterion.distance_mm,
        lower_percent_dose_cutoff=THRESHOLD_PERCENT,
        local_gamma=mode == "local",
        interp_fraction=10,
        max_gamma=1.1,
        skip_once_passed=True,
    )
    return 100 * np.mean(gamma[~np.isnan(gamma)] <= 1)
