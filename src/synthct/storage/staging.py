"""The hidden folder in which an output is made, and the renames that put outputs in place."""

from __future__ import annotations

import contextlib
import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from synthct.core.errors import InputError, OutputError, SynthctError
from synthct.storage.paths import PARTIAL_PREFIX


@dataclass(frozen=True)
class Stage:
    """The staging folder of the output `path`. Every run uses the same one, to find leftovers."""

    path: Path

    @property
    def folder(self) -> Path:
        return self.path.parent / f"{PARTIAL_PREFIX}{zlib.crc32(os.fsencode(self.path.name)):08x}"

    @property
    def new(self) -> Path:
        """The path of the new output. It keeps the suffixes, by which writers choose a format."""
        return self.folder / f"new{''.join(self.path.suffixes[-2:])}"

    @property
    def replaced(self) -> Path:
        """The path to which the earlier result is moved until the run has succeeded."""
        return self.folder / "replaced"

    @contextlib.contextmanager
    def claimed(self) -> Iterator[Stage]:
        """Lock out other runs, and delete what a killed or failed run has left."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.folder / "lock")
        with writing(self.path):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except Timeout as error:
                raise InputError(
                    f"Another run is writing {self.path}. Wait for it, or choose another name."
                ) from error
        try:
            self._clear()
            yield self
        finally:
            self._clear()
            delete(Path(lock.lock_file))  # Windows refuses this, but deletes it on release.
            lock.release()
            with contextlib.suppress(OSError):
                self.folder.rmdir()

    def _clear(self) -> None:
        for path in self.folder.glob("new*"):
            delete(path)


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden path for a file or folder, which then replaces `path` whole or not at all.

    Use it for synthct's own working files. With `durable`, a file is synced before the rename.
    """
    with Stage(path.absolute()).claimed() as stage, writing(stage.path):
        yield stage.new
        if durable:
            with stage.new.open("rb+") as written:
                os.fsync(written.fileno())
        put_in_place([stage])


def put_in_place(stages: Sequence[Stage]) -> None:
    """Replace each path by its new output, or remove it if it has none.

    All old outputs are moved aside before any new one is moved in, so even a killed process cannot
    mix two runs. If the first output is a file, it is replaced atomically and is never missing.
    """
    made = [stage for stage in stages if stage.new.exists()]
    in_one_step = [stage for stage in made[:1] if stage.new.is_file()]
    with contextlib.ExitStack() as undo:
        for stage in reversed(stages):
            if stage.path.exists() and stage not in in_one_step:
                delete(stage.replaced)
                with writing(stage.path):
                    stage.path.replace(stage.replaced)
                undo.callback(stage.replaced.rename, stage.path)
        for stage in made:
            with writing(stage.path):
                stage.new.replace(stage.path)
            undo.pop_all()
        undo.pop_all()
    for stage in stages:
        delete(stage.replaced)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError into an OutputError that names `path`."""
    try:
        yield
    except SynthctError:
        raise
    except Exception as error:
        refusal = _system_error(error)
        if refusal is None:
            raise
        raise OutputError(path, refusal.strerror or str(refusal)) from error


def _system_error(error: BaseException | None) -> OSError | None:
    """Find the first OSError in an exception chain. torch and pydicom wrap it in their own."""
    if error is None:
        return None
    return _system_error(error.__context__) or (error if isinstance(error, OSError) else None)


def delete(path: Path) -> None:
    """Delete as much as can be of a file or folder that is no longer needed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()
