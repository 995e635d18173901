"""The one thread pool under which all kernels run."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)), "kernel")


def thread_count() -> int:
    """How many threads may compute at once."""
    return len(os.sched_getaffinity(0))


def parallel_map(function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """`function` of each item, in order. Called from inside the pool, it runs in the calling thread."""
    if threading.current_thread().name.startswith("kernel"):
        return [function(item) for item in items]
    return list(_pool.map(function, items))
