"""Peers for the DICOM node, all on loopback: senders, archives, and the node as a process."""

import contextlib
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pydicom
import tomli_w
from pydicom import uid
from pynetdicom import AE, evt
from support.dicom_maker import new_uid, slices

from synthct.node.network import tune_socket

# pynetdicom installs programs with the names of dcmtk's beside the interpreter.
_OUTSIDE_PYTHON = os.pathsep.join(
    folder
    for folder in (*os.get_exec_path(), "/usr/sbin")
    if not (Path(folder).parent / "pyvenv.cfg").exists()
    and not any(Path(folder).glob("qrscp*"))  # Only pynetdicom has this one.
)
_NO_DELAY = os.environ | {"TCP_NODELAY": "1"}  # Or dcmtk, also in Orthanc, waits 40 ms an image.
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def system_program(name):
    return shutil.which(name, path=_OUTSIDE_PYTHON) or name


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(found, seconds=60, pause=0.02):
    """Return the first true result of `found()`."""
    deadline = time.monotonic() + seconds
    while not (result := found()):
        assert time.monotonic() < deadline, f"nothing came of {found} in {seconds} s"
        time.sleep(pause)
    return result


def fetch(url, **options):
    with _DIRECT.open(urllib.request.Request(url, **options), timeout=30) as answer:
        return answer.read()


def series_of(volume, *, modality, **attributes):
    """An axial volume as a series in a study and frame of its own."""
    grid = volume.grid
    return slices(
        np.rint(volume.array).astype("i2"),
        modality=modality,
        positions=[grid.points_mm((k, 0, 0)) for k in range(grid.shape[0])],
        SliceThickness=grid.spacing_mm[0],
        PixelSpacing=grid.spacing_mm[1:].tolist(),
        **{"StudyInstanceUID": new_uid(), "FrameOfReferenceUID": new_uid(), **attributes},
    )


def file_bytes(dataset):
    content = io.BytesIO()
    dataset.save_as(content, enforce_file_format=True)
    return content.getvalue()


def config_values(destination_port=1, **changes):
    """A node on any free ports, with one destination and one rule."""
    destination = {"name": "tps", "ae_title": "TPS", "host": "127.0.0.1", "port": destination_port}
    return {
        "port": 0,
        "status_port": 0,
        "least_free_gb": 0,
        "destinations": [destination],
        "rules": [{"name": "mr", "modality": "MR", "model": "t1-limbs", "least_length_mm": 10}],
        **changes,
    }


def write_config(folder, destination_port=1, /, **changes):
    path = folder / "node.toml"
    path.write_text(tomli_w.dumps(config_values(destination_port, **changes)), encoding="utf-8")
    return path


def send(datasets, port, *, caller="SCANNER", called="SYNTHCT", abort=False, tls=None):
    """Return each image's status, or None if there was no association."""
    entity = AE(caller)
    for pair in {(d.SOPClassUID, d.file_meta.TransferSyntaxUID) for d in datasets}:
        entity.add_requested_context(*pair)
    association = entity.associate(
        "127.0.0.1",
        port,
        ae_title=called,
        tls_args=tls and (tls, "127.0.0.1"),
        evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket)],
    )
    if not association.is_established:
        return None
    statuses = [association.send_c_store(dataset).get("Status") for dataset in datasets]
    association.abort() if abort else association.release()
    return statuses


def storescu(folder, port, *, caller="SCANNER"):
    """Send a folder with dcmtk, and say whether every image and the release were answered."""
    command = [system_program("storescu"), "-aet", caller, "-aec", "SYNTHCT", "+sd"]
    done = subprocess.run(
        [*command, "127.0.0.1", str(port), str(folder)],
        capture_output=True,
        env=_NO_DELAY,
    )
    return done.returncode == 0


@contextlib.contextmanager
def archive(*, port=0, syntax=uid.ExplicitVRLittleEndian, pictures=True, answer=None, tls=None):
    """A storage provider. It lists every image offered, and answers `answer(count)` or success."""

    def store(event):
        server.offered.append(event.dataset)
        return answer(len(server.offered)) if answer else 0

    entity = AE("TPS")
    entity.add_supported_context(uid.CTImageStorage, syntax)
    entity.add_supported_context("1.2.840.10008.1.1", syntax)
    if pictures:
        entity.add_supported_context(uid.SecondaryCaptureImageStorage, syntax)
    handlers = [(evt.EVT_C_STORE, store)]
    server = entity.start_server(
        ("127.0.0.1", port), block=False, evt_handlers=handlers, ssl_context=tls
    )
    server.offered, server.port = [], server.server_address[1]
    try:
        yield server
    finally:
        entity.shutdown()


class Process:
    """A program that can be killed and started again, with its output in one log."""

    def __init__(self, command, log):
        self.command, self.log, self.running = [*map(str, command)], log, None

    def start(self):
        if self.running and self.running.poll() is None:
            return
        with self.log.open("ab") as log:
            self.running = subprocess.Popen(self.command, stdout=log, stderr=log, env=_NO_DELAY)
        until(lambda: self.running.poll() is not None or self.is_ready(), pause=0.1)
        assert self.running.poll() is None, self.log.read_text()

    def is_ready(self):
        with contextlib.suppress(OSError):
            return fetch(self.url)

    def kill(self):
        if self.running:
            self.running.kill()
            self.running.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()


class NodeProcess(Process):
    def __init__(self, folder, destination_port, **changes):
        self.port, status_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{status_port}/"
        self.config = write_config(
            folder, destination_port, port=self.port, status_port=status_port, **changes
        )
        super().__init__([sys.executable, "-m", "synthct", "serve", self.config], folder / "log")


class Orthanc(Process):
    """It cannot be bound to loopback, so it is told to answer no other machine."""

    def __init__(self, folder):
        self.port, http_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{http_port}/system"
        folder.mkdir()
        settings = {
            "StorageDirectory": str(folder),
            "DicomAet": "TPS",
            "DicomPort": self.port,
            "HttpPort": http_port,
            "DicomModalities": {"node": ["SYNTHCT", "127.0.0.1", 1]},
            "DicomCheckModalityHost": True,
            "DicomAlwaysAllowEcho": False,
            "DicomAlwaysAllowStore": False,
            "RemoteAccessAllowed": False,
            "AuthenticationEnabled": False,
        }
        (folder / "orthanc.json").write_text(json.dumps(settings))
        super().__init__([system_program("Orthanc"), folder / "orthanc.json"], folder / "log")

    def series(self, modality):
        """Return the identifiers of each series' images."""
        listed = json.loads(fetch(self.url.replace("system", "series?expand")))
        return [s["Instances"] for s in listed if s["MainDicomTags"]["Modality"] == modality]

    def image_count(self):
        return json.loads(fetch(self.url.replace("system", "statistics")))["CountInstances"]

    def file(self, identifier):
        return fetch(self.url.replace("system", f"instances/{identifier}/file"))

    def image(self, identifier):
        return pydicom.dcmread(io.BytesIO(self.file(identifier)))
