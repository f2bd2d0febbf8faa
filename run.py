"""Set synthct up in `.venv` with the tested versions, then run a command.

python run.py test [PYTEST OPTIONS]
python run.py demo                     (or any other synthct command)
"""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extras):
    """Install, unless that was done since the requirements last changed."""
    stamp = ENVIRONMENT / f"installed{extras}"
    requirements = [ROOT / "pyproject.toml", ROOT / "constraints.txt"]
    if stamp.exists() and stamp.stat().st_mtime > max(f.stat().st_mtime for f in requirements):
        return
    print("Installing synthct into .venv; this takes a few minutes.", file=sys.stderr)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    try:
        # Windows cannot replace the Python of an environment that is in use.
        if not shutil.which("pip", path=PYTHON.parent):
            subprocess.check_call([sys.executable, "-m", "venv", ENVIRONMENT])
        subprocess.check_call([*pip, "-c", "constraints.txt", "-e", f".{extras}"], cwd=ROOT)
    except subprocess.CalledProcessError:
        sys.exit("The install failed; the cause is above. Put it right, and run this again.")
    stamp.touch()


def run_module(*arguments, cwd=None):
    # Python 3.11 on Windows misreads an editable install's path unless that is ASCII.
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "src")}
    process = subprocess.Popen([PYTHON, "-m", *arguments], cwd=cwd, env=environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches it too; let it finish tidily.
    return process.wait()


def main(arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"synthct needs Python 3.11 or later, but this is {sys.version.split()[0]}.")
    if arguments[:1] == ["test"]:
        install("[dev]")
        return run_module("pytest", *arguments[1:], cwd=ROOT)
    install("")
    return run_module("synthct", *arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
