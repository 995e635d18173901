"""The queue between the station and the workers. It is bounded in bytes."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from boltsight.station import FrameJob
from boltsight.station.jobs import Batch
from boltsight.station.outcomes import Examined, dropped, failed

QUEUE_FULL = "the queue was full"
#: Small frames and refusals have a cost that is not their points', so their number is bounded too.
MAX_JOBS = 10_000

_OVERHEAD_BYTES = 2000
# A frame may go before so many others, which is about one vehicle's.
_MOST_OVERTAKEN = 64


@dataclass(eq=False)
class QueuedJob:
    """A job from when it is queued until a worker is done with it."""

    job: FrameJob
    work: Callable[[bool], Examined]
    size: int
    queued_at: float = field(default_factory=time.monotonic)
    #: Set when work on it starts: when that was, and whether the queue was backing up.
    started: float = 0.0
    behind: bool = False

    @property
    def last_progress(self) -> float:
        return max(self.started, self.job.batch.progress_s if self.job.batch else 0.0)


class Backlog:
    """One thread adds; any number take and finish. Each job is settled once."""

    def __init__(self, max_bytes: float, pushes_back: bool, behind_s: float) -> None:
        self._max_bytes, self._pushes_back, self._behind_s = max_bytes, pushes_back, behind_s
        self._changed = threading.Condition()
        self._waiting: deque[QueuedJob] = deque()
        self._running: set[QueuedJob] = set()
        self._overflowed = self._closed = False
        #: The size of the frames that wait.
        self.bytes = 0
        self._bytes_by_batch = Counter[Batch]()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def accepting(self) -> bool:
        return not (self._pushes_back and self._counted_bytes >= self._max_bytes)

    def add(self, job: FrameJob) -> None:
        """The newest frame is always kept, even if it alone is over the limit."""
        if job.work is None:
            return
        with self._changed:
            self._waiting.append(queued := QueuedJob(job, job.work, job.frame.held_bytes + _OVERHEAD_BYTES))
            self._count(job.batch, queued.size)
            while self._is_overfull:
                oldest, self._overflowed = self._remove(self._waiting[0]).job, True
                oldest.settle(dropped(oldest.frame, QUEUE_FULL))
            self._changed.notify()

    def take(self) -> QueuedJob | None:
        """Wait for a frame: the oldest that need not wait for its scanner's last, or else the oldest of all.

        None once the backlog is closed.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            if self._closed:
                return None
            crowded = self.waiting > 1 and self._counted_bytes > self._max_bytes / 2
            in_turn = (each for each in islice(self._waiting, _MOST_OVERTAKEN) if each.job.has_its_turn)
            self._running.add(queued := self._remove(next(in_turn, self._waiting[0])))
            queued.started = time.monotonic()
            late = queued.started - queued.queued_at > self._behind_s
            queued.behind = not self._pushes_back and (crowded or late or self._overflowed)
            self._overflowed = False
            return queued

    def finish(self, queued: QueuedJob, outcome: Examined) -> bool:
        """False where it was given up meanwhile."""
        with self._changed:
            if in_time := queued in self._running:
                self._running.remove(queued)
                queued.job.settle(outcome)
            return in_time

    def give_up(self, after_s: float) -> int:
        """Settle the frames that have made no progress for so long with an error. Returns how many."""
        with self._changed:
            stuck = [queued for queued in self._running if time.monotonic() - queued.last_progress >= after_s]
            for queued in stuck:
                self.finish(queued, failed(queued.job.frame, f"it was stuck for {after_s:g} s, and was given up"))
            return len(stuck)

    def close(self, reason: str) -> None:
        """Every frame that is left is dropped."""
        with self._changed:
            for queued in (*self._running, *self._waiting):
                queued.job.settle(dropped(queued.job.frame, reason))
            self._waiting.clear()
            self._running.clear()
            self._bytes_by_batch.clear()
            self._closed, self.bytes = True, 0
            self._changed.notify_all()

    @property
    def _counted_bytes(self) -> int:
        """A train's vehicle comes at once, however quick the workers are. So the largest one does not count."""
        with self._changed:
            return self.bytes - max(self._bytes_by_batch.values(), default=0)

    @property
    def _is_overfull(self) -> bool:
        is_over = self._counted_bytes > self._max_bytes or self.waiting > MAX_JOBS // 2
        return is_over and self.waiting > 1 and not self._pushes_back

    def _remove(self, queued: QueuedJob) -> QueuedJob:
        self._waiting.remove(queued)
        self._count(queued.job.batch, -queued.size)
        return queued

    def _count(self, batch: Batch | None, more_bytes: int) -> None:
        self.bytes += more_bytes
        if batch:
            self._bytes_by_batch[batch] += more_bytes
            if not self._bytes_by_batch[batch]:
                del self._bytes_by_batch[batch]
