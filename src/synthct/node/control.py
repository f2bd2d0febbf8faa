"""List, release and discard jobs, whether or not the node is running."""

import contextlib
import time
from collections.abc import Iterator

from synthct.core.errors import InputError
from synthct.node.config import Config, node_settings
from synthct.node.jobs import Job, find_jobs, set_state, wake_waiting, withdraw
from synthct.node.store import QUEUE_NAME, Store


def list_jobs(config: Config) -> list[Job]:
    """Return a node's jobs, newest first. The node must have been started at least once.

    Example:
        >>> synthct.serve("node.toml").close()
        >>> synthct.node.list_jobs("node.toml")
        []
    """
    with _opened(config) as store:
        return find_jobs(store)


def release(config: Config, job: int) -> Job:
    """Allow a held sCT to be sent. It stays marked for review.

    Example:
        >>> synthct.node.release("node.toml", 17).state  # doctest: +SKIP
        'sending'
    """
    with _opened(config) as store, store.transaction():
        if (state := _job(store, job).state) != "held":
            raise InputError(f"The state of job {job} is '{state}'. Only a held sCT is released.")
        store.sql("DELETE FROM outbox WHERE job = ? AND content = 'notice'", job)
        store.sql("UPDATE outbox SET due = ? WHERE job = ?", time.time(), job)
        set_state(store, job, "sending")
        return _job(store, job)


def discard(config: Config, job: int) -> Job:
    """Discard a job: nothing more of it is sent, and a planning CT is no longer used.

    Example:
        >>> synthct.node.discard("node.toml", 17).state  # doctest: +SKIP
        'discarded'
    """
    with _opened(config) as store, store.transaction():
        found = _job(store, job)
        if found.state in ("sent", "superseded", "discarded"):
            raise InputError(f"Job {job} is already {found.state}. Check the number.")
        withdraw(store, job, "discarded", f"This job was {found.state}. {found.reason}".strip())
        wake_waiting(store, found.patient_id)
        return _job(store, job)


@contextlib.contextmanager
def _opened(config: Config) -> Iterator[Store]:
    folder = node_settings(config).folder
    if not (folder / QUEUE_NAME).is_file():
        raise InputError(f"{folder} holds no queue. Start the node first.")
    with contextlib.closing(Store(folder)) as store:
        yield store


def _job(store: Store, job: int) -> Job:
    # The number is passed as text, since SQLite refuses an integer of over 64 bits.
    if found := find_jobs(store, "id = ?", str(job)):
        return found[0]
    raise InputError(f"There is no job {job}. See the status page, or --jobs.")
