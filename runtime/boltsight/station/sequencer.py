"""A scanner's frames are searched and compared by any threads at once, but tracked one after the other."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from boltsight.errors import InputError
from boltsight.station.outcomes import Examined
from boltsight.threads import at_work

Work = Callable[[bool, AbstractContextManager[None]], Examined]


class SequencedWork:
    """`work` is given whether the queue is backing up, and a context that waits until all earlier work left its own.

    Earlier work that no thread has begun is done there and then, so no order of calls waits for ever.
    """

    def __init__(self, work: Work, before: "SequencedWork | None", given_up: Examined) -> None:
        self._work: Work | None = work
        self._given_up, self._before, self._begun = given_up, before, threading.Lock()
        self._passed, self._over, self._outcomes = threading.Event(), threading.Event(), list[Examined]()

    def __call__(self, behind: bool) -> Examined:
        outcomes = self._outcomes
        self._begin(behind)
        self._over.wait()
        return outcomes[0] if outcomes else self._given_up

    @property
    def has_its_turn(self) -> bool:
        """Whether it would not have to wait for earlier work."""
        return (before := self._before) is None or before._passed.is_set()

    def give_up(self) -> None:
        """Its frame was dropped, is stuck or is done with. The next ones go on without it, and it keeps nothing."""
        self._work, self._outcomes = None, []
        self._end()

    def _begin(self, behind: bool) -> None:
        if (work := self._work) and self._begun.acquire(blocking=False):
            try:
                self._outcomes.append(work(behind, self._in_order()))
            finally:
                self._end()

    def _end(self) -> None:
        self._passed.set()
        self._over.set()

    @contextmanager
    def _in_order(self) -> Iterator[None]:
        earlier = []
        before = self._before
        while before:
            earlier.append(before)
            before = before._before
        for before in reversed(earlier):
            before._begin(behind=False)
            with at_work(is_working=False):
                before._passed.wait()
        self._before = None
        if self._work is None:
            raise InputError("it was given up")
        yield
        self._passed.set()
