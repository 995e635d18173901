"""The one thread pool under which all kernels run, and the budget that ONNX Runtime shares with it."""

import functools
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_chosen_count: int | None = None
_this_thread = threading.local()
_at_work = set[int]()


def thread_count() -> int:
    """How many threads may compute at once: what was set, or else the CPUs that this process may use."""
    return _chosen_count or _usable_cpus()


def set_thread_count(count: int | None) -> None:
    """Fix the budget. None goes back to the CPUs that this process may use."""
    global _chosen_count
    if count is not None and count < 1:
        raise ValueError(f"the thread count must be at least 1, not {count}")
    _chosen_count = count
    _forget()


def free_threads() -> int:
    """How many threads a `parallel_map` from here would use."""
    if getattr(_this_thread, "mapping", False):
        return 1
    return max(1, thread_count() - len(_at_work - {threading.get_ident()}))


@contextmanager
def at_work(is_working: bool = True) -> Iterator[None]:
    """Count this thread against the budget, or leave it out while it waits. Other threads get the rest."""
    own = threading.get_ident()
    was_working = own in _at_work
    (_at_work.add if is_working else _at_work.discard)(own)
    try:
        yield
    finally:
        (_at_work.add if was_working else _at_work.discard)(own)


def spans(count: int, least: int, per_thread: int = 4) -> list[tuple[int, int]]:
    """Cut `range(count)` into (start, stop) pieces of `least` items or more, for `parallel_map`.

    The cuts depend on the thread count, so a result must not depend on them.
    """
    threads = free_threads()
    pieces = max(1, min(count // least, threads * per_thread)) if threads > 1 else 1
    return [(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def parallel_map(function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """`function` of each item, in order. Inside another `parallel_map`, it runs in the calling thread.

    The caller works too, so a busy pool never stalls it. After a failure no further item starts, and the
    earliest item's error is raised.
    """
    work = list(items)
    threads = min(free_threads(), len(work))
    if threads < 2:
        return [function(item) for item in work]
    places = itertools.count()
    outcomes: dict[int, Outcome] = {}
    failures: dict[int, BaseException] = {}

    def drain() -> None:
        _this_thread.mapping = True
        try:
            while not failures and (place := next(places)) < len(work):
                try:
                    outcomes[place] = function(work[place])
                except BaseException as error:
                    failures[place] = error
        finally:
            _this_thread.mapping = False

    # A cancelled job stays in a busy pool's queue, and must not keep a frame's arrays alive from there.
    job = [drain]
    helpers = [_pool().submit(lambda: job[0]()) for _ in range(threads - 1)]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    job.clear()
    if failures:
        raise failures[min(failures)]
    return [outcomes[place] for place in range(len(work))]


def begun(items: Iterable[Item]) -> Iterator[Item]:
    """The same items. Another thread starts on the first one now, and what that raises is raised in its place."""
    rest = iter(items)
    if free_threads() < 2:
        return rest
    first = [_pool().submit(list, itertools.islice(rest, 1))]

    def joined() -> Iterator[Item]:
        yield from first.pop().result()
        yield from rest

    return joined()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, thread_count() - 1), "kernel")


@functools.cache
def _usable_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, cpu_quota(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))))


def cpu_quota(membership: Path, mount: Path) -> float:
    """The tightest quota, in CPUs, of this process's control groups and their parents; infinite without one."""
    quota = math.inf
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = mount / controllers / level
            # Version 2 has both numbers in one file, and version 1 a file for each.
            words = " ".join(_read(folder / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
            match words.split():
                case [allowed, period] if allowed.isdigit():
                    quota = min(quota, int(allowed) / int(period))
    return quota


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _forget() -> None:
    _at_work.clear()
    _pool.cache_clear()
    _usable_cpus.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)  # a child has none of the pool's threads
