"""Where results go. Nothing here waits for a subscriber, and each message is numbered so that a loss shows."""

import json
import time
import uuid
from collections import Counter, deque
from typing import Any

import zmq

from boltsight.config import Output
from boltsight.formats.wire.results import DETECTIONS, STATUS
from boltsight.result import SCHEMA
from boltsight.stream import logs
from boltsight.stream.disk import Spool
from boltsight.stream.sockets import Network

_MAX_WAITING = 5000
_LINGER_MS = 1000


class Outlet:
    """A PUB drops for a subscriber that is too far behind. For a PUSH, results wait here for a consumer."""

    def __init__(self, network: Network, settings: Output, journal: Spool | None) -> None:
        options = {"sndhwm": _MAX_WAITING} if settings.socket == "pub" else {"immediate": 1}
        self.connection = network.open(settings, linger=_LINGER_MS, maxmsgsize=65_536, **options)
        self._journal, self._run = journal, uuid.uuid4().hex[:12]
        self._waiting: deque[list[bytes]] = deque(maxlen=_MAX_WAITING)
        self.numbers: Counter[bytes] = Counter()
        self.unsent = 0

    def publish(self, topic: bytes, body: dict[str, Any]) -> list[bytes]:
        self.numbers[topic] += 1
        kind = {} if topic == DETECTIONS else {"kind": topic.decode()}
        stamped = {"schema": SCHEMA, **kind, **body, "run": self._run, "number": self.numbers[topic]}
        message = [topic, json.dumps(stamped).encode()]
        if topic == STATUS and not self.connection.socket.poll(0, zmq.POLLOUT):
            return message  # stale by the time that anyone could read it
        if self._journal and topic != STATUS:
            self._journal.put(len(message[1]), message[1])
        if len(self._waiting) == _MAX_WAITING:
            self.unsent += 1
            logs.warning("nobody takes the results: the oldest are discarded", where=self.connection.link.endpoint)
        self._waiting.append(message)
        self.send_waiting()
        return message

    def send_waiting(self) -> None:
        while self._waiting:
            try:
                self.connection.socket.send_multipart(self._waiting[0], zmq.NOBLOCK)
            except zmq.Again:
                return
            self._waiting.popleft()

    def finish(self) -> None:
        deadline = time.monotonic() + _LINGER_MS / 1000
        while self._waiting and self.connection.wait(zmq.POLLOUT, 0.5) and time.monotonic() < deadline:
            self.send_waiting()
        if self._waiting:
            logs.error("results were never taken", where=self.connection.link.endpoint, results=len(self._waiting))
