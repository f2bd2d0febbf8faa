"""Time reading and writing images, beside SimpleITK: `python benchmarks/reading.py`."""

import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK
from common import machine, public_data, timed, timed_command

import synthct
from synthct.core.provenance import Provenance
from synthct.io.dicom.ct_series import write_ct_series
from synthct.io.images import to_simpleitk

MADE_BY = Provenance("benchmark", "pass")


def simpleitk_series(folder):
    return SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def compare(job, ours, theirs):
    (_, our_seconds), (_, their_seconds) = timed(ours, repeats=3), timed(theirs, repeats=3)
    ratio = their_seconds / our_seconds
    print(
        f"{job}: {our_seconds:.3f} s; SimpleITK {their_seconds:.3f} s ({ratio:.1f} times as long)"
    )


def write_series(volume, folder, source):
    write_ct_series(volume, folder, source=source, provenance=MADE_BY, overwrite=True)


def time_file(volume, ours, theirs):
    image = to_simpleitk(volume)
    compare(
        f"Write {ours.name}",
        lambda: synthct.write_image(volume, ours, overwrite=True),
        lambda: SimpleITK.WriteImage(image, theirs),
    )
    compare(
        f"Read {ours.name}", lambda: synthct.read_scan(theirs), lambda: SimpleITK.ReadImage(theirs)
    )


def time_formats(scan, work):
    volume = scan.volume.crop(np.s_[:99, 35:477, 23:488])
    print(volume.grid)
    for suffix in (".mha", ".nii.gz"):
        time_file(volume, work / f"image{suffix}", work / f"other{suffix}")
    _, seconds = timed(lambda: write_series(volume, work / "series", scan), repeats=3)
    print(f"Write DICOM: {seconds:.3f} s")
    compare(
        "Read DICOM",
        lambda: synthct.read_scan(work / "series"),
        lambda: simpleitk_series(work / "series"),
    )


def time_listing(scan, work):
    """List a flat folder of 100-slice series."""
    flat, numbers = work / "flat", itertools.count()
    flat.mkdir()
    small = scan.volume.crop(np.s_[:100, :8, :8])
    files = 0
    for wanted in (2_000, 20_000):
        while files < wanted:
            write_series(
                small, work / "one", replace(scan, identity=replace(scan.identity, attributes=None))
            )
            for path in list((work / "one").iterdir()):
                path.rename(flat / str(next(numbers)))
                files += 1
        _, seconds = timed(lambda: synthct.inspect(flat))
        print(f"List {files:,} files: {seconds:.1f} s, {1000 * seconds / files:.2f} ms a file")


def measure_memory(scan, work):
    """Convert a long CT. One slice is repeated, as a child's peak counts its parent's too."""
    grid = replace(scan.grid, shape=(700, 512, 512))
    long = synthct.Volume(np.broadcast_to(scan.volume.array[80], grid.shape), grid)
    write_series(long, work / "long", scan)
    seconds, peak_gb = timed_command("convert", work / "long", "-o", work / "long.nii.gz")
    print(f"Convert {grid}, {long.array.nbytes / 1e9:.2f} GB: {seconds:.1f} s, {peak_gb:.2f} GB")


def main():
    print(machine())
    pelvis = public_data("pelvic-ref-002") / "CT"
    scan = synthct.read_scan(pelvis)
    with tempfile.TemporaryDirectory() as work:
        measure_memory(scan, Path(work))
        compare(
            "Read 163 slices", lambda: synthct.read_scan(pelvis), lambda: simpleitk_series(pelvis)
        )
        time_formats(scan, Path(work))
        time_listing(scan, Path(work))


if __name__ == "__main__":
    main()
