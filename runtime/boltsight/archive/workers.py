"""Where scans are examined: here, in processes of this machine, or on a Dask cluster. Outcomes keep the jobs' order."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from typing import Any

from boltsight.archive.work import FrameOutput, Plan, ScanJob, examine, examine_elsewhere, lost
from boltsight.errors import InputError
from boltsight.formats.options import missing_extra
from boltsight.pipeline import Pipeline
from boltsight.threads import thread_count

#: For each job in turn, its outcomes. Closing it stops the workers.
Runs = Generator[Iterable[FrameOutput], None, None]

# How far work may run ahead of the scan whose outcomes are awaited. It bounds what waits in memory.
_AHEAD = 256
_CONNECT_S = 10


def here(plan: Plan, jobs: Iterable[ScanJob], pipeline: Pipeline) -> Runs:
    for job in jobs:
        yield examine(plan, job, pipeline)


def in_processes(plan: Plan, jobs: Iterable[ScanJob], count: int) -> Runs:
    """The processes share the thread budget. Each is a pool of its own, so one that dies costs only its scan."""
    plan = replace(plan, config=plan.config.model_copy(update={"threads": max(1, thread_count() // count)}))
    pools: dict[int, ProcessPoolExecutor] = {}

    def run(job: ScanJob) -> list[FrameOutput]:
        lane = threading.get_ident()
        if lane not in pools:
            pools[lane] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _end_with_parent)
        try:
            return pools[lane].submit(examine_elsewhere, plan, job).result()
        except BrokenProcessPool:
            del pools[lane]
            return lost(job, "its process died (out of memory, perhaps)")

    lanes = ThreadPoolExecutor(count)
    try:
        for _, future in _ahead(jobs, lambda job: lanes.submit(run, job)):
            yield future.result()
    finally:
        lanes.shutdown(cancel_futures=True)
        for pool in pools.values():
            pool.shutdown()


def on_cluster(plan: Plan, jobs: Iterable[ScanJob], address: str) -> Runs:
    """Workers must see the files under the same paths. Dask gives a lost worker's scans to the others."""
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise missing_extra("--cluster", error, "cluster") from error

    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there ({error})") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * _CONNECT_S)
            for job, future in _ahead(jobs, lambda job: client.submit(examine_elsewhere, plan, job, pure=False)):
                try:
                    yield future.result()
                except KilledWorker:
                    yield lost(job, "every worker that took it died (out of memory, perhaps)")
        except TimeoutError as error:
            raise InputError(f"{address}: the cluster has no worker") from error
        except CancelledError as error:
            raise InputError(f"{address}: the scheduler was lost") from error


def _ahead(jobs: Iterable[ScanJob], submit: Callable[[ScanJob], Any]) -> Iterator[tuple[ScanJob, Any]]:
    waiting: deque[tuple[ScanJob, Any]] = deque()
    for job in jobs:
        waiting.append((job, submit(job)))
        if len(waiting) > _AHEAD:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def _end_with_parent() -> None:
    """A worker ends without a word at Ctrl-C, and does not outlive a parent that was killed."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
