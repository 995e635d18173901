"""A station's order of events. Frames finish in any order, but take effect in that of their arrival."""

from collections import deque
from collections.abc import Callable, Iterable

from boltsight.station.events import Event
from boltsight.station.jobs import FrameJob

Effect = Callable[[], Iterable[Event] | None]


class ReorderBuffer:
    def __init__(self) -> None:
        self._entries: deque[tuple[FrameJob | None, Effect]] = deque()
        #: How many jobs wait in it.
        self.jobs = 0

    def then(self, effect: Effect, after: FrameJob | None = None) -> None:
        """It takes effect after all before it, and once its own job is settled."""
        self._entries.append((after, effect))
        self.jobs += after is not None

    def advance(self) -> list[Event]:
        events: list[Event] = []
        while self._entries and ((job := self._entries[0][0]) is None or job.outcome):
            self.jobs -= job is not None
            events += self._entries.popleft()[1]() or ()
        return events
