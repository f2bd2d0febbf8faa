"""What the package says of itself is true, and it runs from a place that it cannot write to."""

import ast
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import synthct

ROOT = Path(__file__).parents[1]
MODULES = sorted((ROOT / "src").rglob("*.py"))


def name_of(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def imported_by(module):
    for node in ast.walk(ast.parse(module.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.slow
def test_the_dependencies_are_what_the_source_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    imported = {name for module in MODULES for name in imported_by(module)}
    foreign = imported - {*sys.stdlib_module_names, "synthct"}
    providers = packages_distributions()
    used = {name_of(providers.get(name, [name])[0]) for name in foreign}
    declared = [*project["dependencies"], *project["optional-dependencies"]["segment"]]
    assert used | {"python-gdcm"} == set(map(name_of, declared))  # pydicom imports that one.


def test_the_citation_and_the_changelog_name_this_version():
    assert f"\nversion: {synthct.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"\n## {synthct.__version__}" in (ROOT / "CHANGELOG.md").read_text("utf-8")


@pytest.mark.slow
def test_kernels_load_and_run_where_no_cache_can_be_written():
    names = [
        ".".join(module.relative_to(ROOT / "src").with_suffix("").parts)
        for module in MODULES
        if re.search(b"numba|compiled", module.read_bytes())
    ]
    script = f"""
import numba, pytest, {", ".join(names)}
from synthct.core.compiled import compiled
from synthct.core.hounsfield import __file__ as some_file

exec(compile("def twice(x): return 2 * x", some_file, "exec"))
pytest.raises(RuntimeError, numba.njit(cache=True), twice)
assert compiled()(twice)(21) == 42
"""
    # numba may use only the folder in NUMBA_CACHE_DIR, and that names none.
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    subprocess.run([sys.executable, "-c", script], env=os.environ | nowhere, check=True)
