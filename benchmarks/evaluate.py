"""`evaluate` on a 99 x 442 x 465 case, beside a plain scipy version of the official metrics.

The plain version gives MAE, PSNR and MS-SSIM; `evaluate` also gives the errors by tissue, SSIM and
the 2023 variants. With arguments SCT CT MASK, this script is the plain version's whole process.
"""

import subprocess
import sys

import numpy as np
from scipy.ndimage import uniform_filter

SHAPE = (99, 442, 465)
C1, C2 = (0.01 * 4095) ** 2, (0.03 * 4095) ** 2


def plain_scores(ct, sct, mask):
    ct, sct, mask = ct.astype(np.float64), sct.astype(np.float64), mask > 0
    mae = np.abs(ct - sct)[mask].mean()
    x, y = (np.where(mask, np.clip(image, -1024, 3071), -1024) + 1024 for image in (ct, sct))
    psnr = 10 * np.log10(4095**2 / ((x - y)[mask] ** 2).mean())
    ms_ssim = 1.0
    for weight in (0.0448, 0.2856, 0.3001, 0.2363, 0.1333):
        inner = np.s_[3:-3, 3:-3, 3:-3]
        ms_ssim *= (plain_similarity(x, y) ** weight)[inner][mask[inner]].mean()
        x, y, mask = halved(x), halved(y), mask[::2, ::2, ::2]
    return mae, psnr, ms_ssim


def plain_similarity(x, y):
    mx, my = uniform_filter(x, 7), uniform_filter(y, 7)
    vx, vy, cov = (
        343 / 342 * (uniform_filter(a * b, 7) - ma * mb)
        for a, b, ma, mb in ((x, x, mx, mx), (y, y, my, my), (x, y, mx, my))
    )
    sxsy = np.sqrt(np.maximum(vx, 0)) * np.sqrt(np.maximum(vy, 0))
    luminance = (2 * mx * my + C1) / (mx**2 + my**2 + C1)
    contrast = (2 * sxsy + C2) / (vx + vy + C2)
    structure = (cov + C2 / 2) / (sxsy + C2 / 2)
    return np.maximum(luminance, 0) * np.maximum(contrast, 0) * np.maximum(structure, 0)


def halved(image):
    for _ in range(3):
        padded = np.pad(image, ((1, 0), (0, 0), (0, 0)))
        image = np.moveaxis((padded[:-1:2] + padded[1::2]) / 2, 0, -1)
    return image


def plain_process(*paths):
    import SimpleITK

    sct, ct, mask = (SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path)) for path in paths)
    plain_scores(ct, sct, mask)


def main():
    from common import WORK, machine, timed, timed_command

    import synthct
    from synthct.io.images import write_image

    random = np.random.default_rng(0)
    z, y, x = np.ogrid[tuple(slice(-1, 1, size * 1j) for size in SHAPE)]
    mask = np.broadcast_to(x**2 + y**2 < 1, SHAPE).copy()
    ct = 500 * np.sin(9 * x) * np.cos(7 * y + 3 * z) + random.normal(0, 20, SHAPE)
    sct = 0.9 * ct + random.normal(0, 60, SHAPE)
    ct, sct = (np.where(mask, image, -1000).astype(np.int16) for image in (ct, sct))
    grid = synthct.Grid.from_axes(SHAPE, spacing_mm=(3, 1, 1))
    volumes = [synthct.Volume(array, grid) for array in (sct, ct, mask)]
    paths = [WORK / "evaluate" / f"{name}.mha" for name in ("sct", "ct", "mask")]
    for volume, path in zip(volumes, paths, strict=True):
        write_image(volume, path, overwrite=True)

    found, ours = timed(lambda: synthct.evaluate(*volumes[:2], mask=volumes[2]), repeats=2)
    expected, theirs = timed(lambda: plain_scores(ct, sct, mask), repeats=2)
    gap = np.abs(np.subtract((found.mae, found.psnr, found.ms_ssim), expected)).max()
    print(f"{machine()}; the largest difference between the scores is {gap:.1e}")
    print(f"In memory: {ours:.2f} s against {theirs:.2f} s, {theirs / ours:.1f} times as fast")
    arguments = ("evaluate", *paths[:2], "--mask", paths[2], "--json")
    _, ours = timed(lambda: timed_command(*arguments), repeats=3)
    plain = [sys.executable, __file__, *paths]
    _, theirs = timed(lambda: subprocess.run(plain, check=True), repeats=3)
    print(f"Whole process: {ours:.2f} s against {theirs:.2f} s, {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    plain_process(*sys.argv[1:]) if sys.argv[1:] else main()
