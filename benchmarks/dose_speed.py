"""Time `dose check` of the VMAT pelvis beside an earlier commit, which is the one argument."""

import os
import subprocess
from unittest import mock

import cyclopts
from common import ROOT
from timing.commands import dose_check
from timing.running import scratch_folder


def main(commit: str):
    """Print the time and the noise of both, each after its kernels are compiled."""
    with scratch_folder() as earlier:
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=earlier, check=True)
        for name, tree in ((commit, earlier), ("This tree", ROOT)):
            with (
                scratch_folder() as folder,
                mock.patch.dict(os.environ, PYTHONPATH=str(tree / "src")),
            ):
                _, (seconds, _), noise = dose_check(folder)
            print(f"{name}: {seconds:.1f} s. {noise}")


if __name__ == "__main__":
    cyclopts.run(main)
