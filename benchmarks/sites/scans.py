"""The public CTs, by name."""

import functools

import numpy as np
from common import public_data

from synthct import Grid, Volume
from synthct.io.images import read_volume

OPEN_KBP_WATER = 1000


def every_ct():
    """Return a function that reads each public CT, by the CT's name."""
    sites, faults = public_data("sites"), public_data("faults")
    paths = {"head-pair": public_data("head-pair") / "planning-ct.mha"}
    paths |= {"head-pair-aligned": public_data("head-pair") / "ct.mha"}
    paths |= {path.parent.name: path for path in sorted(sites.glob("*/ct.mha"))}
    paths |= {path.parent.name: path for path in sorted(faults.glob("*/ct.mha"))}
    paths |= {name: faults / name / "CT" for name in ("thin-chest-wall",)}
    paths |= {name: public_data(name) / "CT" for name in ("pancreas-ct-cbct", "pelvic-ref-002")}
    paths |= {"cbct-validation": next(public_data("cbct-validation").glob("*/ct.mha"))}
    paths |= {"proton-head": public_data("more-plans") / "proton-head" / "ct.mha"}
    paths |= {p.parent.name: p for p in sorted(public_data("ibsi-sts").glob("*/CT"))}
    paths |= {p.parent.name: p for p in sorted(public_data("sts-validation").glob("*/ct.mha"))}
    readers = {name: functools.partial(read_volume, path) for name, path in paths.items()}
    for folder in sorted(public_data("open-kbp").glob("pt_*")):
        readers[f"open-kbp-{folder.name}"] = functools.partial(open_kbp_ct, folder)
    return readers


def open_kbp_ct(folder):
    indices, values = np.loadtxt(folder / "ct.csv", delimiter=",", skiprows=1, unpack=True)
    array = np.zeros(128**3, np.float32)
    array[indices.astype(int)] = values
    slices = array.reshape(128, 128, 128).transpose(2, 0, 1)[::-1] - OPEN_KBP_WATER
    spacing_mm = np.loadtxt(folder / "voxel_dimensions.csv")[[2, 0, 1]]
    return Volume(slices, Grid.from_axes(slices.shape, spacing_mm=spacing_mm))
