"""What the benchmarks share: the public data, a work folder and a stopwatch."""

import platform
import re
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from synthct.core.parallel import thread_count

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
WORK = ROOT / "benchmarks" / "work"

# A process inherits its parent's peak memory, so a small one stands in between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def public_data(name):
    """Unpack an archive, such as `sts-validation`, or a folder of them, once; return its folder."""
    folder = WORK / "data" / name
    if not folder.exists():
        source = SHARED / "data" / name
        archives = sorted(source.glob("*.tar.xz")) if source.is_dir() else [f"{source}.tar.xz"]
        for path in archives:
            with tarfile.open(path) as archive:
                archive.extractall(folder if source.is_dir() else folder.parent, filter="data")
    return folder


def machine():
    """Name the processor and the number of threads."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()}, {thread_count()} threads"


def timed(work, *, repeats=1):
    """Return the result of `work()` and the seconds that its fastest run took."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def timed_command(*arguments, statuses=(0,)):
    """Run `synthct` in a new process; return its seconds and its peak memory in GB (Linux)."""
    command = [sys.executable, "-m", "synthct", *map(str, arguments)]
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, *command])
    status, seconds, kibibytes = map(float, printed.split())
    if status not in statuses:
        raise subprocess.CalledProcessError(int(status), command)
    return seconds, kibibytes * 1024 / 1e9


def peak_memory_gb(pid="self"):
    """Return the most memory that a running process has held (Linux)."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e9
