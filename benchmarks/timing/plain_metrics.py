"""The official MAE, PSNR and MS-SSIM in plain scipy. As a program it takes SCT CT MASK."""

import sys

import numpy as np
import SimpleITK as sitk
from scipy.ndimage import uniform_filter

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


if __name__ == "__main__":
    sct, ct, mask = (sitk.GetArrayFromImage(sitk.ReadImage(path)) for path in sys.argv[1:])
    print(*plain_scores(ct, sct, mask))
