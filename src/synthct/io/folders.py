"""List the files under a folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from synthct.core.errors import InputError
from synthct.core.limits import MAX_FILES
from synthct.storage.paths import SUPERSEDED_SUFFIX, is_disposable


def some_names(paths: Sequence[Path], most: int = 3) -> str:
    """Name the first few files, for a message."""
    more = f" and {len(paths) - most} more" if len(paths) > most else ""
    return ", ".join(path.name for path in paths[:most]) + more


def list_folder(folder: Path) -> list[os.DirEntry[str]]:
    """Return a folder's entries by name, without hidden bookkeeping and superseded results."""
    try:
        with os.scandir(folder) as entries:
            kept = (e for e in entries if not is_disposable(e.name))
            kept = (e for e in kept if not e.name.endswith(SUPERSEDED_SUFFIX))
            return sorted(kept, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}. Check it.") from error


def files_under(root: Path) -> list[Path]:
    """Return every file under a folder. Linked folders are followed, once each."""
    files: list[str] = []
    pending, seen = [root], set()
    while pending:
        folder = pending.pop()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        entries = list_folder(folder)
        files += [entry.path for entry in entries if entry.is_file()]
        pending += [Path(entry) for entry in reversed(entries) if entry.is_dir()]
        if len(files) > MAX_FILES:
            raise InputError(f"{root} holds over {MAX_FILES:,} files. Pass a folder within it.")
    return list(map(Path, files))
