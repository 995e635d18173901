"""The daemon's loop. It alone touches the sockets and the counts, so each frame is accounted for in one place.

libzmq receives in its own thread, this loop decodes and publishes, workers detect, and spools write to disk.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from itertools import groupby
from typing import Any

import zmq

from boltsight.config import MB, Config
from boltsight.errors import InputError
from boltsight.formats.wire.profiles import Seams
from boltsight.formats.wire.results import DETECTIONS, PASS, STATUS
from boltsight.stream import logs
from boltsight.stream.backlog import Backlog, Ticket, failed, merge_dropped
from boltsight.stream.disk import Journal, Spool, check_writable, spool_recording
from boltsight.stream.engine import BEHIND, Engine
from boltsight.stream.health import COUNTS, Vitals, check_address, notify, serving
from boltsight.stream.intake import Intake, make_decoder
from boltsight.stream.outlet import Outlet
from boltsight.stream.passes import Passes
from boltsight.stream.sockets import TICK_MS, Network
from boltsight.stream.workers import Bell, Workers, load_engine

STOPPED = "the daemon stopped"

_STATUS_S = 1.0
# Reading gives way this often, so that a flood cannot keep results from going out.
_READ_S = 0.02
_LAST_READ_S = 1.0
_RELOADED = {"task", "device", "threads", "invalid_markers", "files", "bolts", "objects", "gpu", "inspection"}


class Daemon:
    """Making one checks the settings and opens nothing. `reread` gives the config for a reload."""

    def __init__(self, config: Config, reread: Callable[[], Config] | None = None) -> None:
        self._config, self._reread = config, reread or (lambda: config)
        self._network, self._decoder = Network(config.security, config.input, config.output), make_decoder(config)
        check_address(config.health)
        for path in filter(None, (config.journal.path, config.record.path)):
            check_writable(path)
        self._backlog = Backlog(config.queue.max_mb * MB, config.pushes_back, config.queue.behind_s)
        self._passes, self._seams = Passes(config.inspection.pass_timeout_s), Seams()
        self._counts: Counter[str] = Counter()
        self._vitals, self._bell = Vitals(), Bell()
        self._intake: Intake | None = None
        self._workers: Workers | None = None
        self._loading: Future[tuple[Config, Engine]] | None = None
        self._spools: dict[str, Spool] = {}
        self._state, self._started, self._status_due = "starting", time.monotonic(), 0.0
        self._stop_asked = self._reload_asked = False

    def stop(self) -> None:
        """Safe in any thread or signal handler, as is `reload`."""
        self._stop_asked = True
        self._bell.ring()

    def reload(self) -> None:
        self._reload_asked = True
        self._bell.ring()

    def run(self, heartbeat: Callable[[], None] = lambda: None) -> int:
        """Serve until stopped. Returns 0, or 1 where a restart is needed. Once ready, it calls `heartbeat` often."""
        self._heartbeat = heartbeat
        with ExitStack() as resources:
            self._open(resources)
            self._loading = load_engine(lambda: self._config, self._bell)
            while not (self._stop_asked or self._fault()):
                self._swap_engine()
                self._turn()
            return self._wind_down()

    def _open(self, resources: ExitStack) -> None:
        config = self._config
        resources.enter_context(closing(self._bell))
        resources.enter_context(self._network)
        if path := config.journal.path:
            journal = Journal(path, config.journal.max_mb * MB, config.journal.keep)
            self._spools["journal"] = resources.enter_context(closing(Spool("journal", lambda: journal)))
        if recording := spool_recording(config.record, self._decoder.settings()):
            self._spools["record"] = resources.enter_context(closing(recording))
        self._outlet = Outlet(self._network, config.output, self._spools.get("journal"))
        if config.health.address:
            resources.enter_context(serving(self._vitals, config.health.address))
        logs.info("starting", output=config.output.endpoint, health=config.health.address)

    def _turn(self) -> None:
        poller = zmq.Poller()
        poller.register(self._bell.fileno(), zmq.POLLIN)
        if self._intake and self._state == "ready" and self._backlog.accepting:
            poller.register(self._intake.receiver.connection.socket, zmq.POLLIN)
        poller.poll(TICK_MS)
        self._bell.clear()
        if self._intake and self._state == "ready":
            deadline = time.monotonic() + _READ_S
            while self._backlog.accepting and time.monotonic() < deadline and self._read(self._intake):
                pass
            self._admit(self._intake.watch())
        self._passes.expire()
        self._publish()

    def _read(self, intake: Intake) -> bool:
        tickets = intake.next_message()
        self._admit(tickets or ())
        return tickets is not None

    def _admit(self, tickets: Iterable[Ticket]) -> None:
        for ticket in tickets:
            try:
                ticket.reference = self._workers.engine.reference_for(ticket.frame) if self._workers else None
            except InputError as error:
                ticket.result = ticket.result or failed(ticket.frame, str(error))
            self._counts["arrived"] += ticket.received
            self._passes.arrive(ticket)
            self._backlog.add(ticket)

    def _publish(self) -> None:
        tickets = self._backlog.collect()
        for ticket in tickets:
            self._count(ticket)
            self._passes.settle(ticket)
        self._outlet.connection.watch()
        self._vitals.update(status := self._status())
        self._send(tickets)
        for summary in self._passes.summaries():
            self._outlet.publish(PASS, summary)
        self._outlet.send_waiting()
        if time.monotonic() >= self._status_due:
            self._status_due = time.monotonic() + _STATUS_S
            self._outlet.publish(STATUS, status | {"results": self._outlet.numbers[DETECTIONS]})
            notify("WATCHDOG=1")
            if self._workers:  # the first load may hold the GIL for minutes, while TensorRT builds
                self._heartbeat()

    def _count(self, ticket: Ticket) -> None:
        result = ticket.result
        assert result is not None
        self._counts[result.status if ticket.received else "missed"] += result.frames or 1
        self._counts["behind"] += result.skipped.get("objects") == BEHIND
        for stage, milliseconds in result.timings_ms.items():
            self._vitals.stages.labels(stage).observe(milliseconds / 1000)
        if result.status != "ok":
            logs.warning(f"frame {result.status}", where=result.reason, seq=result.seq, error=result.error)

    def _send(self, tickets: list[Ticket]) -> None:
        """A request is owed a result of its own; otherwise a run of dropped frames shares one."""
        for awaited, group in groupby(tickets, lambda ticket: ticket if ticket.route else None):
            for result in merge_dropped(ticket.result for ticket in group if ticket.result):
                message = self._outlet.publish(DETECTIONS, self._seams.once(result).to_dict())
                if awaited and self._intake:
                    self._intake.receiver.reply(awaited.route, message)

    def _status(self) -> dict[str, Any]:
        now, intake, backlog = time.monotonic(), self._intake, self._backlog
        return {
            "state": self._state,
            "stamp_ns": time.time_ns(),
            "uptime_s": round(now - self._started, 1),
            "last_frame_age_s": round(now - intake.last_arrival, 1) if intake and intake.last_arrival else None,
            "received": self._counts["arrived"] - backlog.pending,
            **{key: self._counts[key] for key in COUNTS},
            "pending": backlog.pending,
            "queue_frames": backlog.waiting,
            "queue_bytes": backlog.bytes,
            "queue_limit_bytes": int(self._config.queue.max_mb * MB),
            "input_peers": intake.receiver.connection.peers if intake else 0,
            "output_peers": self._outlet.connection.peers,
            "unsent": self._outlet.unsent,
            "disk": {name: {"unwritten": disk.unwritten, "error": disk.error} for name, disk in self._spools.items()},
            "models": self._workers.engine.models if self._workers else {},
        }

    def _swap_engine(self) -> None:
        if self._loading is None and self._reload_asked:
            self._reload_asked, self._loading = False, load_engine(self._reread, self._bell)
        if self._loading is None or not self._loading.done():
            return
        loading, self._loading = self._loading, None
        if self._workers is None:
            self._start(loading.result()[1])
        elif error := loading.exception():
            self._counts["reload_failures"] += 1
            logs.error("reload failed: the old models and references stay in use", error=str(error))
        else:
            config, self._workers.engine = loading.result()
            self._passes.timeout_s = config.inspection.pass_timeout_s
            self._counts["reloads"] += 1
            fixed = [key for key, value in config if key not in _RELOADED and value != getattr(self._config, key)]
            logs.info("reloaded", models=self._workers.engine.models, needs_a_restart=fixed or None)

    def _start(self, engine: Engine) -> None:
        """Everything is warm, so frames may come."""
        config = self._config
        self._intake = Intake(self._network, config, self._decoder, self._spools.get("record"), self._counts)
        self._workers = Workers(config.queue.workers, engine, self._backlog, self._bell)
        self._state, self._status_due = "ready", 0.0
        self._vitals.update(self._status())
        logs.info("ready", input=config.input.endpoint, models=engine.models, not_on_the_gpu=engine.fallback)
        notify("READY=1")

    def _fault(self) -> str | None:
        queue = self._config.queue
        if self._backlog.running_for(queue.stuck_s):
            return f"a frame was stuck for {queue.stuck_s:g} s"
        if self._workers and self._workers.failures >= queue.max_failures:
            return f"detection failed for {queue.max_failures} frames in a row"
        return None

    def _wind_down(self) -> int:
        """Take in what has already arrived, finish what time allows, and report the rest."""
        self._state, self._status_due = "stopping", 0.0
        deadline = time.monotonic() + self._config.queue.drain_s
        notify("STOPPING=1")
        self._close_intake()
        while not (fault := self._fault()) and not self._backlog.empty and time.monotonic() < deadline:
            self._turn()
        reason = f"{STOPPED}: {fault}" if fault else STOPPED
        self._backlog.close(reason, self._backlog.running_for(self._config.queue.stuck_s))
        self._passes.end_all()
        self._state, self._status_due = "stopped", 0.0
        self._publish()
        self._outlet.finish()
        totals = {key: self._status()[key] for key in ("received", "ok", "error", "dropped", "missed")}
        (logs.error if fault else logs.info)("stopped", fault=fault, **totals)
        return int(bool(fault))

    def _close_intake(self) -> None:
        if not (intake := self._intake):
            return
        connection, deadline = intake.receiver.connection, time.monotonic() + _LAST_READ_S
        while time.monotonic() < deadline and connection.socket.poll(TICK_MS // 2):
            self._read(intake)
        self._admit(intake.finish())
        if self._config.input.socket != "rep":  # which still owes replies
            connection.close()
