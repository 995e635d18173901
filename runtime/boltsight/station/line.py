"""A station's order of events. Frames finish in any order, but take effect in that of their arrival."""

from collections import deque
from collections.abc import Callable, Iterable

from boltsight.station.events import Event
from boltsight.station.tickets import Ticket

Effect = Callable[[], Iterable[Event] | None]


class Line:
    def __init__(self) -> None:
        self._entries: deque[tuple[Ticket | None, Effect]] = deque()
        #: How many tickets stand in it.
        self.tickets = 0

    def then(self, effect: Effect, after: Ticket | None = None) -> None:
        """It takes effect after all before it, and once its own ticket is settled."""
        self._entries.append((after, effect))
        self.tickets += after is not None

    def advance(self) -> list[Event]:
        events: list[Event] = []
        while self._entries and ((ticket := self._entries[0][0]) is None or ticket.outcome):
            self.tickets -= ticket is not None
            events += self._entries.popleft()[1]() or ()
        return events
