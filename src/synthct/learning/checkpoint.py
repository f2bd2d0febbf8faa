"""The state of a training run on disk. It holds tensors and plain values, and runs no code."""

import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from synthct.core.errors import InputError
from synthct.storage.staging import replacing
from synthct.storage.versions import require_known_format

CHECKPOINT_NAME = "checkpoint.pt"
_FORMAT = 1
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    pickle.UnpicklingError,
    RuntimeError,
    ValueError,
    EOFError,
    OSError,
)


def save_checkpoint(folder: Path, state: dict[str, Any], *, signature: str) -> None:
    """Replace the checkpoint atomically. `signature` is a checksum of the recipe and the data."""
    with replacing(folder / CHECKPOINT_NAME, durable=True) as partial, partial.open("wb") as file:
        torch.save({"format_version": _FORMAT, "signature": signature, **state}, file)


def load_checkpoint(folder: Path, *, signature: str | None = None) -> dict[str, Any] | None:
    """Return the saved state, if there is one, provided that it has this signature."""
    path = folder / CHECKPOINT_NAME
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            # torch does not check the archive's checksums.
            if archive.testzip():
                raise zipfile.BadZipFile
        state = dict(torch.load(path, map_location="cpu", weights_only=True))
    except _DAMAGE as error:
        raise InputError(
            f"The checkpoint {path} is damaged. Restore it from a copy, or start afresh with "
            "--overwrite in place of --resume."
        ) from error
    require_known_format(state.get("format_version"), newest=_FORMAT, name=path)
    if signature not in (None, state["signature"]):
        raise InputError(
            f"The checkpoint {path} is of another recipe or of other cases; only the minutes and "
            "steps may change on --resume. Repeat the first command, or start afresh with "
            "--overwrite."
        )
    return state
