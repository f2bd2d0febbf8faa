"""The body outline against independent references, and contact sheets of it on every scan."""

import numpy as np
from common import machine, public_data, timed
from scipy import ndimage

from sites.scans import every_ct
from sites.sheets import Panel, Sheets
from synthct.core.scan import Scan
from synthct.imaging.body import body_mask
from synthct.imaging.cbct_simulation import simulate_cbct
from synthct.imaging.morphology import axial, dilate, erode
from synthct.io.images import read_scan, read_volume
from synthct.io.rt.structures import read_structures
from synthct.sampling.rasterise import rasterise
from synthct.sampling.resample import resample

# The first row behind the densest row of a flat couch's top, read from profiles beside the patient.
ROW_BEHIND_COUCH_TOP = {"pancreas-ct-cbct": 378, "pelvis-male": 196, "thorax-tumour": 207}
CBCT_SITES = ("head-pair", "thorax-contrast", "thorax-tumour", "pelvis-male")
CBCT_SEEDS = range(3)


def outlines():
    """Print the figures of docs/outline.md, and draw the `outline-*` sheets."""
    print(f"Body outlines on {machine()}. Volumes in cm3, beyond a tolerance of one pixel.")
    _against_contours()
    _cts()
    _cbcts()
    _mrs()


def _outline(volume, modality):
    return body_mask(Scan.of(volume), modality=modality)


def _cm3(mask, like):
    return np.count_nonzero(mask) * like.grid.spacing_mm.prod() / 1000


def _beyond(inner, outer):
    return axial(inner).array & ~dilate(axial(outer).array)


def _on(path, like):
    mask = read_volume(path)
    return resample(mask.with_array(mask.array > 0), like.grid, fill=False)


def _against_contours():
    def compare(name, ours, reference, *, whole=True):
        line = f"{name}: {_cm3(_beyond(reference, ours), ours):.1f} outside our outline"
        if whole:
            drawn = reference.array.any(axis=(1, 2))
            a, b = ours.array[drawn], reference.array[drawn]
            line += f", Dice {2 * (a & b).sum() / (a.sum() + b.sum()):.3f} in its slices"
        print(line)

    pelvis, head = public_data("sites") / "pelvis-male", public_data("head-pair")
    ours = _outline(read_volume(pelvis / "ct.mha"), "CT")
    compare("pelvis-male, External", ours, _on(pelvis / "masks" / "External.mha", ours))
    for modality in ("CT", "MR"):
        ours = _outline(read_volume(head / f"{modality.lower()}.mha"), modality)
        compare(f"head-pair {modality}, mask", ours, _on(head / "mask.mha", ours))
    ct = read_volume(head / "ct.mha")
    tissue = ct.with_array(_on(head / "mask.mha", ct).array & (ct.array > -500))
    compare("head-pair CT, mask above -500 HU", _outline(ct, "CT"), tissue, whole=False)
    pancreas = public_data("pancreas-ct-cbct")
    ours = _outline(read_volume(pancreas / "CT"), "CT")
    for structure in read_structures(pancreas / "CT_RTSTRUCT.dcm").structures:
        contoured = rasterise(structure, ours.grid)
        compare(f"pancreas CT, {structure.name}", ours, contoured, whole=False)


def _cts():
    print("CT: soft tissue at least 5 mm thick left out; loose parts kept; couch kept; seconds")
    readers = every_ct() | {"tilted": lambda: read_volume(public_data("ct-gantry-tilt") / "CT")}
    sheets = Sheets("outline-ct", pixels=300)
    for name, read in readers.items():
        ct = axial(read())
        body, seconds = timed(lambda ct=ct: _outline(ct, "CT"), repeats=2)
        radius = max(round(2 / ct.grid.spacing_mm[1]), 1)
        soft = dilate(erode((ct.array > -150) & (ct.array < 100), radius), radius)
        left_out = _cm3(soft & ~dilate(body.array), ct)
        labels, _ = ndimage.label(body.array)
        loose = _cm3(body.array & (labels != np.bincount(labels[body.array]).argmax()), ct)
        row = ROW_BEHIND_COUCH_TOP.get(name)
        couch = f"{_cm3(body.array[:, row:], ct):.1f}" if row else "-"
        print(f"  {name:20} {left_out:7.1f} {loose:7.1f} {couch:>5} {seconds:5.2f}")
        sheets.add(name, Panel(ct, outline=body))


def _cbcts():
    print("Simulated CBCT against its CT's outline, in the field of view: lost; gained; Dice")
    sheets, readers = Sheets("outline-cbct", pixels=300), every_ct()
    for number, name in enumerate(CBCT_SITES):
        ct = readers[name]()
        whole = _outline(ct, "CT")
        for seed in (len(CBCT_SEEDS) * number + seed for seed in CBCT_SEEDS):
            cbct = simulate_cbct(ct, seed=seed)
            ours = body_mask(cbct, modality="CBCT")
            seen = whole.with_array(whole.array & cbct.field_of_view.array)
            dice = 2 * (ours.array & seen.array).sum() / (ours.array.sum() + seen.array.sum())
            lost, gained = _cm3(_beyond(seen, ours), ct), _cm3(_beyond(ours, seen), ct)
            print(f"  {name:16} seed {seed:2} {lost:6.1f} {gained:6.1f} {dice:.3f}")
            centre_mm = ct.grid.points_mm(np.array(ndimage.center_of_mass(seen.array)))
            sheets.add(f"{name}, seed {seed}", Panel(cbct.volume, None, ours), at_mm=centre_mm)
    real = read_scan(public_data("pancreas-ct-cbct") / "CBCT")
    sheets.add("pancreas, real", Panel(real.volume, outline=body_mask(real, modality="CBCT")))


def _mrs():
    print("MR: volume; area of the first slice as a share of the ninth's")
    paths = {path.stem: path for path in sorted(public_data("heads").glob("*.mha"))}
    paths["head-pair"] = public_data("head-pair") / "mr.mha"
    paths["abdomen"] = public_data("sites") / "abdomen-fat-suppressed" / "mr.mha"
    paths["mr-oblique"] = public_data("mr-oblique") / "MR"
    paths |= {p.parent.name: p for p in sorted(public_data("sts-validation").glob("*/mr.mha"))}
    paths |= {p.parent.name: p for p in sorted(public_data("ibsi-sts").glob("*/MR"))}
    sheets = Sheets("outline-mr", pixels=300)
    for name, path in paths.items():
        mr = axial(read_volume(path))
        body = _outline(mr, "MR")
        if not name.startswith("STS"):
            first = body.array[0].sum() / body.array[8].sum()
            print(f"  {name:16} {_cm3(body.array, mr):7.0f} {first:5.2f}")
        sheets.add(name, Panel(mr, None, body))
