"""`evaluate` beside a plain scipy version of three of its metrics."""

import subprocess
import sys
from functools import partial

import numpy as np
from common import timed, timed_command

import synthct
from timing import plain_metrics
from timing.inputs import SYNTHRAD_SHAPE, SYNTHRAD_SPACING_MM, write_images
from timing.running import print_header, print_row, race, scratch_folder


def main():
    sct, ct, mask = noisy_case()
    found, ours = timed(partial(synthct.evaluate, sct, ct, mask=mask), repeats=3)
    plain = partial(plain_metrics.plain_scores, ct.array, sct.array, mask.array)
    expected, theirs = timed(plain, repeats=2)
    np.testing.assert_allclose((found.mae, found.psnr, found.ms_ssim), expected, atol=1e-5)
    print_header("`evaluate`", "synthct", "scipy", "Times as fast")
    print_row("Images in memory", *race(ours, theirs))
    with scratch_folder() as folder:
        write_images(folder, sct=sct, ct=ct, mask=mask)
        paths = [folder / f"{name}.mha" for name in ("sct", "ct", "mask")]
        ours, _ = min(timed_command("evaluate", *paths[:2], "--mask", paths[2]) for _ in range(3))
        plain = partial(subprocess.check_output, [sys.executable, plain_metrics.__file__, *paths])
        print_row("Whole process, from files", *race(ours, timed(plain, repeats=2)[1]))


def noisy_case():
    shape, random = SYNTHRAD_SHAPE, np.random.default_rng(0)
    z, y, x = np.ogrid[tuple(slice(-1, 1, size * 1j) for size in shape)]
    mask = np.broadcast_to(x**2 + y**2 < 1, shape).copy()
    ct = 500 * np.sin(9 * x) * np.cos(7 * y + 3 * z) + random.normal(0, 20, shape)
    sct = 0.9 * ct + random.normal(0, 60, shape)
    images = (np.where(mask, image, -1000).astype(np.int16) for image in (sct, ct))
    grid = synthct.Grid.from_axes(shape, spacing_mm=SYNTHRAD_SPACING_MM)
    return [synthct.Volume(array, grid) for array in (*images, mask)]
