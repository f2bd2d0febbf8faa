import contextlib
import time
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from support.node_rig import config_values, file_bytes

from synthct.core.provenance import Provenance
from synthct.core.verdict import Check
from synthct.node.config import NodeSettings
from synthct.node.intake import Intake
from synthct.node.jobs import find_jobs
from synthct.node.store import Store
from synthct.node.worker import Worker
from synthct.workflows.predict.results import Prediction


class Copier:
    """Stands in for a model: the sCT is the scan, and the verdict is whatever a test wants."""

    def __init__(self):
        self.verdict, self.channels, self.calls, self.meanwhile = "pass", (), [], lambda: None

    def predict(self, scan, *, planning, **options):
        self.calls.append((scan, planning))
        self.meanwhile()
        checks = [Check("planted", self.verdict, f"A planted {self.verdict}.")]
        provenance, sct = Provenance("copy", self.verdict), next(iter(scan.channels.values()))
        return Prediction(provenance, (), checks=checks, sct=sct)

    def routes(self, settings):
        model = SimpleNamespace(card=SimpleNamespace(channels=self.channels))
        return dict.fromkeys(settings.rules, SimpleNamespace(models=[model]))


@pytest.fixture
def copier(monkeypatch):
    """Nodes predict with it, and draw no reports."""
    model = Copier()

    def write_report(path, *arguments):
        path.write_text("A report")

    monkeypatch.setattr("synthct.node.service.load_ensembles", model.routes)
    monkeypatch.setattr(
        "synthct.node.task.predict_scan", lambda scan, _, **own: model.predict(scan, **own)
    )
    monkeypatch.setattr("synthct.node.task.prediction_page", lambda *_: None)
    monkeypatch.setattr("synthct.node.service._POLL_SECONDS", 0.02)
    monkeypatch.setattr("synthct.node.task.write_page", write_report)
    monkeypatch.setattr("synthct.node.task.summary_picture", lambda *_: np.ones((4, 6, 3), "u1"))
    return model


class Desk:
    """The parts of a node without threads or sockets, under a clock that tests move."""

    def __init__(self, settings, model, clock):
        self.settings, self.clock, self.store = settings, clock, Store(settings.folder)
        self.intake = Intake(self.store, settings)
        self.worker = Worker(self.store, settings, model.routes(settings))

    def receive(self, datasets, *, caller="SCANNER", released=True):
        """One association; with `released` None, the node is killed before its end."""
        for dataset in datasets:
            self.intake.accept(dataset, file_bytes(dataset), caller=caller)
        if released is not None:
            self.intake.end_transfer({d.SeriesInstanceUID for d in datasets}, released=released)

    def wait(self, seconds=21):
        """Let time pass, work on all that is due, and return the jobs' states, oldest first."""
        self.clock[0] += seconds
        while self.worker.work_next():
            pass
        return [job.state for job in self.jobs]

    @property
    def jobs(self):
        return find_jobs(self.store)[::-1]

    def files(self, job, content="sct"):
        folder = self.store.result_folder(job) / content
        return [pydicom.dcmread(path) for path in sorted(folder.glob("*"))]

    def outgoing(self):
        """What may be sent now, as (job, content)."""
        return [(d.job, d.content) for job in self.jobs for d in job.undelivered if d.due]


@pytest.fixture
def desk(tmp_path, copier, monkeypatch):
    """Call it with changes to the configuration; call it again for a restart."""
    clock, real_time = [0.0], time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + clock[0])
    with contextlib.ExitStack() as stores:

        def start(destination_port=1, **changes):
            values = config_values(destination_port, folder=tmp_path / "node", **changes)
            made = Desk(NodeSettings.model_validate(values), copier, clock)
            stores.callback(made.store.close)
            made.intake.resume()
            return made

        yield start
