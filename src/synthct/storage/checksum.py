"""SHA-256 checksums, as hexadecimal text."""

import hashlib
from pathlib import Path

from synthct.core.results import to_json


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum_of(*values: object) -> str:
    """Return the checksum of settings, numbers, text and collections of them."""
    return hashlib.sha256(to_json(values).encode()).hexdigest()
