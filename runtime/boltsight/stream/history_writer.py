"""The thread that writes the history. Events wait for it a short time, so that they are stored before they go out."""

import queue
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from boltsight.config import HistorySettings
from boltsight.database import usable_for
from boltsight.history import History, SummaryKey, outbox, stations
from boltsight.history.alarms import AlarmFilter, count_alarms
from boltsight.history.retention import prune
from boltsight.history.schema import PURPOSE
from boltsight.station import Event, PassSummary, Progress
from boltsight.stream import logs
from boltsight.stream.revisions import Revisions

#: What the socket has taken: a summary, or an alarm's event by its number.
Mark = SummaryKey | int

_PATIENCE_S, _POLL_S, _PRUNE_S, _CLOSE_S = 5.0, 0.25, 600.0, 3.0
# No more alarms than this wait in memory for the socket.
_MOST_UNSENT = 1000
# Behind so many batches the disk is stuck, and they would fill the memory.
_MOST_QUEUED = 2000


@dataclass(eq=False)
class _Batch:
    events: Sequence[Event]
    due: float
    #: Whether its summaries only repeat stored ones, under a higher revision.
    restates: bool = False
    is_handled: bool = False
    is_refused: bool = False


class HistoryWriter:
    """All but `_run` is for the daemon's loop. `wake` and `on_edit` are called from the writer's thread."""

    def __init__(
        self, history: History, settings: HistorySettings, wake: Callable[[], None], on_edit: Callable[[], None]
    ) -> None:
        self.history, self._settings, self._wake, self._on_edit = history, settings, wake, on_edit
        with usable_for(history.path, PURPOSE):
            self._handed = self._sent = self._saved = outbox.place_of(history.rows, history.station)
            self._edit, self.open_alarms = stations.latest_edit(history.rows), count_alarms(history.rows, AlarmFilter())
        #: The daemon's latest, for consoles in other processes.
        self.status: Mapping[str, Any] | None = None
        self._waiting, self._alarms = deque[_Batch](), deque[tuple[int, dict[str, Any]]]()
        self._work: queue.SimpleQueue[_Batch | list[Mark] | None] = queue.SimpleQueue()
        self._revisions = Revisions()
        # Each summary with itself as it was stored, or with None where it never will be.
        self._outcomes = deque[tuple[PassSummary, PassSummary | None]]()
        self._prune_at, self._pruned_at, self._counted = 0.0, time.monotonic(), self._handed
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)

    def start(self) -> None:
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    @property
    def unstored(self) -> list[PassSummary]:
        """The summaries that went out, and that the history has yet to take."""
        return list(self._revisions.pending.values())

    def due(self, events: Sequence[Event]) -> list[Event]:
        """Takes new events, and gives those whose time has come, in order."""
        revisions, released = self._revisions, list[Event]()
        self._hand_over([revisions.take(each) if isinstance(each, PassSummary) else each for each in events])
        ready = list(takewhile(lambda batch: batch.is_handled or time.monotonic() > batch.due, self._waiting))
        # A batch is handled only after its outcomes were told, so they are taken in between.
        outcomes = [self._outcomes.popleft() for _ in range(len(self._outcomes))]
        following = [revisions.note_stored(summary, stored) for summary, stored in outcomes if stored]
        for batch in (self._waiting.popleft() for _ in ready):
            if not batch.is_handled:
                logs.warning("the disk is too slow", where="history")
            released += [revisions.to_publish(each) if isinstance(each, PassSummary) else each for each in batch.events]
            if batch.is_refused:
                outcomes += [(each, None) for each in batch.events if isinstance(each, PassSummary)]
        for summary in (summary for summary, stored in outcomes if stored is None):
            revisions.give_up(summary)
            logs.pass_given_up(summary)
        self._hand_over(list(filter(None, following)), restates=True)
        return released

    def _hand_over(self, events: Sequence[Event], *, restates: bool = False) -> None:
        if not events:
            return
        self._waiting.append(batch := _Batch(events, time.monotonic() + _PATIENCE_S, restates))
        if not any(isinstance(event, Progress | PassSummary) for event in events):
            batch.is_handled = True
        elif self._work.qsize() < _MOST_QUEUED:
            self._work.put(batch)
        else:
            batch.is_handled = batch.is_refused = True
            self.history.unwritten += 1

    def take_alarms(self) -> list[tuple[int, dict[str, Any]]]:
        return [self._alarms.popleft() for _ in range(len(self._alarms))]

    def note_sent(self, marks: list[Mark]) -> None:
        if marks:
            self._work.put(marks)

    def close(self) -> None:
        """A thread that is stuck on the disk keeps the file."""
        self._work.put(None)
        if self._thread.is_alive():
            self._thread.join(_CLOSE_S)
        if not self._thread.is_alive():
            self.history.close()

    def _run(self) -> None:
        going = True
        while going:
            items = []
            with suppress(queue.Empty):
                items.append(self._work.get(timeout=_POLL_S))
            items += [self._work.get() for _ in range(self._work.qsize())]
            going = None not in items
            self._store([item for item in items if isinstance(item, _Batch)], (i for i in items if isinstance(i, list)))
            try:
                self._tend(going)
            except (sqlite3.Error, OSError, ValueError) as error:
                logs.warning("cannot write to disk", where="history", error=str(error))
            if items or self._alarms or self._outcomes:
                self._wake()

    def _store(self, batches: Sequence[_Batch], sent: Iterable[list[Mark]]) -> None:
        history = self.history
        for batch in batches:
            for event in batch.events:
                if isinstance(event, Progress):
                    history.note_progress(event)
                elif isinstance(event, PassSummary):
                    (history.note_restated if batch.restates else history.note_summary)(event)
        for marks in sent:
            history.note_sent(mark for mark in marks if isinstance(mark, tuple))
            self._sent = max([self._sent, *(mark for mark in marks if isinstance(mark, int))])
        self._outcomes.extend(history.write().items())
        while history.shed:
            self._outcomes.append((history.shed.pop(0), None))
        for batch in batches:
            batch.is_handled = True
        if history.error:
            logs.warning("cannot write to disk", where="history", error=history.error)
        while history.crashes:
            logs.error("a pass was stored without its alarms", traceback=history.crashes.pop())

    def _tend(self, going: bool) -> None:
        """What other processes have done comes first, as that takes no writing."""
        history, rows = self.history, self.history.rows
        events = outbox.events_after(rows, self._handed, _MOST_UNSENT - (self._handed - self._sent))
        self._alarms.extend(events)
        self._handed = events[-1][0] if events else self._handed
        if (latest := outbox.latest(rows)) != self._counted:
            self._counted, self.open_alarms = latest, count_alarms(rows, AlarmFilter())
        if (edit := stations.latest_edit(rows)) != self._edit:
            self._edit = edit
            self._on_edit()
        status, self.status = self.status, None
        if status:
            stations.post_status(history.path.parent, history.station, status)
        is_due = going and time.monotonic() >= self._prune_at
        if not history.error and (is_due or self._sent != self._saved):
            outbox.advance(rows, history.station, self._sent)
            self._saved = self._sent
        if is_due:  # also where the disk is full, which this may cure
            ran_s, self._pruned_at = (now := time.monotonic()) - self._pruned_at, now
            self._prune_at = now + _PRUNE_S
            if prune(rows, self._settings, ran_s):
                self._prune_at = now
