"""The threads that do slow work for the daemon's loop, and the bell by which they wake it."""

import socket
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

from boltsight.config import Config
from boltsight.errors import InputError
from boltsight.stream import logs
from boltsight.stream.backlog import Backlog, Ticket, failed
from boltsight.stream.engine import Engine


class Bell:
    """Wakes a poll, from any thread or a signal handler."""

    def __init__(self) -> None:
        self._heard, self._rung = socket.socketpair()
        self._heard.setblocking(False)
        self._rung.setblocking(False)

    def fileno(self) -> int:
        return self._heard.fileno()

    def ring(self) -> None:
        with suppress(OSError):
            self._rung.send(b"!")

    def clear(self) -> None:
        with suppress(BlockingIOError):
            self._heard.recv(4096)

    def close(self) -> None:
        self._heard.close()
        self._rung.close()


def load_engine(get_config: Callable[[], Config], bell: Bell) -> Future[tuple[Config, Engine]]:
    """Load and warm up in the background, while frames and status messages go on."""
    future: Future[tuple[Config, Engine]] = Future()

    def load() -> None:
        try:
            engine = Engine(config := get_config())
            engine.warm_up()
            future.set_result((config, engine))
        except Exception as error:
            future.set_exception(error)
        bell.ring()

    threading.Thread(target=load, name="load", daemon=True).start()
    return future


class Workers:
    """With two, one frame's serial steps overlap the next one's kernels. Each frame sees one engine throughout."""

    def __init__(self, count: int, engine: Engine, backlog: Backlog, bell: Bell) -> None:
        self.engine, self._backlog, self._bell = engine, backlog, bell
        #: Frames in a row that failed for a cause that is not the sender's.
        self.failures = 0
        for number in range(count):
            threading.Thread(target=self._run, name=f"worker-{number}", daemon=True).start()

    def _run(self) -> None:
        while ticket := self._backlog.take():
            self._process(ticket)
            self._bell.ring()

    def _process(self, ticket: Ticket) -> None:
        frame, inspection = ticket.frame, None
        waited_ms = round(1000 * (time.monotonic() - ticket.arrived), 2)
        try:
            result, inspection = self.engine.process(frame, ticket.reference, ticket.behind)
            result, self.failures = replace(result, timings_ms={**result.timings_ms, "queue": waited_ms}), 0
        except InputError as error:
            result = failed(frame, str(error))
        except Exception as error:
            logs.error("detection failed", seq=frame.seq, traceback=traceback.format_exc())
            result, self.failures = failed(frame, f"detection failed: {error!r}"), self.failures + 1
        self._backlog.finish(ticket, result, inspection)
