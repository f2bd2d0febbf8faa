"""Write under a temporary name, then rename, so that no partial output looks finished."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from synthct.core.errors import InputError, SynthctError

PARTIAL_PREFIX = ".partial-"
_DESKTOP_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")


def require_free_file(path: Path, *, overwrite: bool) -> None:
    """Refuse a file name that cannot be written. Call it before long work."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, but a file is written here. Choose another name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass --overwrite.")
    _require_writable_parent(path)


def require_free_folder(path: Path, *, overwrite: bool, ours: Sequence[str]) -> None:
    """Refuse a folder that cannot be written whole. Call it before long work.

    Args:
        path: The folder.
        overwrite: Whether an earlier result may be replaced.
        ours: Glob patterns for the names in such a result. A folder that holds anything else is
            never replaced, so that a slip in `-o` cannot delete other files.
    """
    if path.is_file():
        raise InputError(f"{path} is a file, but a folder is written here. Choose another name.")
    if path.is_dir():
        entries = [entry for entry in path.iterdir() if entry.name not in _DESKTOP_LITTER]
        if foreign := [e.name for e in entries if not any(map(e.match, ours))]:
            raise InputError(
                f"{path} holds files that are not part of such a result, such as "
                f"{min(foreign)}. Choose a new or empty folder."
            )
        if entries and not overwrite:
            raise InputError(f"{path} holds a result. Choose another folder, or pass --overwrite.")
        if path.samefile(Path.cwd()) or os.path.ismount(path):
            raise InputError(
                f"{path} is the current folder or a drive, and cannot be replaced in one step. "
                f"Name a new folder in it, such as {path / 'result'}."
            )
    _require_writable_parent(path)


@contextlib.contextmanager
def output_file(path: Path, *, overwrite: bool, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same suffixes, and rename it to `path` on success.

    With `durable`, the bytes are on the disk before the rename.
    """
    require_free_file(path, overwrite=overwrite)
    with _scratch_beside(path) as scratch:
        partial = scratch / path.name
        yield partial
        if durable:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
        require_free_file(path, overwrite=overwrite)
        partial.replace(path)


@contextlib.contextmanager
def output_folder(path: Path, *, overwrite: bool, ours: Sequence[str]) -> Iterator[Path]:
    """Yield a temporary folder, and rename it to `path` on success. See `require_free_folder`."""
    require_free_folder(path, overwrite=overwrite, ours=ours)
    path = path.resolve()
    with _scratch_beside(path) as scratch:
        partial, replaced = scratch / "new", scratch / "replaced"
        partial.mkdir()
        yield partial
        require_free_folder(path, overwrite=overwrite, ours=ours)
        try:
            if path.exists():
                path.rename(replaced)
            partial.rename(path)
        finally:
            if replaced.exists() and not path.exists():
                replaced.rename(path)


def write_text(path: Path, text: str, *, overwrite: bool) -> None:
    """Write a UTF-8 text file whole or not at all."""
    with output_file(path, overwrite=overwrite) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


@contextlib.contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    scratch = path.parent / f"{PARTIAL_PREFIX}{secrets.token_hex(4)}"
    try:
        scratch.mkdir(parents=True)
        yield scratch
    except OSError as error:
        raise SynthctError(
            f"{path} could not be written: {error.strerror or error}. "
            "Check the free space and your rights there."
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _require_writable_parent(path: Path) -> None:
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(
            f"{path} cannot be written, as {parent} is not a folder that you may write to. "
            "Choose another place."
        )
