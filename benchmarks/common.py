"""What the benchmarks share: the public data, a work folder and a stopwatch."""

import os
import platform
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from synthct.core.parallel import thread_count

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
WORK = ROOT / "benchmarks" / "work"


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
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in statuses:
        raise subprocess.CalledProcessError(process.returncode, command)
    return seconds, usage.ru_maxrss * 1024 / 1e9
