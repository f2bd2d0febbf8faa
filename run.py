"""Set synthct up in `.venv` with the tested versions, then run a command.

python run.py test [PYTEST OPTIONS]
python run.py demo                     (or any other synthct command)
"""

import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts" if sys.platform == "win32" else "bin") / "python"


def install(extras):
    """Install, unless that was done since the requirements last changed."""
    stamp = ENVIRONMENT / f"installed{extras}"
    requirements = [ROOT / "pyproject.toml", ROOT / "constraints.txt"]
    if stamp.exists() and stamp.stat().st_mtime > max(f.stat().st_mtime for f in requirements):
        return
    print("Installing synthct into .venv; this takes a few minutes.", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "-c", "constraints.txt", "-e", f".{extras}"], cwd=ROOT, check=True)
    stamp.touch()


def main(arguments):
    if arguments[:1] == ["test"]:
        install("[dev]")
        return subprocess.call([PYTHON, "-m", "pytest", *arguments[1:]], cwd=ROOT)
    install("")
    return subprocess.call([PYTHON, "-m", "synthct", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
