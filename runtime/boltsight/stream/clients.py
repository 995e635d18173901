"""The daemon's peers and stand-ins: a scanner, a subscriber, and a tap on the input."""

import json
import time
from collections.abc import Sequence
from typing import Any

import zmq

from boltsight.config import MB, Config, Input, Link
from boltsight.errors import InputError
from boltsight.formats.wire.header import Part, text
from boltsight.formats.wire.packed import is_open3d, open3d_reply
from boltsight.formats.wire.results import DETECTIONS
from boltsight.stream import logs
from boltsight.stream.intake import open_receiver, receipt
from boltsight.stream.sockets import TICK_MS, Network

_LINGER_MS = 60_000


class Sender:
    """Sends as a scanner would, except that it loses nothing: it waits for its peer, at the start and when full."""

    def __init__(self, network: Network, link: Link, timeout_s: float | None = None) -> None:
        self._timeout_s, self._kind = timeout_s, link.socket
        if link.socket == "pub":
            link, options = link.model_copy(update={"socket": "xpub"}), {"xpub_nodrop": 1}
        else:
            options = {"immediate": 1}
        self.connection = network.open(link, sndhwm=16, **options)

    def wait_for_peer(self) -> None:
        """A publisher's first messages would vanish if the subscription had not arrived."""
        self._wait(zmq.POLLIN if self._kind == "pub" else zmq.POLLOUT, "nothing connected")

    def send(self, parts: Sequence[Part]) -> list[bytes] | None:
        """Returns a request's reply."""
        socket, started = self.connection.socket, time.monotonic()
        self.connection.watch()
        while True:
            try:
                socket.send_multipart(parts, zmq.NOBLOCK)
                break
            except zmq.Again:
                if time.monotonic() - started > (self._timeout_s or float("inf")):
                    raise InputError(f"{self.connection.link.endpoint}: the peer takes no more") from None
                self.idle(0.002)  # an XPUB always polls as writable
        if self._kind != "req":
            return None
        self._wait(zmq.POLLIN, "no reply came")
        return socket.recv_multipart()

    def idle(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, TICK_MS / 1000))
            self.connection.watch()

    def finish(self) -> None:
        """Let closing wait for what is still on its way out."""
        self.connection.socket.linger = _LINGER_MS

    def _wait(self, event: int, complaint: str) -> None:
        if not self.connection.wait(event, self._timeout_s):
            raise InputError(f"{self.connection.link.endpoint}: {complaint} within {self._timeout_s:g} s")


class Listener:
    def __init__(self, network: Network, link: Link) -> None:
        self.connection = network.open(link, **({"subscribe": b""} if link.socket == "sub" else {}))
        #: How many results went missing just before the last message.
        self.missed = 0
        self._heard, self._numbers = time.monotonic(), dict[str, int]()

    @property
    def silent_s(self) -> float:
        return time.monotonic() - self._heard

    def next(self, timeout_s: float | None = None) -> tuple[bytes, dict[str, Any]] | None:
        """A topic and its body; None after the time-out."""
        self.connection.watch()
        if not self.connection.wait(timeout_s=timeout_s):
            return None
        parts, self._heard, self.missed = self.connection.socket.recv_multipart(), time.monotonic(), 0
        try:
            topic, content = parts
            body = json.loads(content)
            run, number = str(body["run"]), int(body["number"])
        except (ValueError, TypeError, KeyError):
            where = self.connection.link.endpoint
            raise InputError(f"{where}: it sends {text(parts[0][:20])!r}, not results; try `boltsight probe`") from None
        # The consumers of a PUSH share its results, so only a subscriber can expect them all.
        if topic == DETECTIONS and self.connection.link.socket == "sub":
            self.missed, self._numbers[run] = number - 1 - self._numbers.get(run, number - 1), number
        return topic, body


class Tap:
    """Stands where the daemon would. Given several socket types, it keeps the one that the sender accepts."""

    def __init__(self, network: Network, config: Config, sockets: Sequence[str] = ()) -> None:
        self._config = config
        inputs = [config.input.model_copy(update={"socket": socket}) for socket in sockets or [config.input.socket]]
        self._receivers = [open_receiver(network, config.model_copy(update={"input": link})) for link in inputs]

    @property
    def link(self) -> Input:
        return self._receivers[0].settings

    @property
    def connected(self) -> bool:
        return any(receiver.connection.peers for receiver in self._receivers)

    def next(self) -> list[Part] | None:
        """A message, or None after a moment without one. A request is acknowledged."""
        for receiver in self._receivers:
            if receiver.connection.watch():
                logs.warning("a message was cut off unread", limit_mb=receiver.cut_off_bytes // MB)
            if receiver.connection.socket.poll(TICK_MS // len(self._receivers)) and (message := receiver.receive()):
                for other in self._receivers:
                    if other is not receiver:
                        other.connection.close()
                (parts, route), self._receivers = message, [receiver]
                receiver.reply(route, open3d_reply(None) if is_open3d(parts[0]) else receipt(self._config))
                return parts if receiver.wants(parts) else None
        return None
