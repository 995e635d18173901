"""Where results go. Nothing here waits for a subscriber, and each message is numbered so that a loss shows."""

import json
import time
import uuid
from collections import Counter, deque
from itertools import count
from typing import Any, NamedTuple

import zmq

from boltsight.config import Output
from boltsight.formats.wire.results import ALARM, DETECTIONS, PASS, STATUS
from boltsight.result import SCHEMA
from boltsight.stream import logs
from boltsight.stream.disk import Spool
from boltsight.stream.history_writer import Mark
from boltsight.stream.sockets import Network

_MAX_WAITING = 5000
_LINGER_MS = 1000


class _Outgoing(NamedTuple):
    place: int
    message: list[bytes]
    mark: Mark | None


class Outlet:
    """A PUB drops for a subscriber that is too far behind. For a PUSH, messages wait here for a consumer.

    Results and summaries wait apart, so that no number of the first pushes out one of the second.
    """

    def __init__(self, network: Network, settings: Output, journal: Spool | None) -> None:
        options = {"sndhwm": _MAX_WAITING} if settings.socket == "pub" else {"immediate": 1}
        self.connection = network.open(settings, linger=_LINGER_MS, maxmsgsize=65_536, **options)
        self._journal, self._run, self._places = journal, uuid.uuid4().hex[:12], count()
        self._routine, self._kept = deque[_Outgoing](maxlen=_MAX_WAITING), deque[_Outgoing](maxlen=_MAX_WAITING)
        # The history hands these over a few at a time, and keeps the rest.
        self._from_the_outbox = deque[_Outgoing]()
        self._sent: list[Mark] = []
        self.numbers: Counter[bytes] = Counter()
        self.unsent = 0

    def publish(self, topic: bytes, body: dict[str, Any], mark: Mark | None = None) -> list[bytes]:
        self.numbers[topic] += 1
        kind = {} if topic == DETECTIONS else {"kind": topic.decode()}
        stamped = {"schema": SCHEMA, **kind, **body, "run": self._run, "number": self.numbers[topic]}
        message = [topic, json.dumps(stamped).encode()]
        if topic == STATUS and not self.connection.socket.poll(0, zmq.POLLOUT):
            return message  # stale by the time that anyone could read it
        if self._journal and topic != STATUS:
            self._journal.put(len(message[1]), message[1])
        waiting = self._from_the_outbox if topic == ALARM else self._kept if topic == PASS else self._routine
        if len(waiting) == waiting.maxlen:
            self.unsent += 1
            logs.warning("nobody takes the results: the oldest are discarded", where=self.connection.link.endpoint)
        waiting.append(_Outgoing(next(self._places), message, mark))
        self.send_waiting()
        return message

    def send_waiting(self) -> None:
        while queues := [each for each in (self._routine, self._kept, self._from_the_outbox) if each]:
            waiting = min(queues, key=lambda each: each[0].place)
            try:
                self.connection.socket.send_multipart(waiting[0].message, zmq.NOBLOCK)
            except zmq.Again:
                return
            self._sent += filter(None, [waiting.popleft().mark])

    def take_sent(self) -> list[Mark]:
        """Of the summaries and alarms that the socket has taken since the last call."""
        sent, self._sent = self._sent, []
        return sent

    def finish(self) -> None:
        deadline = time.monotonic() + _LINGER_MS / 1000
        while self._left and self.connection.wait(zmq.POLLOUT, 0.5) and time.monotonic() < deadline:
            self.send_waiting()
        if self._left:
            logs.error("results were never taken", where=self.connection.link.endpoint, results=self._left)

    @property
    def _left(self) -> int:
        return len(self._routine) + len(self._kept) + len(self._from_the_outbox)
