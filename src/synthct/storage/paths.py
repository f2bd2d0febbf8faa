"""Checks on a path, before anything is written there."""

import fnmatch
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from synthct.core.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

PARTIAL_PREFIX = ".partial-"
RECORDS_FOLDER = ".synthct"
SUPERSEDED_SUFFIX = ".superseded"
_DISPOSABLE = re.compile(
    rf"__MACOSX|\.DS_Store|Thumbs\.db|desktop\.ini|\._.*|\{RECORDS_FOLDER}|\{PARTIAL_PREFIX}.*"
)


def is_disposable(name: str) -> bool:
    """Say whether this is the name of a file manager's file or of synthct's hidden bookkeeping."""
    return bool(_DISPOSABLE.fullmatch(name))


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Say whether a name matches one of the glob patterns, in which `*` also matches `/`."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def unused_path(folder: Path, name: str, suffix: str = "") -> Path:
    """Return `NAME` with the suffix, or if that exists, `NAME-2`, `NAME-3` and so on."""
    names = (f"{name}-{number}" if number > 1 else name for number in itertools.count(1))
    return next(path for own in names if not (path := folder / (own + suffix)).exists())


def require_writable(path: Path, *, is_folder: bool) -> None:
    """Refuse a write-protected path, or a file where a folder is needed, or the reverse."""
    parent = next((up for up in path.absolute().parents if os.access(up, os.F_OK)), path)
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise InputError(
            f"{path} cannot be written, as {parent} is not a folder that you may write to. "
            "Choose another place."
        )
    require_unprotected(path)
    if path.exists() and path.is_dir() != is_folder:
        found, written = ("file", "folder") if is_folder else ("folder", "file")
        raise InputError(
            f"{path} is a {found}, but a {written} is written here. Choose another name."
        )


def require_unprotected(path: Path) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path} is write-protected. Choose another name, or change its rights.")


def require_work_folder(folder: Path, *, names: Sequence[str]) -> None:
    """Refuse a working folder that holds entries other than `names`."""
    require_writable(folder, is_folder=True)
    for entry in folder.glob("*"):
        if not (matches(entry.name, names) or is_disposable(entry.name)):
            raise foreign_file_error(folder, entry.name)


def foreign_file_error(folder: Path, name: str) -> InputError:
    return InputError(
        f"{folder} holds files that are not part of such a result, such as {name}. "
        "Move them, or choose a new or empty folder."
    )


def require_outside_cohort(output: Path, cohort: Path) -> None:
    """Refuse an output path that would later be read as one of a cohort's cases."""
    if output.resolve().is_relative_to(cohort.resolve()):
        raise InputError(
            f"{output} lies among the cases in {cohort}, and would be read as one of them. "
            "Choose a place outside that folder."
        )
