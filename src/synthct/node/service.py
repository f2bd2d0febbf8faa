"""`synthct serve`: run the parts of a node together."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

import filelock

from synthct.core.errors import InputError
from synthct.core.results import NOT_IN_JSON
from synthct.node.config import Config, NodeSettings, node_settings
from synthct.node.intake import Intake
from synthct.node.jobs import log_fault
from synthct.node.models import load_ensembles
from synthct.node.network import detach_library_logs, require_free_ports, tls_context
from synthct.node.receiver import Receiver
from synthct.node.retention import remove_expired
from synthct.node.sender import Sender
from synthct.node.status_page import StatusPage
from synthct.node.store import LOCK_NAME, Store, make_node_folder
from synthct.node.worker import Worker

_POLL_SECONDS = 0.2
_SWEEP_SECONDS = 600.0
_PAUSE_AFTER_FAULT_SECONDS = 5.0


@dataclass(frozen=True)
class Node:
    """A running node. Close it, or use it in a `with` block."""

    ae_title: str
    address: str
    port: int
    status_url: str
    _parts: contextlib.ExitStack = field(repr=False, metadata=NOT_IN_JSON)

    def wait(self) -> None:
        """Sleep until the process is interrupted."""
        while True:
            time.sleep(3600)

    def close(self) -> None:
        """Stop listening, and let the current job and deliveries finish."""
        self._parts.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def serve(config: Config) -> Node:
    """Start a DICOM node in background threads, and return once it listens.

    The node logs to the `synthct.node` logger. The logs of pydicom and pynetdicom, which quote
    headers, no longer reach the root logger. Ending the process at any moment loses nothing.

    Args:
        config: A TOML file like the one that `synthct serve --example` prints, or its settings.

    Example:
        >>> with synthct.serve("node.toml") as node:
        ...     node.status_url.startswith("http://127.0.0.1")
        True
    """
    settings = node_settings(config)
    if settings.tls:
        tls_context(settings.tls, server=False)
    ensembles = load_ensembles(settings)
    detach_library_logs()
    with contextlib.ExitStack() as parts:
        parts.enter_context(_lock_folder(settings))
        require_free_ports(settings)
        store = parts.enter_context(contextlib.closing(Store(settings.folder)))
        intake = Intake(store, settings)
        intake.resume()
        _resume_outbox(store, settings)
        threads = parts.enter_context(contextlib.ExitStack())
        page = parts.enter_context(contextlib.closing(StatusPage(store, settings)))
        receiver = parts.enter_context(contextlib.closing(Receiver(settings, intake)))
        steps = [Sender(store, settings, each).send_next for each in settings.destinations]
        for step in (*steps, Worker(store, settings, ensembles).work_next):
            threads.enter_context(_repeating(step, _POLL_SECONDS))
        sweep = functools.partial(remove_expired, store, settings)
        threads.enter_context(_repeating(sweep, min(_SWEEP_SECONDS, settings.keep_days * 86_400)))
        address = str(settings.address)
        return Node(settings.ae_title, address, receiver.port, page.url, parts.pop_all())


def _lock_folder(settings: NodeSettings) -> contextlib.AbstractContextManager[object]:
    make_node_folder(settings.folder)
    try:
        return filelock.FileLock(settings.folder / LOCK_NAME, thread_local=False).acquire(timeout=0)
    except filelock.Timeout as error:
        raise InputError(
            f"Another node is using {settings.folder}. Stop it, or set another `folder`."
        ) from error


def _resume_outbox(store: Store, settings: NodeSettings) -> None:
    """Retry all deliveries at once, since a restart often follows a repair."""
    store.sql("UPDATE outbox SET due = ?, attempts = 0, error = '' WHERE due NOT NULL", time.time())
    names = [destination.name for destination in settings.destinations]
    store.sql(
        f"UPDATE outbox SET error = ? WHERE destination NOT IN ({', '.join('?' * len(names))})",
        "It is no longer in the configuration. Restore it, or discard the job.",
        *names,
    )


@contextlib.contextmanager
def _repeating(step: Callable[[], bool | None], pause_seconds: float) -> Iterator[None]:
    """Call `step` repeatedly in a thread, and pause whenever it found nothing to do."""
    stopping = threading.Event()

    def repeat() -> None:
        while not stopping.is_set():
            try:
                if not step():
                    stopping.wait(pause_seconds)
            except Exception as error:  # Such as a queue that cannot be written for now.
                log_fault(error)
                stopping.wait(_PAUSE_AFTER_FAULT_SECONDS)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
