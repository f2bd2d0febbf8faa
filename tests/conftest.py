import json
import os
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from synthct.cli.app import run

pytest_plugins = ["support.tiny_models"]

IN_CI = bool(os.environ.get("CI"))
SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not (IN_CI or item.config.getoption("--slow")):
        pytest.skip("slow: pass --slow")


def unavailable(reason):
    (pytest.fail if IN_CI else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of public reference files beside the checkout."""
    if not SHARED.is_dir():
        unavailable("needs the public reference files in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def public_data(shared, tmp_path_factory):
    """Unpack an archive once: `public_data("mr-oblique")`, `public_data("ibsi-sts/STS_002")`."""
    root = tmp_path_factory.mktemp("public")

    def unpack(name):
        folder = root / name
        if not folder.exists():
            with tarfile.open(shared / "data" / f"{name}.tar.xz") as archive:
                archive.extractall(folder.parent, filter="data")
        return folder

    return unpack


@pytest.fixture(scope="session")
def program():
    """Find an independent program: `program("dciodvfy", package="dicom3tools")`."""

    def find(name, *, package=None):
        return shutil.which(name) or unavailable(f"needs {name} (Debian: {package or name})")

    return find


@pytest.fixture
def cli(capsys):
    """Run the command in this process; the result has status, out, err and, with --json, json."""

    def call(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        parsed = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=status, out=out, err=err, json=parsed)

    return call
