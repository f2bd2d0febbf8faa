"""Run a measurement apart from the others, and print its result."""

import contextlib
import multiprocessing
import tempfile
from pathlib import Path

from common import WORK


def succeeds(work, *arguments):
    """Call `work` in a new process, so that neither its failure nor its memory affects the rest."""
    process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
    process.start()
    process.join()
    return process.exitcode == 0


@contextlib.contextmanager
def scratch_folder():
    """A temporary folder on a disk: the system's own may be held in memory."""
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        yield Path(folder)


def print_header(*names):
    print()
    print_row(*names)
    print("|---" * len(names) + "|", flush=True)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def figure(value):
    """Two significant digits, but all of a whole number's."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def race(our_seconds, their_seconds):
    """The cells for our time, the peer's and their ratio."""
    ratio = their_seconds / our_seconds
    return f"{figure(our_seconds)} s", f"{figure(their_seconds)} s", figure(ratio)
