"""Write under a temporary name, then rename, so that no partial output looks finished."""

import contextlib
import fnmatch
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from synthct.core.errors import InputError, OutputError
from synthct.storage.staging import PARTIAL_PREFIX, Stage, put_in_place, writing

__all__ = [
    "PARTIAL_PREFIX",
    "output_file",
    "output_folder",
    "remove",
    "require_free_file",
    "require_free_folder",
    "scratch_folder",
    "together",
    "write_text",
    "writing",
]

_LITTER = (".DS_Store", "._*", "Thumbs.db", "desktop.ini", f"{PARTIAL_PREFIX}*")


def require_free_file(path: Path, *, overwrite: bool) -> None:
    """Refuse a file name that cannot be written. Call it before long work."""
    _require_writable(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder, but a file is written here. Choose another name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass --overwrite.")


def require_free_folder(
    path: Path, *, overwrite: bool, ours: Sequence[str], nested: Sequence[str] = ()
) -> None:
    """Refuse a folder that cannot be written whole. Call it before long work.

    Args:
        path: The folder.
        overwrite: Whether an earlier result may be replaced.
        ours: Glob patterns for the names in such a result. A folder that holds anything else is
            never replaced, so that a slip in `-o` cannot delete other files.
        nested: If the result has subfolders: patterns that every file must match, at any depth.
    """
    _require_writable(path)
    if path.is_file():
        raise InputError(f"{path} is a file, but a folder is written here. Choose another name.")
    if not path.is_dir():
        return
    names = _unmatched([entry.name for entry in path.iterdir()], _LITTER)
    files = _file_names(path) if nested else []
    if foreign := _unmatched(names, ours) or _unmatched(files, (*nested, *_LITTER)):
        raise InputError(
            f"{path} holds files that are not part of such a result, such as {min(foreign)}. "
            "Move them, or choose a new or empty folder."
        )
    if names and not overwrite:
        raise InputError(f"{path} holds a result. Choose another folder, or pass --overwrite.")
    for name in names:  # Windows marks a folder as read-only on its files alone.
        _require_unprotected(path / name)
    if path.samefile(Path.cwd()) or os.path.ismount(path):
        raise InputError(
            f"{path} is the current folder or a drive, and cannot be replaced in one step. "
            f"Name a new folder in it, such as {path / 'result'}."
        )


@dataclass
class _Group:
    """Outputs that wait for one another, each with the check that its place is still free."""

    claims: contextlib.ExitStack
    written: dict[Stage, Callable[[], None]] = field(default_factory=dict)
    removed: list[Path] = field(default_factory=list)

    def new_place_of(self, path: Path) -> Path | None:
        """Return where `path` is for now, if it is, or lies in, an output that waits."""
        for stage in self.written:
            if path.is_relative_to(stage.path):
                return stage.new / path.relative_to(stage.path)
        return None

    def finish(self) -> None:
        gone = {path for path in self.removed if path.exists() and not self.new_place_of(path)}
        removals = [self.claims.enter_context(Stage(path).claimed()) for path in gone]
        for require_free in self.written.values():
            require_free()
        put_in_place([*self.written, *removals])


_open_group: ContextVar[_Group | None] = ContextVar("open_group", default=None)


@contextlib.contextmanager
def together() -> Iterator[_Group]:
    """Hold back all that the block writes or removes until it ends, and drop it if it fails.

    Use it for a result of several files, and write the main one first. The block cannot read
    back what it has written. A file may be written into a folder that the block wrote before it.
    """
    if group := _open_group.get():
        yield group
        return
    with contextlib.ExitStack() as claims:
        group = _Group(claims)
        with _as_open(group):
            yield group
        group.finish()


@contextlib.contextmanager
def output_file(path: Path, *, overwrite: bool, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same suffixes, and rename it to `path` on success.

    With `durable`, the bytes are on the disk before the rename.
    """
    require_free = functools.partial(require_free_file, path, overwrite=overwrite)
    with _output(_located(path), require_free) as partial:
        yield partial
        if durable:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())


@contextlib.contextmanager
def output_folder(
    path: Path, *, overwrite: bool, ours: Sequence[str], nested: Sequence[str] = ()
) -> Iterator[Path]:
    """Yield a temporary folder, and rename it to `path` on success. See `require_free_folder`."""
    require_free = functools.partial(
        require_free_folder, path, overwrite=overwrite, ours=ours, nested=nested
    )
    with _output(path.resolve(), require_free) as partial:
        partial.mkdir()
        yield partial


@contextlib.contextmanager
def scratch_folder(output: Path) -> Iterator[Path]:
    """Yield a hidden folder for work towards `output`. Nothing in it is kept."""
    path = _located(output)
    with Stage(path.with_name(f"{path.name}.scratch")).claimed() as stage:
        try:
            with _as_open(None), writing(path):
                stage.new.mkdir()
                yield stage.new
        except OutputError as error:
            raise OutputError(path, error.cause) from error


def write_text(path: Path, text: str, *, overwrite: bool) -> None:
    """Write a UTF-8 text file whole or not at all."""
    with output_file(path, overwrite=overwrite) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def remove(path: Path) -> None:
    """Remove a file or folder of an earlier result, if it is there, whole or not at all."""
    with together() as group:
        group.removed.append(_located(path))


@contextlib.contextmanager
def _output(path: Path, require_free: Callable[[], None]) -> Iterator[Path]:
    require_free()
    with together() as group:
        inside = group.new_place_of(path)
        if inside and inside.exists():
            raise InputError(f"{path} is named for two outputs. Give each its own name.")
        stage = None if inside else group.claims.enter_context(Stage(path).claimed())
        partial = inside or Stage(path).new
        try:
            # What is written into `partial` is not held back, as nobody else sees it yet.
            with _as_open(None), writing(path):
                yield partial
        except OutputError as error:
            if not error.path.is_relative_to(partial):
                raise
            raise OutputError(path / error.path.relative_to(partial), error.cause) from error
        if stage:
            group.written[stage] = require_free


@contextlib.contextmanager
def _as_open(group: _Group | None) -> Iterator[None]:
    token = _open_group.set(group)
    try:
        yield
    finally:
        _open_group.reset(token)


def _located(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _file_names(folder: Path) -> list[str]:
    names = []
    for _, folders, files in os.walk(folder):
        folders[:] = _unmatched(folders, _LITTER)
        names += files
    return names


def _unmatched(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    any_pattern = re.compile("|".join(map(fnmatch.translate, patterns)))
    return [name for name in names if not any_pattern.fullmatch(name)]


def _require_writable(path: Path) -> None:
    folders = path.absolute().parents
    parent = next((folder for folder in folders if os.access(folder, os.F_OK)), path)
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise InputError(
            f"{path} cannot be written, as {parent} is not a folder that you may write to. "
            "Choose another place."
        )
    _require_unprotected(path)


def _require_unprotected(path: Path) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path} is write-protected. Choose another name, or change its rights.")
