"""A list of files that stands for a folder, for a series that has no folder to itself."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from synthct.core.errors import InputError
from synthct.io.folders import files_under

LIST_SUFFIX = ".files.json"
_FORMAT = 1


def relative_text(path: Path, start: Path) -> str:
    """Return `path` relative to the folder `start`, with forward slashes."""
    path, start = path.parent.resolve() / path.name, start.resolve()
    return (Path(os.path.relpath(path, start)) if path.drive == start.drive else path).as_posix()


def file_list_text(paths: Iterable[Path], *, folder: Path) -> str:
    """Return the content of a list that will be kept in `folder`."""
    files = [relative_text(path, folder) for path in paths]
    return json.dumps({"format": _FORMAT, "files": files}, indent=0)


def input_files(path: Path) -> list[Path]:
    """Return the files that a path stands for: a folder's, a DICOMDIR's, a list's, or itself."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        return files_under(path if path.is_dir() else path.parent)
    if not path.name.endswith(LIST_SUFFIX):
        return [path]
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        if content["format"] <= _FORMAT:
            return [path.parent / name for name in content["files"]]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Make it again with `synthct inspect`.") from error
    raise InputError(f"{path} was written by a newer synthct. Update synthct.")
