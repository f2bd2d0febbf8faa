"""The node, between dcmtk's storescu and Orthanc. Needs Debian's dcmtk and orthanc."""

import contextlib
from functools import partial

import pydicom
from common import peak_memory_gb, public_data, timed
from support.dicom_maker import new_uid, save
from support.node_rig import NodeProcess, Orthanc, storescu, until

from timing.inputs import thigh, write_series
from timing.running import figure, print_header, print_row, race, scratch_folder

QUIET_SECONDS = 0.5
RULE = {"name": "mr", "modality": "MR", "model": "t1-limbs", "send_review": True}


def main():
    ct, mr = public_data("pelvic-ref-002") / "CT", public_data("mr-oblique") / "MR"
    print_header("Job", "The node", "Orthanc", "Times as fast")
    with running_node() as (node, orthanc, folder):
        for state in ("first after a start", "warm"):
            seconds = round_trip_seconds(node, orthanc, [as_new_series(mr, folder)])
            print_row(f"A 40 x 512 x 512 MR to its sCT, {state}", f"{figure(seconds)} s", "", "")
        fastest = (
            min(reception_seconds(as_new_series(ct, folder), port) for _ in range(3))
            for port in (node.port, orthanc.port)
        )
        print_row("Receiving a CT of 163 slices", *race(*fastest))


def queue_figures(counts):
    """Yield, for each number of series, a warm node's seconds and its peak GB so far."""
    mr = thigh()
    with running_node() as (node, orthanc, folder):

        def seconds(count):
            series = [write_series(mr, folder / new_uid(), "MR") for _ in range(count)]
            return round_trip_seconds(node, orthanc, series)

        seconds(1)
        for count in counts:
            yield seconds(count), peak_memory_gb(node.running.pid)


@contextlib.contextmanager
def running_node():
    with (
        scratch_folder() as folder,
        Orthanc(folder / "orthanc") as orthanc,
        NodeProcess(folder, orthanc.port, rules=[RULE], quiet_seconds=QUIET_SECONDS) as node,
    ):
        orthanc.start()
        node.start()
        yield node, orthanc, folder


def as_new_series(source, folder):
    datasets, series_uid = [*map(pydicom.dcmread, source.iterdir())], new_uid()
    for dataset in datasets:
        dataset.SeriesInstanceUID, dataset.SOPInstanceUID = series_uid, new_uid()
    return save(datasets, folder / series_uid)


def round_trip_seconds(node, orthanc, series):
    """From the first slice sent until each sCT and its summary are in Orthanc, less the quiet."""
    wanted = len(orthanc.series("OT")) + len(series)

    def round_trip():
        assert all(storescu(folder, node.port) for folder in series)
        until(lambda: len(orthanc.series("OT")) == wanted, seconds=300, pause=0.1)

    seconds = timed(round_trip)[1]
    assert len(orthanc.series("CT")) == wanted, "an sCT failed its checks"
    return seconds - QUIET_SECONDS


def reception_seconds(series, port):
    stored, seconds = timed(partial(storescu, series, port, caller="SYNTHCT"))
    assert stored
    return seconds
