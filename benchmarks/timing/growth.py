"""Each command, its function and the node, on a small input and on one ten times as large."""

import contextlib
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from common import timed, timed_command

import synthct
from timing import inputs, node
from timing.running import figure, print_header, print_row, scratch_folder, succeeds

FACTOR = 10
QUICK_DOSE = synthct.dose.DoseSettings(noise_percent=5)


@dataclass(frozen=True)
class Job:
    """A command on the files that `write(folder, size)` makes, with `small` and ten times that."""

    command: str
    files: str
    options: dict
    write: Callable
    small: int
    unit: str

    def call(self):
        function = attrgetter(self.command.replace(" ", "."))(synthct)
        return function(*self.files.split(), **self.options)

    def words(self):
        options = dict(self.options)
        if settings := options.pop("settings", None):
            options |= settings.model_dump(exclude_defaults=True)
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        return [*self.command.split(), *self.files.split(), *flags]


# fmt: off
JOBS = (
    Job("inspect", "export", {}, inputs.write_files, 500, "DICOM files"),
    Job("convert", "ct", {"output": "ct.nii.gz"}, inputs.write_ct, 160, "CT slices of 512 x 512"),
    Job("prepare", "cases", {"output": "prepared"}, inputs.write_cases, 1, "phantoms"),
    Job("train", "prepared", {"output": "model", "steps": 5}, inputs.write_prepared,
        4, "phantoms, 5 steps"),
    Job("predict", "mr.mha", {"output": "sct.mha", "model": "t1-limbs", "force": True},
        inputs.write_mr, 99, "MR slices of 442 x 465"),
    Job("predict", "cbct.mha", {"output": "sct.mha", "planning_ct": "ct.mha", "force": True},
        inputs.write_cbct_and_ct, 3, "million voxels, CBCT and planning CT each"),
    Job("evaluate", "sct.mha ct.mha", {}, inputs.write_ct_and_sct, 100, "slices of 512 x 512"),
    Job("dose calculate", "ct.mha plan.dcm", {"output": "dose.dcm", "settings": QUICK_DOSE},
        inputs.write_arc, 180, "control points, 5% noise"),
    Job("dose compare", "reference.dcm evaluated.dcm", {"structures": "rs.dcm"},
        inputs.write_doses, 100, "dose planes of 160 x 160, 10 structures"),
    Job("dose check", "ct.mha sct.mha plan.dcm", {"output": "check", "settings": QUICK_DOSE},
        inputs.write_check, 48, "CT slices of 3 mm, 5% noise"),
)
# fmt: on
NODE_SERIES = 2


def main():
    print_header(
        "Command", "Small and large input", "Command (s)", "Function (s)", "Peak (GB)", "Growth"
    )
    done = [succeeds(print_job, job) for job in JOBS]
    sys.exit(not all([*done, succeeds(print_node)]))


def print_job(job):
    sizes = job.small, FACTOR * job.small
    small, large = (measure(job, size, warm_up=size == job.small) for size in sizes)
    print_sizes(job.command, sizes, job.unit, small, large)


def print_node():
    sizes = NODE_SERIES, FACTOR * NODE_SERIES
    small, large = ((seconds, None, gb) for seconds, gb in node.queue_figures(sizes))
    print_sizes("serve", sizes, "thigh MRs, sent at once", small, large)


def print_sizes(command, sizes, unit, small, large):
    """Growth is the largest ratio of the three, so it should not be above `FACTOR`."""
    pairs = list(zip(small, large, strict=True))
    cells = [" → ".join(map(figure, pair)) if all(pair) else "" for pair in pairs]
    growth = max(after / before for before, after in pairs if before)
    print_row(f"`{command}`", f"{sizes[0]:,} → {sizes[1]:,} {unit}", *cells, figure(growth))


def measure(job, size, *, warm_up):
    """Return the seconds of the command and of the function, and the command's peak GB."""
    with scratch_folder() as folder:
        job.write(folder, size)
        if warm_up:
            with inside_copy_of(folder):
                job.call()
        with inside_copy_of(folder):
            function_seconds = timed(job.call)[1]
        with inside_copy_of(folder):
            seconds, gb = timed_command(*job.words(), statuses=(0, 3))
    return seconds, function_seconds, gb


@contextlib.contextmanager
def inside_copy_of(folder):
    """No run finds the output or the caches of the one before."""
    with scratch_folder() as copy, contextlib.chdir(copy):
        shutil.copytree(folder, copy, copy_function=os.link, dirs_exist_ok=True)
        yield
