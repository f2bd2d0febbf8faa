"""The node's folder: an SQLite queue, and the files that it lists."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from synthct.core.errors import InputError
from synthct.core.stored import require_known_format

QUEUE_FORMAT = 1
QUEUE_NAME = "queue.sqlite"
LOCK_NAME = "node.lock"
_SCHEMA = Path(__file__).with_name("schema.sql")


class Store:
    """Shared by all threads. Another process may have the same folder open."""

    def __init__(self, folder: Path) -> None:
        require_node_folder(folder)
        self.folder, self.received, self.results = folder, folder / "received", folder / "results"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = threading.RLock()
        path = folder / QUEUE_NAME
        self._database = sqlite3.connect(
            path, timeout=60, isolation_level=None, check_same_thread=False
        )
        self._database.row_factory = sqlite3.Row
        try:
            self._prepare(path)
        except BaseException:
            self.close()
            raise

    def _prepare(self, path: Path) -> None:
        try:
            version = self.sql("PRAGMA user_version")[0][0]
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
        require_known_format(version, newest=QUEUE_FORMAT, name=path)
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
            self.sql(f"PRAGMA {pragma}")
        if not version:
            schema = _SCHEMA.read_text(encoding="utf-8")
            self._database.executescript(
                f"BEGIN; {schema} PRAGMA user_version = {QUEUE_FORMAT}; COMMIT;"
            )
        for folder in (self.received, self.results):
            folder.mkdir(mode=0o700, exist_ok=True)
        flush(self.folder)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def sql(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        """Run one statement, and return its rows."""
        with self._lock:
            return self._database.execute(statement, values).fetchall()

    def insert(self, table: str, **values: Any) -> int:
        """Add a row, and return its id."""
        marks = ", ".join("?" * len(values))
        with self._lock:
            self.sql(
                f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})", *values.values()
            )
            return int(self.sql("SELECT last_insert_rowid()")[0][0])

    def update(self, table: str, row: int, **values: Any) -> None:
        """Change the row that has this id."""
        assignments = ", ".join(f"{column} = ?" for column in values)
        self.sql(f"UPDATE {table} SET {assignments} WHERE id = ?", *values.values(), row)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Shut out other writers. Afterwards all changes are on the disk, or none."""
        with self._lock, self._database:
            self.sql("BEGIN IMMEDIATE")
            yield

    def instance_path(self, series: int, instance: int) -> Path:
        """Only the queue's own numbers name files, never a UID."""
        return self.received / str(series) / f"{instance}.dcm"

    def series_paths(self, series: int) -> list[Path]:
        """Return the acknowledged files of a series, in order of arrival."""
        rows = self.sql("SELECT id FROM instances WHERE series = ? ORDER BY id", series)
        return [self.instance_path(series, row["id"]) for row in rows]

    def result_folder(self, job: int) -> Path:
        return self.results / str(job)


def require_node_folder(folder: Path) -> None:
    """Refuse a folder of other files, since the node deletes from its own."""
    if folder.exists() and not (folder / QUEUE_NAME).is_file():
        ours = (LOCK_NAME, "lost+found")
        if folder.is_file() or any(entry.name not in ours for entry in folder.iterdir()):
            raise InputError(
                f"{folder} is not a node's folder. Set `folder` to a new or empty one."
            )


def flush(*paths: Path) -> None:
    """Put files on the disk, and the names in folders; Windows has no call for the latter."""
    for path in paths:
        if path.is_file() or os.name != "nt":
            descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
