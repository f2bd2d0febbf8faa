"""Inputs of any size. Each `write_` function fills a folder, under the names that `growth` uses."""

import numpy as np
from common import public_data
from scipy.ndimage import gaussian_filter
from support.dicom_maker import save
from support.node_rig import series_of
from support.rt_plans import device, item, plan_dataset, positions, saved

import synthct
from synthct import Grid, Volume
from synthct.core.dose import Dose
from synthct.core.structures import StructureSet
from synthct.imaging.phantom import pelvis_phantom
from synthct.io.images import read_volume
from synthct.io.rt.dose import write_dose
from synthct.io.rt.structure_writer import write_structures
from synthct.sampling.resample import Warp, resample
from synthct.workflows.demo.phantom_cases import write_phantom_cases

SYNTHRAD_SHAPE = (99, 442, 465)
SYNTHRAD_SPACING_MM = (3, 1, 1)
FILES_PER_SERIES = 100


def thigh():
    return read_volume(public_data("sts-validation") / "STS_044" / "mr.mha")


def filled_mr(shape):
    """The inside of a thigh, mirrored until it fills the shape, so that no air can be skipped."""
    whole = thigh().array
    inside = whole[tuple(slice(size // 4, -size // 4) for size in whole.shape)]
    grid = Grid.from_axes(shape, spacing_mm=SYNTHRAD_SPACING_MM)
    return Volume(_mirrored(inside, shape), grid)


def long_pelvis(slices, *, side=512):
    """A phantom's CT, 512 mm wide, mirrored along the patient to this many slices of 3 mm."""
    ct = pelvis_phantom(spacing_mm=(3, 512 / side, 512 / side), extent_mm=(144, 512, 512)).ct
    shape = (slices, side, side)
    return Volume(_mirrored(ct.array, shape), Grid(shape, ct.grid.affine, ct.grid.frame_uid))


def as_sct(ct):
    """The CT with a tenth less contrast between tissues."""
    return ct.with_array(np.where(ct.array > -500, ct.array - ct.array // 10, ct.array))


def seven_beams(slices=100):
    """The dose of coplanar beams, 60 mm wide and 0.3 as long as the grid, in voxels of 2 mm."""
    z, y, x = ((np.arange(n) - (n - 1) / 2) * 2.0 for n in (slices, 160, 160))
    y, x = np.meshgrid(y, x, indexing="ij")

    def field(across_mm, half_mm):
        return (1 - np.tanh((np.abs(across_mm) - half_mm) / 5)) / 2

    plane = sum(
        field(x * np.cos(a) + y * np.sin(a), 30) * np.exp(-0.005 * (y * np.cos(a) - x * np.sin(a)))
        for a in np.arange(7) * 2 * np.pi / 7
    )
    dose = (field(z, 0.3 * slices)[:, None, None] * plane * 60 / 7).astype(np.float32)
    return Volume(dose, Grid.from_axes(dose.shape, spacing_mm=2))


def disturbed(dose):
    """Shift a dose by 1 mm and give it a smooth ripple of 3%."""
    noise = gaussian_filter(np.random.default_rng(0).standard_normal(dose.grid.shape, "f4"), 4)
    shift = np.eye(4)
    shift[0, 3] = 1.0
    moved = resample(dose, dose.grid, fill=None, warp=Warp(shift)).array
    return dose.with_array((moved * (1 + 0.03 * noise / noise.std())).astype(np.float32))


def write_series(volume, folder, modality="CT"):
    frame = {"FrameOfReferenceUID": volume.grid.frame_uid} if volume.grid.frame_uid else {}
    return save(series_of(volume, modality=modality, **frame), folder)


def write_files(folder, count):
    series = Volume(
        np.zeros((FILES_PER_SERIES, 8, 8)), Grid.from_axes((FILES_PER_SERIES, 8, 8), spacing_mm=1)
    )
    for _ in range(count // FILES_PER_SERIES):
        write_series(series, folder / "export")


def write_ct(folder, slices):
    write_series(long_pelvis(slices), folder / "ct")


def write_cases(folder, count):
    write_phantom_cases(folder / "cases", map(pelvis_phantom, range(count)))


def write_prepared(folder, count):
    write_cases(folder, count)
    changes = {"preparation.registration": "none"}
    synthct.prepare(folder / "cases", folder / "prepared", changes=changes, report=False)


def write_mr(folder, slices):
    write_images(folder, mr=filled_mr((slices, *SYNTHRAD_SHAPE[1:])))


def write_cbct_and_ct(folder, million_voxels):
    """The same length of patient at any size: here it is the resolution that grows."""
    extent_mm = (144, 260, 380)
    spacing_mm = np.cbrt(np.prod(extent_mm) / (million_voxels * 1e6))
    phantom = pelvis_phantom(spacing_mm=(spacing_mm,) * 3, extent_mm=extent_mm)
    write_images(folder, cbct=phantom.cbct, ct=phantom.ct)


def write_ct_and_sct(folder, slices):
    ct = long_pelvis(slices)
    write_images(folder, ct=ct, sct=as_sct(ct))


def write_arc(folder, control_points):
    """A phantom's CT, and a VMAT arc whose 60 pairs of leaves sweep to and fro."""
    ct = pelvis_phantom().ct
    write_images(folder, ct=ct)
    plan = plan_dataset(ct.grid.frame_uid)
    (beam,) = plan.BeamSequence
    beam.BeamLimitingDeviceSequence.append(device("MLCX", list(range(-150, 151, 5))))
    first, _ = beam.ControlPointSequence
    beam.ControlPointSequence = [first, *(item() for _ in range(control_points - 1))]
    for number, point in enumerate(beam.ControlPointSequence):
        share = number / (control_points - 1)
        middle_mm = 10 * np.sin(40 * share + np.arange(60) / 4)
        leaves_mm = np.concatenate([middle_mm - 15, middle_mm + 15]).round(2).tolist()
        point.BeamLimitingDevicePositionSequence = positions(
            X=(-25, 25), ASYMY=(-25, 25), MLCX=leaves_mm
        )
        point.GantryAngle, point.GantryRotationDirection = round(359 * share, 3), "CW"
        point.CumulativeMetersetWeight = round(beam.FinalCumulativeMetersetWeight * share, 6)
    saved(plan, folder)


def write_doses(folder, slices):
    """Two RTDOSEs, and an RTSTRUCT of ten isodose volumes."""
    dose = seven_beams(slices)
    image = synthct.read_scan(write_series(dose, folder / "image"))
    dose = Volume(dose.array, image.grid)
    for name, volume in (("reference", dose), ("evaluated", disturbed(dose))):
        write_dose(Dose(volume, identity=image.identity), folder / f"{name}.dcm")
    names = [f"Over {gy} Gy" for gy in range(5, 50, 5)] + ["PTV"]
    masks = {name: dose.with_array(dose.array > 5 * n) for n, name in enumerate(names, 1)}
    write_structures(StructureSet.of(masks), folder / "rs.dcm", image=image)


def write_check(folder, slices):
    write_arc(folder, 180)
    ct = long_pelvis(slices, side=256)
    write_images(folder, ct=ct, sct=as_sct(ct))


def _mirrored(array, shape):
    start = array[tuple(map(slice, shape))].astype(np.int16)
    return np.pad(start, [(0, more) for more in np.subtract(shape, start.shape)], "symmetric")


def write_images(folder, **images):
    for name, image in images.items():
        whole = image.with_array(image.array.astype(np.int16))
        synthct.write_image(whole, folder / f"{name}.mha", overwrite=True)
