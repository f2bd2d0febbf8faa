"""Time the reception of a real CT by the node and by Orthanc, and a real MR's way to its sCT.

Needs Debian's orthanc and dcmtk, and the `dev` extra.
"""

import shutil
import sys

import pydicom
from common import ROOT, WORK, machine, public_data, timed

sys.path.append(str(ROOT / "tests"))
from dicom_maker import new_uid, save
from node_rig import NodeProcess, Orthanc, storescu, until

QUIET_SECONDS = 0.5


def as_new_series(source, folder):
    datasets, series_uid = [*map(pydicom.dcmread, source.iterdir())], new_uid()
    for dataset in datasets:
        dataset.SeriesInstanceUID, dataset.SOPInstanceUID = series_uid, new_uid()
    return save(datasets, folder / series_uid)


def main():
    folder = WORK / "node_speed"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    ct, mr = public_data("pelvic-ref-002") / "CT", public_data("mr-oblique") / "MR"
    rule = {"name": "mr", "modality": "MR", "model": "t1-limbs", "send_review": True}
    orthanc = Orthanc(folder / "orthanc")
    node = NodeProcess(folder, orthanc.port, rules=[rule], quiet_seconds=QUIET_SECONDS)

    def round_trip(series):
        before = len(orthanc.series("OT"))
        assert storescu(series, node.port)
        until(lambda: len(orthanc.series("OT")) > before, pause=0.1)
        assert len(orthanc.series("CT")) == before + 1, "the sCT failed its checks"

    with orthanc, node:
        orthanc.start()
        node.start()
        print(machine())
        for name in ("first", "second", "third"):
            series = as_new_series(mr, folder)
            _, seconds = timed(lambda series=series: round_trip(series))
            print(f"MR to sCT in Orthanc, {name}: {seconds - QUIET_SECONDS:.1f} s")
        for name, port in {"synthct": node.port, "Orthanc": orthanc.port}.items():
            runs = []
            for _ in range(3):
                series = as_new_series(ct, folder)
                runs.append(timed(lambda s=series, p=port: storescu(s, p, caller="SYNTHCT")))
            assert all(stored for stored, _ in runs)
            print(f"{name} receives 163 CT slices: {min(seconds for _, seconds in runs):.2f} s")


if __name__ == "__main__":
    main()
