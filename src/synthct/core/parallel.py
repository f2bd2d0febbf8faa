"""Spread array work over the cores, for kernels that release the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """Return `OMP_NUM_THREADS`, which torch also obeys, or else the cores we may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked) > 0:
        return int(asked)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `work(item)` for each item, in order."""
    items = list(items)
    if min(len(items), thread_count()) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(work, items))


def spans(size: int, *, most: int) -> list[slice]:
    """Cut `range(size)` into consecutive slices of at most `most`."""
    return [slice(start, min(start + most, size)) for start in range(0, size, most)]
