"""Print the tables of docs/benchmarks.md, with the peers timed in the same run. Needs Linux."""

import compileall
import importlib
import sys
from pathlib import Path
from typing import Annotated, Literal, get_args

import cyclopts
from common import machine, timed
from timing.running import succeeds

import synthct

Part = Literal[
    "prediction", "preparation", "commands", "dose", "evaluation", "files", "node", "growth"
]


def main(
    *,
    only: Annotated[
        tuple[Part | Literal["recipes"], ...],
        cyclopts.Parameter(consume_multiple=True, negative=()),
    ] = get_args(Part),
):
    """Print every speed figure as Markdown. A part that fails does not stop the others.

    Args:
        only: The parts to run. `recipes` is meant for a GPU, and runs only if named.
    """
    # As pip does on installing; a checkout may otherwise be compiled anew by every command.
    compileall.compile_dir(Path(synthct.__file__).parent, quiet=1)
    succeeds(print_hardware)
    failed = []
    for part in only:
        print(f"\n## {part.capitalize()}", flush=True)
        done, seconds = timed(lambda part=part: succeeds(run, part))
        print(f"\n({part}: {'done' if done else 'FAILED'} after {seconds:.0f} s)", file=sys.stderr)
        failed += [] if done else [part]
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}")


def print_hardware():
    from synthct.learning.hardware import Hardware

    print(f"Machine: {machine()}. Networks: {Hardware.pick()}.")


def run(part):
    importlib.import_module(f"timing.{part}").main()


if __name__ == "__main__":
    cyclopts.run(main)
