"""A kill, a full disk, a place that is taken and a second run, for every command that writes."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from support import dicom_maker
from support.rt_plans import ball, plan_dataset, saved, water_box
from support.tiny_models import TINY_CHANGES, as_options

from synthct import Scan, read_scan, write_image
from synthct.cli.app import run
from synthct.core.provenance import Provenance
from synthct.core.structures import StructureSet
from synthct.dose import DoseSettings
from synthct.imaging.phantom import pelvis_phantom
from synthct.io.dicom.ct_series import write_ct_series
from synthct.io.dicom.patient import with_patient
from synthct.io.rt.structure_writer import write_structures
from synthct.storage.staging import Stage
from synthct.workflows.outputs import Outputs

pytestmark = pytest.mark.slow


@dataclass(frozen=True)
class Command:
    """A command line that reads from IN and writes to `out`.

    Attributes:
        continues: A second run goes on from the first, and waits for it.
        most_faults: How many of its files the disk fills at.
    """

    line: str
    continues: bool = False
    most_faults: int = 6


MODEL = "--model MODEL --force"
PLANNING = "IN/CBCT --planning-ct IN/CT --structures IN/rs.dcm --force"
QUICK = "--voxel-mm 4 --noise-percent 50 --max-histories 5000"
SUPPLIED = "--set preparation.registration=none --set preparation.keep_flagged=true"
TINY = shlex.join(as_options({**TINY_CHANGES, "training.validations": 1}))
COMMANDS = {
    "demo": Command("demo -o out/demo --steps 2", most_faults=2),
    "inspect": Command("inspect IN/export --cases out/cases.csv"),
    "convert": Command("convert IN/CT -o out/ct.nii.gz"),
    "prepare": Command(f"prepare IN/cases -o out/prepared --export {SUPPLIED}", continues=True),
    "train": Command(f"train IN/cases -o out/model --steps 1 {SUPPLIED} {TINY}", most_faults=8),
    "predict": Command(f"predict IN/cases/a -o out/sct.mha --uncertainty out/doubt.nrrd {MODEL}"),
    "predict DICOM": Command(
        f"predict IN/cases/a -o out/sct --patient-id A --patient-position HFS {MODEL}"
    ),
    "predict cohort": Command(f"predict IN/cases -o out/scts {MODEL}"),
    "planning CT": Command(f"predict {PLANNING} -o out/sct.nii.gz --export-registration out/reg"),
    "evaluate": Command("evaluate IN/CT IN/CT --csv out/scores.csv --report out/scores.html"),
    "dose calculate": Command(f"dose calculate IN/box.mha IN/plan.dcm -o out/dose.dcm {QUICK}"),
    "dose compare": Command(
        "dose compare IN/dose.mha IN/dose.mha --structures IN/PTV.mha --prescription 2 "
        "--csv out/a.csv --curves out/b.csv --report out/c.html"
    ),
    "dose check": Command(
        f"dose check IN/box.mha IN/box.mha IN/plan.dcm --structures IN/PTV.mha -o out/d {QUICK}"
    ),
    "challenge zip": Command("challenge zip IN/cases -o out/entry.zip --model MODEL"),
    "challenge container": Command("challenge container IN/input -o out --model MODEL"),
}
OUT = Path("out")
LONG_AGO_NS = 10**18


def coarse_phantom(seed=0):
    return pelvis_phantom(seed, spacing_mm=(12, 8, 8))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, phantom, box = tmp_path_factory.mktemp("inputs"), coarse_phantom(), water_box()
    images = {
        "input/images/mri/a.mha": phantom.t1,
        "input/images/body/a.mha": phantom.body,
        "box.mha": box,
        "PTV.mha": ball(box),
        "dose.mha": box.with_array(1 + ball(box).array.astype(np.float32)),
    }
    for name, own in (("a", phantom), ("b", coarse_phantom(1))):
        images |= {f"cases/{name}/mr.mha": own.t1, f"cases/{name}/ct.mha": own.ct}
    for name, image in images.items():
        write_image(image, folder / name)
    for name, image in (("CBCT", phantom.cbct), ("CT", phantom.ct)):
        source = with_patient(Scan.of(image), patient_id="A", patient_position="HFS")
        made = Provenance("phantom", "pass")
        write_ct_series(image, folder / name, source=source, provenance=made)
    drawn = StructureSet.of({"Bladder": phantom.structures["Bladder"]})
    write_structures(drawn, folder / "rs.dcm", image=read_scan(folder / "CT"))
    dicom_maker.save(dicom_maker.slices(modality="MR") + dicom_maker.slices(), folder / "export")
    saved(plan_dataset(), folder)
    (folder / "input" / "region.json").write_text(json.dumps("Abdomen"))
    return folder


@pytest.fixture(params=COMMANDS)
def name(request):
    return request.param


@pytest.fixture
def words(name, inputs, tiny_model, tmp_path, monkeypatch):
    """The command's words, to be run in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    if name == "demo":
        quick = DoseSettings(voxel_mm=10, noise_percent=50, max_histories=2000)
        monkeypatch.setattr("synthct.workflows.demo.command._TRAINING_PATIENTS", 1)
        monkeypatch.setattr("synthct.workflows.demo.command.pelvis_phantom", coarse_phantom)
        monkeypatch.setattr("synthct.workflows.demo.command.DoseSettings", lambda **_: quick)
    return [
        str(tiny_model if word == "MODEL" else inputs / word[3:] if word[:3] == "IN/" else word)
        for word in shlex.split(COMMANDS[name].line)
    ]


def result():
    """The size and time of each file that a user would take for part of a result."""
    files = (path for path in OUT.rglob("*") if path.is_file())
    return {
        path: (path.stat().st_size, path.stat().st_mtime_ns)
        for path in files
        if not any(part[0] == "." or part in ("model.training", "pairs") for part in path.parts)
    }


def leftovers():
    return list(OUT.rglob(".partial-*"))


def finishes(cli, *words):
    """A verdict of `fail` is a result too."""
    done = cli(*words)
    assert done.status in (0, 3), done.err
    assert not leftovers()
    return result()


def earlier_result(cli, words):
    for path in finishes(cli, *words):
        os.utime(path, ns=(LONG_AGO_NS, LONG_AGO_NS))
    return result()


@contextlib.contextmanager
def before_each_rename_or_deletion(action):
    """Between two such moments, a run changes only files that it has just made."""
    busy = threading.Lock()

    def watched(function):
        def call(*arguments, **options):
            if busy.acquire(blocking=False):
                try:
                    action(function.__name__)
                finally:
                    busy.release()
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for function in (os.rename, os.replace, os.unlink, os.rmdir):
            patch.setattr(os, function.__name__, watched(function))
        yield


def states_after_a_kill(cli, *words):
    """Run once; return each result that a kill could leave, and the last copy of `out` with it."""
    states = []

    def look(operation):
        if operation in ("rename", "replace") or (states and states[-1][0] != result()):
            if states and states[-1][0] == result():
                shutil.rmtree(states.pop()[1])
            states.append((result(), shutil.copytree(OUT, Path(f"killed{len(states)}"))))

    with before_each_rename_or_deletion(look):
        finishes(cli, *words)
    return states


def go_back_to(copy):
    shutil.rmtree(OUT)
    copy.rename(OUT)


def test_a_kill_loses_nothing_and_never_mixes_two_runs(cli, name, words):
    old = earlier_result(cli, words)
    if not COMMANDS[name].continues:
        refused = cli(*words)
        assert (refused.status, "--overwrite" in refused.err, result()) == (2, True, old)

    states = states_after_a_kill(cli, *words, "--overwrite")
    new = result()
    assert new.keys() == old.keys()
    assert not new.items() & old.items()
    for state, copy in states:
        assert state.items() <= old.items() or state.items() <= new.items()
        kept = [(path.stat().st_size, path.stat().st_mtime_ns) for path in copy.rglob("*")]
        assert set(old.values()) <= set(kept) or set(new.values()) <= set(kept)

    go_back_to(min(states, key=lambda item: len(item[0]))[1])
    assert finishes(cli, *words, "--overwrite").keys() == old.keys()


@contextlib.contextmanager
def disk_full_from(first_file):
    """From that output on, the system refuses to let a file grow. Yields the outputs so far."""
    resource = pytest.importorskip("resource")
    limits, outputs = resource.getrlimit(resource.RLIMIT_FSIZE), []

    def counted(method):
        def call(owner, *path):
            if len(outputs) == first_file:
                resource.setrlimit(resource.RLIMIT_FSIZE, (40, limits[1]))
            outputs.append(path or owner)
            return method(owner, *path)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Outputs, "staged", counted(Outputs.staged))
        patch.setattr(Stage, "claimed", counted(Stage.claimed))
        try:
            yield outputs
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_keeps_the_earlier_result_whole(cli, name, words):
    earlier_result(cli, words)
    with disk_full_from(None) as outputs:
        old = finishes(cli, *words, "--overwrite")
    spread = np.linspace(len(outputs) - 1, 0, COMMANDS[name].most_faults).round()
    for first_file in np.unique(spread):
        with disk_full_from(first_file):
            failed = cli(*words, "--overwrite")
        error = failed.err.splitlines()[-1]
        assert failed.status == 1, (outputs[int(first_file)], error)
        assert error.startswith(f"Error: {OUT.resolve()}")
        assert "could not be written" in error
        assert ".partial" not in error
        assert (result(), leftovers()) == (old, [])


def test_a_place_that_cannot_be_written_is_refused(cli, words):
    OUT.write_text("mine")
    refused = cli(*words, "--overwrite")
    assert (refused.status, OUT.read_text()) == (2, "mine")
    assert "out is not a folder that you may write to" in refused.err


def test_a_second_run_into_one_place_waits_or_is_refused(cli, name, words):
    statuses = []
    second = threading.Thread(target=lambda: statuses.append(run([*words, "--overwrite"])))

    def intrude(operation):
        if operation == "replace" and not second.ident:
            second.start()
            second.join(1 if COMMANDS[name].continues else None)

    with before_each_rename_or_deletion(intrude):
        first = cli(*words)
    second.join()
    assert first.status in (0, 3), first.err
    assert statuses == [0 if COMMANDS[name].continues else 2]
    assert COMMANDS[name].continues or "Another run" in first.err
    assert result()
    assert not leftovers()


KILLED_AT_FIRST_RENAME = """
import os, signal, sys
from synthct.cli.app import run

def kill(event, arguments):
    if event == "os.rename" and ".partial-" in str(arguments[0]):
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

sys.addaudithook(kill)
run(sys.argv[1:])
"""


@pytest.mark.parametrize("name", ["convert", "prepare", "planning CT", "dose check"], indirect=True)
def test_a_killed_process_leaves_no_result_and_no_lock(cli, words):
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_FIRST_RENAME, *words], check=False)
    assert killed.returncode
    assert leftovers()
    assert not result()
    assert finishes(cli, *words)
