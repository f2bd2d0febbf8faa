"""Send 50 series from 4 senders to a node that is killed 10 times; count the sCTs in Orthanc.

Needs Debian's orthanc and dcmtk, and the `dev` extra. It exits with 1 unless every series ends as
exactly one whole sCT.
"""

import shutil
import sys
from collections import Counter

from common import ROOT, WORK, machine, timed

import synthct
from synthct.workflows.demo.phantom_cases import write_phantom_cases

sys.path.append(str(ROOT / "tests"))
from support.node_stress import stress
from support.tiny_models import TINY_CHANGES, tiny_phantom

SERIES, SENDERS, KILLS = 50, 4, 10


def main():
    folder = WORK / "node_kills"
    shutil.rmtree(folder, ignore_errors=True)
    write_phantom_cases(folder / "cases", map(tiny_phantom, range(5)))
    changes = {**TINY_CHANGES, "preparation.registration": "rigid"}
    synthct.train(folder / "cases", folder / "model", steps=250, changes=changes)
    result, seconds = timed(
        lambda: stress(folder, folder / "model", series=SERIES, senders=SENDERS, kills=KILLS)
    )
    print(f"{machine()}; {seconds:.0f} s")
    print(f"Series with exactly one whole sCT: {result.whole} of {SERIES}")
    print(f"Summaries: {result.summaries}; jobs: {dict(Counter(result.states))}")
    made, memory_mb = zip(*result.memory_mb.items(), strict=True)
    print(f"Memory of the last process, from sCT {made[0]} to {made[-1]}, in MB:", *memory_mb)
    return result.whole != SERIES


if __name__ == "__main__":
    sys.exit(main())
