"""Read stored files that have a format version, and may come from another release."""

import json
from pathlib import Path
from typing import Any

from synthct.core.errors import InputError


def require_known_format(version: object, *, newest: int, name: object) -> None:
    """Refuse something that a later release wrote."""
    if not isinstance(version, int):
        raise InputError(f"{name} has no format version, so synthct did not write it.")
    if version > newest:
        raise InputError(
            f"{name} has format version {version}, but this synthct reads up to {newest}. "
            "Upgrade synthct."
        )


def read_versioned_json(path: Path, *, newest: int) -> dict[str, Any]:
    try:
        values = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    require_known_format(values.get("format_version"), newest=newest, name=path)
    return values
