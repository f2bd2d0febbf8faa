"""Gamma pass rates and seconds, beside pymedphys at its fastest setting.

Needs `pip install pymedphys`. Both are compiled before they are timed.
"""

import functools

import numpy as np
import pymedphys
from common import machine, public_data, timed
from scipy.ndimage import gaussian_filter

from synthct import Grid, Volume
from synthct.io.rt.dose import read_dose
from synthct.metrics.gamma import GammaAnalysis, GammaCriterion
from synthct.resample import Warp, resample

THRESHOLD_PERCENT = 10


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


def seven_beams():
    """Coplanar 6 x 6 cm beams on 100 x 160 x 160 voxels of 2 mm."""
    z, y, x = ((np.arange(n) - (n - 1) / 2) * 2.0 for n in (100, 160, 160))
    y, x = np.meshgrid(y, x, indexing="ij")

    def field(across_mm):
        return 1 / (1 + np.exp((np.abs(across_mm) - 30) / 2.5))

    angles = np.arange(7) * 2 * np.pi / 7
    plane = sum(
        field(x * np.cos(a) + y * np.sin(a)) * np.exp(-0.005 * (y * np.cos(a) - x * np.sin(a)))
        for a in angles
    )
    dose = (field(z)[:, None, None] * plane * 60 / 7).astype(np.float32)
    return Volume(dose, Grid.from_axes(dose.shape, spacing_mm=2))


def disturbed(dose, ripple):
    """Shift a dose by 1 mm and give it a smooth ripple of that relative size."""
    noise = gaussian_filter(np.random.default_rng(0).standard_normal(dose.grid.shape), 4)
    shift = np.eye(4)
    shift[0, 3] = 1.0
    moved = resample(dose, dose.grid, fill=None, warp=Warp(shift)).array
    return dose.with_array((moved * (1 + ripple * noise / noise.std())).astype(np.float32))


def pairs():
    folder = public_data("gamma-agnew-mcgarry")
    for evaluated in sorted(folder.glob("*_Evaluated_*.dcm")):
        site, _, rest = evaluated.stem.partition("_Evaluated_")
        reference = folder / f"{site}_Reference_{rest.partition('Px')[0]}Px.dcm"
        doses = read_dose(reference).volume, read_dose(evaluated).volume
        for mode in ("global", "local"):
            yield f"{site} {rest}", *doses, GammaCriterion(1, 1), mode
    beams = seven_beams()
    yield "seven beams, 3D", beams, disturbed(beams, 0.03), GammaCriterion(2, 2), "global"
    lung = read_dose(next(public_data("pps-plans").glob("pinnacle*/RTDOSE*"))).volume
    for size, mode in ((1, "global"), (2, "local"), (3, "global")):
        yield "lung VMAT, 3D", lung, disturbed(lung, 0.03), GammaCriterion(size, size), mode


def main():
    print(f"{machine()}")
    warm = seven_beams().crop(np.s_[45:55, 75:85, 75:85])
    for program in (ours, theirs):
        for sample in (warm, warm.crop(np.s_[:1, :, :])):
            program(sample, disturbed(sample, 0.03), GammaCriterion(2, 2), "global")
    print(f"{'pair':56} {'synthct':>16} {'pymedphys':>16} {'points':>7} {'ratio':>6}")
    for name, *arguments in pairs():
        results = []
        for program in (ours, theirs):
            work = functools.partial(program, *arguments)
            rate, seconds = timed(work)
            results.append((rate, timed(work, repeats=5)[1] if seconds < 0.2 else seconds))
        (a, a_seconds), (b, b_seconds) = results
        print(
            f"{f'{name}, {arguments[2]} {arguments[3]}':56} {a:6.2f}% {a_seconds:6.3f} s "
            f"{b:6.2f}% {b_seconds:6.3f} s {a - b:+7.2f} {b_seconds / a_seconds:6.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
