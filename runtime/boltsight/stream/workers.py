"""The threads that do slow work for the daemon's loop, and the wake-up that tells it of their results."""

import socket
import threading
from contextlib import suppress
from dataclasses import replace
from itertools import count

from boltsight.config import Queue
from boltsight.stream import logs
from boltsight.stream.backlog import Backlog, QueuedJob
from boltsight.threads import at_work


class WakeUp:
    """Wakes a poll, from any thread or a signal handler."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def send(self) -> None:
        with suppress(OSError):
            self._writer.send(b"!")

    def clear(self) -> None:
        with suppress(BlockingIOError):
            self._reader.recv(4096)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


class Workers:
    """With two, one frame's serial steps overlap the next one's kernels.

    A thread cannot be stopped. So one that is stuck is left behind, and another takes its place.
    """

    def __init__(self, backlog: Backlog, wake_up: WakeUp, settings: Queue) -> None:
        self._backlog, self._wake_up, self._settings, self._numbers = backlog, wake_up, settings, count()
        self._threads: list[threading.Thread] = []
        # Frames in a row that failed for a cause that is not the sender's.
        self._failures = 0

    @property
    def fault(self) -> str | None:
        """Why only a restart can help."""
        most = self._settings.max_failures
        if len(self._threads) - self._settings.workers >= most:
            return f"{most} frames are stuck"
        return f"detection failed for {most} frames in a row" if self._failures >= most else None

    def start(self, threads: int | None = None) -> None:
        for _ in range(self._settings.workers if threads is None else threads):
            self._threads.append(threading.Thread(target=self._run, name=f"worker-{next(self._numbers)}", daemon=True))
            self._threads[-1].start()

    def watch(self) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        self.start(self._backlog.give_up(self._settings.stuck_s))

    def _run(self) -> None:
        while self._process(self._backlog.take()):
            self._wake_up.send()

    def _process(self, queued: QueuedJob | None) -> bool:
        """Returns whether this thread is still wanted."""
        if queued is None:
            return False
        with at_work():
            outcome = queued.work(queued.behind).without_points
        # A pass is kept for ten minutes after its end, which must not keep each vehicle's baseline in memory.
        outcome = replace(outcome, inspection=outcome.inspection and outcome.inspection.without_baselines)
        result = outcome.result
        if outcome.crash:
            logs.error("detection failed", seq=result.seq, traceback=outcome.crash)
            self._failures += 1
        elif result.timings_ms:
            waited_ms, self._failures = round(1000 * (queued.started - queued.queued_at), 2), 0
            result = replace(result, timings_ms={**result.timings_ms, "queue": waited_ms})
        return self._backlog.finish(queued, replace(outcome, result=result))
