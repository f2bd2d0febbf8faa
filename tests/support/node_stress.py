"""Many series at once, while the node is killed again and again and its destination is down."""

import random
import re
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from support.dicom_maker import save
from support.node_rig import NodeProcess, Orthanc, series_of, storescu, until
from support.tiny_models import tiny_phantom

import synthct

_BUSY = {"queued", "working", "sending"}


def stress(folder, model, *, series, senders, kills):
    """Return the lengths of the sCTs that Orthanc has for each series, and the node's memory.

    A sender repeats a series until it is acknowledged, as a scanner's queue does. The kills hit
    reception, prediction and delivery in turn. Orthanc is down until the third, and from the sixth
    to the ninth. Most sCTs are made after the last, to show one process's memory.
    """
    mr = tiny_phantom().t1
    sources = [
        save(series_of(mr, modality="MR", PatientID=f"P{k}"), folder / "sources" / str(k))
        for k in range(series)
    ]
    rule = {"name": "mr", "modality": "MR", "model": str(model), "send_review": True}
    orthanc = Orthanc(folder / "orthanc")
    node = NodeProcess(folder, orthanc.port, rules=[rule], quiet_seconds=0.5, retry_seconds=0.25)
    allowed, ending, chance = threading.Semaphore(0), threading.Event(), random.Random(0)
    memory_mb = {}

    def send(source):
        until(lambda: ending.is_set() or allowed.acquire(timeout=0.1), seconds=3600)
        until(lambda: ending.is_set() or storescu(source, node.port), seconds=3600, pause=0.5)

    def jobs():
        return synthct.node.list_jobs(node.config)

    def meet_reception():
        _after(lambda: allowed.release(senders), grows=lambda: sum(job.images for job in jobs()))

    def made():
        return sum(bool(job.verdict) for job in jobs())

    def meet_prediction():
        _after(allowed.release, grows=made)
        allowed.release()
        until(lambda: any(job.state == "working" for job in jobs()), seconds=300)

    def meet_delivery():
        orthanc.start()
        _after(allowed.release, grows=orthanc.image_count)

    def is_done():
        now = jobs()
        memory_mb[made()] = _memory_mb(node)
        return len(now) >= series and not any(job.state in _BUSY for job in now)

    with orthanc, node, ThreadPoolExecutor(senders) as pool:
        try:
            node.start()
            sent = [pool.submit(send, source) for source in sources]
            for kill in range(kills):
                (meet_reception, meet_prediction, meet_delivery)[kill % 3]()
                time.sleep(chance.uniform(0, 0.1))
                node.kill()
                if kill == 5:
                    orthanc.kill()
                node.start()
            orthanc.start()
            allowed.release(series)
            until(is_done, seconds=1200, pause=0.5)
            for future in sent:
                future.result()
        finally:
            ending.set()
        lengths = defaultdict(list)
        for images in orthanc.series("CT"):
            lengths[orthanc.image(images[0]).PatientID].append(len(images))
        return SimpleNamespace(
            whole=sum(lengths[f"P{k}"] == [mr.grid.shape[0]] for k in range(series)),
            lengths=dict(lengths),
            summaries=len(orthanc.series("OT")),
            states=[job.state for job in jobs()],
            memory_mb=memory_mb,
        )


def _after(action, *, grows):
    """Act, and return as soon as a count grows."""
    before = grows()
    action()
    until(lambda: grows() > before, seconds=300)


def _memory_mb(node):
    """The resident memory, on Linux."""
    status = Path(f"/proc/{node.running.pid}/status")
    return status.exists() and int(re.search(r"VmRSS:\s*(\d+)", status.read_text())[1]) // 1000
