"""A damaged file gives a result, or an error that names it, in bounded time and memory.

Set SYNTHCT_FUZZ_SEEDS, such as to `1-10`, to try other damage than the usual.
"""

import contextlib
import faulthandler
import os
import shutil
import subprocess
import time
import warnings
from pathlib import Path
from random import Random

import numpy as np
import pydicom
import pytest
import SimpleITK
from support import damage
from support.dicom_maker import enhanced, ramp, save, slices
from support.rt_plans import device, plan_dataset, positions, saved
from support.rt_shapes import centred_grid, circle, contoured, dicom_series

import synthct
from synthct import InputError, Volume
from synthct.core.dose import Dose
from synthct.core.provenance import Provenance
from synthct.core.results import to_json
from synthct.core.structures import DensityOverride, StructureSet
from synthct.io.cases import find_cases
from synthct.io.dicom.ct_series import write_ct_series
from synthct.io.dicom.patient import with_patient
from synthct.io.images import read_scan, to_simpleitk, write_image
from synthct.io.rt.dose import read_dose, write_dose
from synthct.io.rt.plan import read_plan
from synthct.io.rt.registration import read_registration, write_registration
from synthct.io.rt.structure_writer import write_structures
from synthct.io.rt.structures import read_structures
from synthct.sampling.rasterise import rasterise

pytestmark = pytest.mark.slow

FIRST_SEED, LAST_SEED = map(int, os.environ.get("SYNTHCT_FUZZ_SEEDS", "0-0").split("-"))
MOST_CPU_SECONDS, HANG_SECONDS, MOST_NEW_BYTES = 20, 300, 2**30
ANY_FILE = (damage.cut, damage.flipped, damage.overwritten)
STORED = Path(__file__).with_name("stored")
GRID = centred_grid((3, 4, 5), (3, 2, 1), frame_uid="1.2")
VOLUME = Volume(ramp(GRID.shape), GRID)
PROVENANCE = Provenance("patch-flow", "pass", ("ab",))


@contextlib.contextmanager
def capped():
    """End the run if it hangs and, on Linux, make a large allocation fail."""
    with contextlib.ExitStack() as undo:
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=2)
        undo.callback(faulthandler.cancel_dump_traceback_later)
        if (sizes := Path("/proc/self/statm")).exists():
            import resource

            before = resource.getrlimit(resource.RLIMIT_AS)
            used = int(sizes.read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + MOST_NEW_BYTES, before[1]))
            undo.callback(resource.setrlimit, resource.RLIMIT_AS, before)
        yield


def fault_of(read, named):
    """Return what is wrong with the way in which `read` ends; None for a result or a refusal."""
    start = time.process_time()
    with capped(), warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always", RuntimeWarning)
        try:
            read()
        except InputError as error:
            if str(named) not in str(error):
                return f"the message names no file: {error}"
        except Exception as error:
            return repr(error)
    if time.process_time() - start > MOST_CPU_SECONDS:
        return "it took too long"
    return next((repr(w.message) for w in shown if w.category is RuntimeWarning), None)


def fuzz(paths, read, *structured, count, named=None):
    """Damage one of the files, or all alike. Most of the tries go to the `structured` ways."""
    sound = {path: path.read_bytes() for path in paths}
    read()
    faults = {}
    for number in range(FIRST_SEED * count, (LAST_SEED + 1) * count):
        choose = Random(number).choice
        way = choose(ANY_FILE + structured * 6)
        for path in choose((paths, [choose(paths)])):
            path.write_bytes(way(sound[path], Random(-number - 0.5)))
        if fault := fault_of(read, named or paths[0].parent):
            faults.setdefault(fault[:200], f"{way.__name__}, try {number}")
        for path, content in sound.items():
            path.write_bytes(content)
    assert not faults, "\n".join(f"{how}: {fault}" for fault, how in faults.items())


def convert(path):
    """Go on to writing, which is where a bad value that was let through would show."""
    to_json(synthct.convert(path, path.parent.with_name("out.nii"), overwrite=True))


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".nrrd"])
def test_our_image_files(tmp_path, suffix):
    path = tmp_path / "in" / f"sct{suffix}"
    write_image(VOLUME, path, provenance=PROVENANCE)
    way = damage.nifti_field if ".nii" in suffix else damage.text_line
    fuzz([path], lambda: convert(path), way, count=300, named=path)


@pytest.mark.parametrize("suffix", [".mha", ".mhd", ".nrrd", ".nhdr"])
def test_compressed_and_detached_image_files(tmp_path, suffix):
    path = tmp_path / "in" / f"image{suffix}"
    path.parent.mkdir()
    SimpleITK.WriteImage(to_simpleitk(VOLUME), path, True)
    fuzz([path], lambda: convert(path), damage.text_line, count=300, named=path)


def sct_from(folder):
    """List the series, read it, and write a CT under its header."""
    to_json(synthct.inspect(folder, cases=folder.with_name("cases.csv"), overwrite=True))
    scan = with_patient(read_scan(folder))
    out = folder.with_name("sct")
    shutil.rmtree(out, ignore_errors=True)
    write_ct_series(scan.volume, out, source=scan, provenance=PROVENANCE)


def series(**attributes):
    datasets = slices(ramp((3, 4, 5)), SeriesDescription="Pelvis", StudyID="1", **attributes)
    for dataset in datasets:
        dataset.add_new("PixelPaddingValue", "SS", -2000)
    return datasets


@pytest.mark.parametrize(
    "make",
    [
        lambda: series(SpecificCharacterSet="ISO_IR 100", StudyDate="20240301", KVP=120),
        lambda: series(modality="MR", EchoTime=2, RescaleSlope=2, RescaleIntercept=0),
        lambda: [enhanced(series())],
    ],
    ids=["CT", "MR", "enhanced"],
)
def test_dicom_series(tmp_path, make):
    datasets = make()
    folder = save(datasets, tmp_path / "in")
    paths = [dataset.filename for dataset in datasets]
    fuzz(paths, lambda: sct_from(folder), damage.dicom_attribute, count=250)


@pytest.mark.parametrize(
    "command",
    ["dcmcjpeg", "dcmcjpls", "dcmcrle", None],
    ids=["JPEG", "JPEG-LS", "RLE", "JPEG 2000"],
)
def test_compressed_dicom(tmp_path, program, command):
    datasets = series()
    if command is None:
        sample = pydicom.data.get_testdata_file("MR_small_jp2klossless.dcm", download=False)
        pixels = pydicom.dcmread(sample)
        for dataset in datasets:
            dataset.file_meta.TransferSyntaxUID = pixels.file_meta.TransferSyntaxUID
            dataset.update({name: pixels.get(name) for name in ("Rows", "Columns", "PixelData")})
    folder = save(datasets, tmp_path / "in")
    paths = [dataset.filename for dataset in datasets]
    for path in paths if command else ():
        subprocess.run([program(command, package="dcmtk"), path, path], check=True)
    fuzz(paths, lambda: read_scan(folder), damage.compressed_header, count=8)


def fuzz_rt(path, read):
    def list_and_read():
        to_json(synthct.inspect(path))
        read(path)

    fuzz([path], list_and_read, damage.dicom_attribute, count=400, named=path)


def test_rtstruct(tmp_path):
    def read(path):
        for structure in read_structures(path).structures:
            rasterise(structure, centred_grid((3, 9, 9), 2))
            rasterise(structure, centred_grid((3, 9, 9), 2).moved(tilt, frame_uid=None))

    tilt = np.array([[1, 0, 0, 0], [0, 0.8, -0.6, 0], [0, 0.6, 0.8, 0], [0, 0, 0, 1]])
    loops = [circle(radius, z, corners=4) for radius, z in ((4, 0), (2, 0), (4, 3))]
    ring = contoured(loops, name="ring", density_override=DensityOverride("mass", 1))
    listed = StructureSet((ring, contoured(loops[:1])))
    path = tmp_path / "structures.dcm"
    write_structures(listed, path, image=dicom_series(tmp_path / "ct", GRID))
    fuzz_rt(path, read)


def test_rtplan(tmp_path):
    dataset = plan_dataset()
    (beam,) = dataset.BeamSequence
    beam.BeamLimitingDeviceSequence.append(device("MLCX", [-9, 0, 9]))
    first = beam.ControlPointSequence[0]
    first.BeamLimitingDevicePositionSequence += positions(MLCX=(-3, -4, 5, 6))
    first.TableTopPitchAngle = 0.0
    fuzz_rt(saved(dataset, tmp_path), read_plan)


def test_rtdose(tmp_path):
    def read(path):
        assert np.isfinite(read_dose(path).volume.array).all()

    write_dose(Dose(VOLUME), tmp_path / "dose.dcm")
    fuzz_rt(tmp_path / "dose.dcm", read)


def test_registration(tmp_path):
    fixed, moving = (
        dicom_series(tmp_path / uid, centred_grid((2, 2, 2), 1, frame_uid=uid))
        for uid in ("1.1", "1.2")
    )
    path = tmp_path / "reg.dcm"
    write_registration(np.eye(4), path, fixed=fixed, moving=moving)
    fuzz_rt(path, read_registration)


def test_case_list(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text("name,patient,mr_in,ct,problem\na,1,mr.mha,ct,\nb,1,b/mr.nii,b/ct.nii,Check\n")
    fuzz([path], lambda: find_cases(path), damage.text_line, count=400, named=path)


def test_file_list(tmp_path):
    save(series() + series(modality="MR"), tmp_path / "export")
    synthct.inspect(tmp_path / "export", cases=tmp_path / "cases.csv")
    path = find_cases(tmp_path / "cases.csv")[0].ct
    fuzz([path], lambda: read_scan(path), damage.json_value, count=100, named=tmp_path)


def stored(name, tmp_path):
    return shutil.copytree(STORED / name, tmp_path / "stored")


@pytest.mark.parametrize("name", ["card.json", "weights.safetensors"])
def test_model(tmp_path, name):
    folder = stored("model-1/model", tmp_path)
    ways = [damage.json_value] if name == "card.json" else []
    read = lambda: [model.method for model in synthct.load_models(folder)]  # noqa: E731
    fuzz([folder / name], read, *ways, count=200 if ways else 20)


@pytest.mark.parametrize(
    ("pattern", "way"), [("prepared.json", damage.json_value), ("pairs/*", damage.npz_array)]
)
def test_prepared_data(tmp_path, pattern, way):
    from synthct.synthesis.prepared import PreparedData

    def read():
        for case in data.manifest().cases:
            data.facts(case.key)
            data.read_pair(case)

    data = PreparedData(stored("prepared-1/prepared", tmp_path))
    fuzz(sorted(data.folder.glob(pattern)), read, way, count=200, named=data.folder)


def test_checkpoint(tmp_path):
    from synthct.learning.checkpoint import CHECKPOINT_NAME, load_checkpoint

    def directory(content, random):
        """No checksum covers the list of an archive's files, at its end."""
        start = content.index(b"PK\x01\x02")
        return content[:start] + random.choice(ANY_FILE)(content[start:], random)

    folder = stored("checkpoint-1/model.training/runs/MR", tmp_path)
    fuzz([folder / CHECKPOINT_NAME], lambda: load_checkpoint(folder), directory, count=150)


def test_queue(tmp_path):
    from synthct.node.jobs import find_jobs
    from synthct.node.store import QUEUE_NAME, Store

    def read():
        with contextlib.closing(Store(folder)) as store:
            to_json(find_jobs(store))

    def in_use(content, random):
        """Most of the file is empty, so damage the bytes that are not."""
        at = random.choice(np.flatnonzero(np.frombuffer(content, np.uint8)))
        return content[:at] + bytes([random.randrange(256)]) + content[at + 1 :]

    folder = stored("queue-1/node", tmp_path)
    fuzz([folder / QUEUE_NAME], read, in_use, count=200)
