"""Reading and writing a real CT, beside SimpleITK."""

from functools import partial

import numpy as np
import SimpleITK as sitk
from common import public_data, timed

import synthct
from timing.running import print_header, print_row, race, scratch_folder


def main():
    series = public_data("pelvic-ref-002") / "CT"
    print_header("Job", "synthct", "SimpleITK", "Times as fast")
    compare(
        "Find and read DICOM, 163 x 512 x 512",
        partial(synthct.read_scan, series),
        partial(read_series, series),
    )
    volume = synthct.read_scan(series).volume.crop(np.s_[:99, 35:477, 23:488])
    image = synthct.to_simpleitk(volume)
    with scratch_folder() as folder:
        for suffix in (".mha", ".nii.gz"):
            ours, theirs = folder / f"ours{suffix}", folder / f"theirs{suffix}"
            compare(
                f"Write `{suffix}`, 99 x 442 x 465",
                partial(synthct.write_image, volume, ours, overwrite=True),
                partial(sitk.WriteImage, image, theirs),
            )
            compare(
                "Read it",
                partial(synthct.read_scan, theirs),
                partial(sitk.ReadImage, theirs),
            )


def read_series(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def compare(job, ours, theirs):
    print_row(job, *race(timed(ours, repeats=3)[1], timed(theirs, repeats=3)[1]))
