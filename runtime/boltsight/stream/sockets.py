"""Sockets that watch their own connections, because libzmq gives up on some of them without a word.

Neither heartbeats nor CONFLATE are ever set: with a full queue or multipart messages, each aborts the process.
"""

import errno
import socket
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import zmq
from zmq.utils.monitor import recv_monitor_message

from boltsight.config import MB, Input, Link, Security
from boltsight.errors import InputError
from boltsight.formats.wire.header import TAG_TOPIC, Part, is_from_a_tag_reader
from boltsight.stream import logs
from boltsight.stream.security import Keys

TICK_MS = 100

# A ROUTER stands in for REP: a requester cannot tell, and it may owe several replies at once.
# An XPUB stands in for PUB where the sender has to know that someone has subscribed.
_TYPES = {"rep": zmq.ROUTER} | {
    name: getattr(zmq, name.upper()) for name in ("pub", "xpub", "sub", "push", "pull", "req")
}
_PEERS = {"pub": "sub", "xpub": "sub", "sub": "pub", "push": "pull", "pull": "push", "rep": "req", "req": "rep"}
_OPENED = zmq.EVENT_CONNECTED | zmq.EVENT_ACCEPTED
_REFUSALS: dict[int, str] = {
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "handshake failed: the key is not allowed",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "handshake failed: only one side uses CURVE, or the server's key is another",
    # Both sides of a mismatch hang up, and this is all that the slower one learns.
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "handshake failed: wrong socket type, a CURVE mismatch, or not ZeroMQ",
}
_REFUSED = sum(_REFUSALS)
_WATCHED = _OPENED | _REFUSED | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
# libzmq schedules a retry at once or never, so this only has to outlast a busy moment.
_GIVEN_UP_S = 0.5
# The high-water mark counts messages, so for frames it has to be low to bound memory.
_WAITING_FRAMES = 4
# So many small messages may wait. They last for a fifth of a second of a fast scanner's single profiles.
_WAITING_SMALL_MESSAGES = 1000
# A profile of 4,000 pairs of float64 is still small.
_SMALL_BYTES = 1 << 16
_KEEPALIVE = {"tcp_keepalive": 1, "tcp_keepalive_idle": 10, "tcp_keepalive_intvl": 5, "tcp_keepalive_cnt": 3}


def counterpart(link: Link) -> Link:
    """The other end of a link, on this machine."""
    endpoint = link.endpoint.replace("//*:", "//127.0.0.1:").replace("//0.0.0.0:", "//127.0.0.1:")
    return Link(endpoint=endpoint, socket=_PEERS[link.socket], bind=not link.bind)


def _taken(path: str) -> str | None:
    """libzmq would delete whatever is at an ipc path, even the socket that another process is serving."""
    if Path(path).exists() and not Path(path).is_socket():
        return "a file that is not a socket is there"
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        is_served = Path(path).is_socket() and probe.connect_ex(path) in (0, errno.EAGAIN)
    return "Address already in use" if is_served else None


class Network:
    """A ZeroMQ context with its keys. Making one checks the keys and the links; entering it opens nothing yet."""

    def __init__(self, security: Security, *links: Link) -> None:
        self.keys = Keys(security, *links)
        self._connections: list[Connection] = []

    def __enter__(self) -> Self:
        self.context = zmq.Context()
        self._authenticator = self.keys.guard(self.context)
        return self

    def __exit__(self, *_: object) -> None:
        for connection in self._connections:
            connection.close()
        if self._authenticator:
            self._authenticator.stop()
        self.context.term()

    def open(self, link: Link, **options: Any) -> "Connection":
        """`options` are pyzmq's socket attributes."""
        connection = Connection(self, link, options)
        self._connections.append(connection)
        connection.attach()
        return connection


class Connection:
    """One socket. It belongs to one thread, which has to call `watch` several times a second."""

    def __init__(self, network: Network, link: Link, options: dict[str, Any]) -> None:
        self.link, self.socket = link, network.context.socket(_TYPES[link.socket])
        for name, value in {"linger": 0, "ipv6": "[" in link.endpoint, **_KEEPALIVE, **options}.items():
            setattr(self.socket, name, value)
        network.keys.protect(self.socket, link)
        self._monitor = self.socket.get_monitor_socket(_WATCHED, f"inproc://monitor-{uuid.uuid4()}")
        self._greeting: list[int] = []
        self._peers: set[int] = set()
        self._refusals = 0
        self._lost: tuple[float, bool] | None = None

    @property
    def peers(self) -> int:
        return len(self._peers)

    def attach(self) -> None:
        # libzmq binds addresses and interfaces, but not names.
        endpoint = self.link.endpoint.replace("//localhost:", "//127.0.0.1:") if self.link.bind else self.link.endpoint
        if self.link.bind and endpoint.startswith("ipc://") and (cause := _taken(endpoint.removeprefix("ipc://"))):
            raise InputError(f"cannot bind {endpoint}: {cause}")
        try:
            (self.socket.bind if self.link.bind else self.socket.connect)(endpoint)
        except zmq.ZMQError as error:
            verb = "bind" if self.link.bind else "connect to"
            raise InputError(f"cannot {verb} {self.link.endpoint}: {zmq.strerror(error.errno or 0)}") from None

    def watch(self) -> bool:
        """Log what became of peers, and connect again where libzmq would not. True if it cut a working peer off."""
        while self._monitor.poll(0):
            event = recv_monitor_message(self._monitor)
            self._note(int(event["event"]), int(event["value"]))
        if not self._lost or time.monotonic() - self._lost[0] < _GIVEN_UP_S or self._has_unread():
            return False
        was_working, self._lost = self._lost[1], None
        self.socket.disconnect(self.link.endpoint)
        self.attach()
        return was_working

    def wait(self, event: int = zmq.POLLIN, timeout_s: float | None = None) -> bool:
        """For a thread that has only this socket to serve."""
        deadline = time.monotonic() + (timeout_s if timeout_s is not None else float("inf"))
        while not self.socket.poll(TICK_MS, event):
            self.watch()
            if time.monotonic() > deadline:
                return False
        return True

    def close(self) -> None:
        if not self.socket.closed:
            self.socket.disable_monitor()
            self._monitor.close(linger=0)
            self.socket.close()
            self._peers.clear()

    def _has_unread(self) -> bool:
        """Disconnecting would discard these. What an XPUB has to read is subscriptions."""
        return self.link.socket != "xpub" and bool(self.socket.poll(0))

    def _note(self, event: int, descriptor: int) -> None:
        where = self.link.endpoint
        if event & _OPENED:
            self._greeting.append(descriptor)
            self._lost = None
        elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED and self._greeting:
            self._peers.add(self._greeting.pop())
            logs.info("peer connected", where=where)
        elif event & _REFUSED:
            self._refusals += 1
            logs.warning(_REFUSALS[event], where=where, expected=_PEERS[self.link.socket].upper())
        elif event == zmq.EVENT_CONNECT_RETRIED:
            self._lost = None
        elif event == zmq.EVENT_DISCONNECTED:
            self._note_departure(descriptor)

    def _note_departure(self, descriptor: int) -> None:
        where, was_working = self.link.endpoint, descriptor in self._peers
        self._peers.discard(descriptor)
        self._greeting = [other for other in self._greeting if other != descriptor]
        self._lost = None if self.link.bind else (time.monotonic(), was_working)
        if was_working:
            logs.info("peer disconnected", where=where)
        elif self._refusals:
            self._refusals -= 1
        else:  # libzmq has no event for this
            logs.warning("handshake failed: wrong socket type", where=where, expected=_PEERS[self.link.socket].upper())


class Receiver:
    """The socket on which frames arrive."""

    def __init__(self, network: Network, settings: Input, small_messages: bool = False) -> None:
        self.settings = settings
        # libzmq cuts a peer off for a part over this size. Up to it, a message can be refused with its number.
        self.cut_off_bytes = int(max(2 * settings.max_message_mb, 256) * MB)
        self._expects_small = small_messages
        self._small_in_a_row = 0
        limits = {"rcvhwm": self._most_waiting, "maxmsgsize": self.cut_off_bytes}
        self.connection = network.open(settings, linger=1000 if settings.socket == "rep" else 0, **limits)
        self._socket, self._topics = self.connection.socket, [topic.encode() for topic in settings.topics] or [b""]
        if settings.socket == "sub":
            for topic in {*self._topics, TAG_TOPIC} if settings.topics else self._topics:
                self._socket.subscribe(topic)

    @property
    def has_small_messages(self) -> bool:
        """Whether they are declared to be, or as many in a row have been as may then wait."""
        return self._expects_small or self._small_in_a_row >= _WAITING_SMALL_MESSAGES

    @property
    def _most_waiting(self) -> int:
        return _WAITING_SMALL_MESSAGES if self.has_small_messages else _WAITING_FRAMES

    def _note_size(self, parts: Sequence[Part]) -> None:
        before = self._most_waiting
        self._small_in_a_row = self._small_in_a_row + 1 if sum(map(len, parts)) <= _SMALL_BYTES else 0
        if self._most_waiting != before:
            self._socket.rcvhwm = self._most_waiting

    def receive(self) -> tuple[list[Part], list[bytes] | None] | None:
        """A waiting message's parts, which are not copied, and for a request the way back to its sender."""
        try:
            parts: list[Part] = [(part := self._socket.recv(zmq.NOBLOCK, copy=False)).buffer]
        except zmq.Again:
            return None
        while part.more:  # recv_multipart takes twice as long, which counts at 5,000 profiles a second
            parts.append((part := self._socket.recv(copy=False)).buffer)
        self._note_size(parts)
        if self.settings.socket != "rep":
            return parts, None
        body = next((place + 1 for place, each in enumerate(parts[:-1]) if not len(each)), 1)
        return parts[body:], list(map(bytes, parts[:body]))

    def wants(self, parts: Sequence[Part]) -> bool:
        """Tags are taken whatever the topics are."""
        return any(parts[0][: len(topic)] == topic for topic in self._topics) or is_from_a_tag_reader(parts)

    def reply(self, route: list[bytes] | None, parts: Sequence[bytes]) -> None:
        if route:
            self._socket.send_multipart([*route, *parts], zmq.NOBLOCK)
