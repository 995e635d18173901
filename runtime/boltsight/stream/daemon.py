"""The daemon's loop. It alone touches the sockets, the station and the counts.

libzmq receives in its own thread, this loop decodes and publishes, workers detect, and other threads write to disk.
"""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import zmq

from boltsight.config import MB, Config
from boltsight.console.server import check_console, serving_console, url_of
from boltsight.console.site import Depot
from boltsight.database import check_sqlite
from boltsight.errors import FAILED
from boltsight.formats.wire.results import DETECTIONS, STATUS
from boltsight.history import FILE, History
from boltsight.history.schema import PURPOSE
from boltsight.station import Engine, FrameJob, Station
from boltsight.stream import logs
from boltsight.stream.backlog import MAX_JOBS, Backlog
from boltsight.stream.disk import Journal, Spool, check_writable
from boltsight.stream.evidence import EvidenceKeeper
from boltsight.stream.health import COUNTS, Vitals, check_address, notify, serving
from boltsight.stream.intake import Incoming, Intake, make_decoder, receipt
from boltsight.stream.outlet import Outlet
from boltsight.stream.publisher import Publisher
from boltsight.stream.reloading import load_engine, needing_a_restart, reread_config
from boltsight.stream.sockets import TICK_MS, Network
from boltsight.stream.storage import Storage
from boltsight.stream.webhook import Webhook
from boltsight.stream.workers import WakeUp, Workers

STOPPED = "the daemon stopped"

_STATUS_S = 1.0
# Reading gives way this often, so that a flood cannot keep results from going out.
_READ_S = 0.02
# A turn of the loop costs as much as several single profiles. So they are left to gather for this long.
_GATHER_S = 0.003
_LAST_READ_S = 1.0
# Long enough for one more try at a history that has failed.
_LAST_WRITE_S = 3.0


class Daemon:
    """Making one checks the settings and opens nothing. `reread` gives the config for a reload.

    A daemon goes on with the passes that the last one of its `name` left open. By default that is its input.
    """

    def __init__(self, config: Config, reread: Callable[[], Config] | None = None, name: str | None = None) -> None:
        self._config, self._reread, self._name = config, reread or (lambda: config), name or config.input.endpoint
        self._network, self._decoder = Network(config.security, config.input, config.output), make_decoder(config)
        check_address(config.health)
        for path in filter(None, (config.journal.path, config.record.path)):
            check_writable(path)
        check_console(config)
        if config.inspection.paths or config.inspection.folder or config.console.address:
            check_sqlite(PURPOSE)
            check_writable(config.history.folder / FILE, "; set history.path")
        self._webhook, self._depot = Webhook(config) if config.webhook.url else None, Depot(config)
        self._storage: Storage | None = None
        self._reload_error: str | None = None
        self._backlog = Backlog(config.queue.max_mb * MB, config.pushes_back, config.queue.behind_s)
        self._counts: Counter[str] = Counter()
        self._vitals, self._wake_up = Vitals(), WakeUp()
        self._workers = Workers(self._backlog, self._wake_up, config.queue)
        self._station: Station | None = None
        self._intake: Intake | None = None
        self._evidence: EvidenceKeeper | None = None
        self._loading: Future[tuple[Config, Engine]] | None = None
        self._spools: dict[str, Spool] = {}
        self._state, self._started, self._status_due = "starting", time.monotonic(), 0.0
        self._vitals_due = 0.0
        self._stop_asked = self._reload_asked = self._was_edited = False

    def stop(self) -> None:
        """Safe in any thread or signal handler, as is `reload`."""
        self._stop_asked = True
        self._wake_up.send()

    def reload(self) -> None:
        self._reload_asked = True
        self._wake_up.send()

    def _take_up_edit(self) -> None:
        self._was_edited = True
        self._wake_up.send()

    def run(self, heartbeat: Callable[[], None] = lambda: None) -> int:
        """Serve until stopped. Returns 0, or FAILED to ask for a restart. Once ready, it calls `heartbeat` often."""
        self._heartbeat = heartbeat
        with ExitStack() as self._resources:
            self._open()
            self._loading = load_engine(lambda: self._config, None, self._wake_up.send)
            while not (self._stop_asked or self._workers.fault):
                self._swap_engine()
                self._step()
            return self._wind_down()

    def _open(self) -> None:
        config, resources = self._config, self._resources
        resources.enter_context(closing(self._wake_up))
        resources.enter_context(self._network)
        if path := config.journal.path:
            journal = Journal(path, config.journal.max_mb * MB, config.journal.keep)
            self._spools["journal"] = resources.enter_context(closing(Spool("journal", lambda: journal)))
        if path := config.record.path:
            self._evidence = resources.enter_context(closing(EvidenceKeeper(path, config, self._decoder.settings())))
            self._spools |= self._evidence.spools
        self._outlet = Outlet(self._network, config.output, self._spools.get("journal"))
        self._publisher = Publisher(self._outlet, self._vitals, self._counts)
        if config.health.address:
            resources.enter_context(serving(self._vitals, config.health.address))
        if config.console.address:
            station = self._open_storage().history.station
            self._vitals.update(self._status())
            self._depot.own_status = lambda: {station: self._vitals.status}
            resources.enter_context(serving_console(self._depot))
        console = config.console.address and url_of(config)
        logs.info("starting", output=config.output.endpoint, health=config.health.address, console=console)

    @property
    def _accepting(self) -> bool:
        return self._backlog.accepting and self._station is not None and self._station.pending_jobs < MAX_JOBS

    def _step(self) -> None:
        poller, intake = zmq.Poller(), self._intake if self._state == "ready" else None
        poller.register(self._wake_up.fileno(), zmq.POLLIN)
        if intake and self._accepting:
            poller.register(intake.receiver.connection.socket, zmq.POLLIN)
        poller.poll(TICK_MS)
        self._wake_up.clear()
        if intake and self._station:
            self._read_for_a_while(intake, self._station)
            if cut_off := intake.watch():
                self._arrive(cut_off, self._station)
            self._station.tick(now_ns := time.time_ns())
            if self._evidence:
                self._evidence.tick(now_ns)
        self._workers.watch()
        self._publish()

    def _read_for_a_while(self, intake: Intake, station: Station) -> None:
        deadline = time.monotonic() + _READ_S
        # A requester sends no more until it has its reply.
        gathers = intake.receiver.has_small_messages and self._config.input.socket != "rep"
        has_read = False
        while self._accepting and time.monotonic() < deadline:
            if self._read(intake, station):
                has_read = True
            elif gathers and has_read:
                time.sleep(_GATHER_S)
                has_read = False
            else:
                return

    def _read(self, intake: Intake, station: Station) -> bool:
        """Take one message, if one waits. A request is answered at once unless its result is to be the reply."""
        if (message := intake.next_message()) is None:
            return False
        own, route, config = self._arrive(message, station), message.route, self._config
        if route and own and config.input.reply == "result" and config.wire.format != "open3d":
            self._publisher.replies[own] = partial(intake.receiver.reply, route)
        elif route:
            intake.receiver.reply(route, receipt(config, own.refusal if own else None))
        return True

    def _arrive(self, message: Incoming, station: Station) -> FrameJob | None:
        own = station.arrive(message.arrival) if message.arrival else None
        if self._evidence and message.parts:
            heard = station.last_heard if station.engine.references else None
            self._evidence.recording.add(message.parts, message.received_ns, message.arrival, heard)
        return own

    def _dispatch(self, job: FrameJob) -> None:
        self._counts["arrived"] += job.received
        self._backlog.add(job)

    def _publish(self) -> None:
        events = self._publisher.due(self._station.collect() if self._station else [])
        self._publisher.count(events)
        self._outlet.connection.watch()
        now = time.monotonic()
        if events or now >= min(self._status_due, self._vitals_due):
            self._vitals.update(self._status())
            self._vitals_due = now + TICK_MS / 1000
        self._publisher.send(events)
        if now >= self._status_due:
            status = self._vitals.status
            if self._station:  # the first load may hold the GIL for minutes, while TensorRT builds
                self._heartbeat()
            self._status_due = time.monotonic() + _STATUS_S
            self._outlet.publish(STATUS, status | {"results": self._outlet.numbers[DETECTIONS]})
            notify("WATCHDOG=1")
            if self._storage:
                self._storage.writer.status = status

    def _status(self) -> dict[str, Any]:
        now, intake, backlog, station = time.monotonic(), self._intake, self._backlog, self._station
        received = sum(self._counts[key] for key in ("ok", "error", "dropped"))
        disks: dict[str, Spool | History] = {
            **self._spools,
            **({"history": self._storage.history} if self._storage else {}),
        }
        return {
            "state": self._state,
            "stamp_ns": time.time_ns(),
            "input": self._config.input.endpoint,
            "uptime_s": round(now - self._started, 1),
            "last_frame_age_s": round(now - intake.last_arrival, 1) if intake and intake.last_arrival else None,
            "scanners": intake.scanners if intake else [],
            "received": received,
            **{key: self._counts[key] for key in COUNTS},
            "pending": self._counts["arrived"] - received,
            "queue_frames": backlog.waiting,
            "queue_bytes": backlog.bytes,
            "queue_limit_bytes": int(self._config.queue.max_mb * MB),
            "input_peers": intake.receiver.connection.peers if intake else 0,
            "output_peers": self._outlet.connection.peers,
            "unsent": self._outlet.unsent,
            "open_passes": station.open_passes if station else 0,
            **self._publisher.status,
            **(self._storage.status if self._storage else {"open_alarms": 0, "webhook": None}),
            "reload_error": self._reload_error,
            "disk": {name: {"unwritten": disk.unwritten, "error": disk.error} for name, disk in disks.items()},
            "models": station.engine.models if station else {},
            "gpu_unused": int(bool(station and station.engine.gpu_unused)),
            "references": station.engine.described_references if station else [],
        }

    def _swap_engine(self) -> None:
        if self._station and self._loading is None and (self._reload_asked or self._was_edited):
            # An edit from a console loads the references again, but no config that nobody has asked to be loaded.
            reread = self._reread if self._reload_asked else lambda: self._depot.config
            self._reload_asked = self._was_edited = False
            in_use = self._station.engine
            self._loading = load_engine(partial(reread_config, reread, in_use), in_use, self._wake_up.send)
        if self._loading is None or not self._loading.done():
            return
        loading, self._loading = self._loading, None
        if self._station is None:
            return self._start(loading.result()[1])
        try:
            config, engine = loading.result()
            storage = self._storage_for(engine)
        except Exception as error:
            self._counts["reload_failures"] += 1
            self._reload_error = str(error)
            return logs.error("reload failed: the old models and references stay in use", error=str(error))
        self._station.reload(engine, config)
        if self._evidence:
            self._evidence.use(engine, config)
        self._attach_storage(self._station, storage)
        self._depot.config, self._depot.engine, self._reload_error = config, engine, None
        self._counts["reloads"] += 1
        fixed = needing_a_restart(self._config, config)
        logs.info(
            "reloaded", models=engine.models, references=engine.described_references, needs_a_restart=fixed or None
        )

    def _open_storage(self) -> Storage:
        if self._storage is None:
            storage = Storage(self._config, self._name, self._webhook, self._wake_up.send, self._take_up_edit)
            self._storage = self._resources.enter_context(closing(storage))
        return self._storage

    def _storage_for(self, engine: Engine) -> Storage | None:
        """Only where this is the first engine that inspects."""
        was_inspecting = self._state == "ready" and self._station and self._station.engine.references
        return self._open_storage() if engine.references and not was_inspecting else None

    def _attach_storage(self, station: Station, storage: Storage | None) -> None:
        if storage:
            storage.hand_to(station, self._evidence)
            self._publisher.keep(storage)
            logs.info("history opened", path=storage.history.path, open_passes=station.open_passes)

    def _start(self, engine: Engine) -> None:
        """Everything is warm, so frames may come."""
        config = self._config
        self._intake = Intake(self._network, config, self._decoder, self._counts)
        if self._evidence:
            self._evidence.use(engine, config)
        self._station = Station(engine, config, self._dispatch)
        self._depot.engine = engine
        self._attach_storage(self._station, self._storage_for(engine))
        self._workers.start()
        self._state, self._status_due = "ready", 0.0
        self._vitals.update(self._status())
        loaded = {"models": engine.models, "references": engine.described_references}
        logs.info("ready", input=config.input.endpoint, **loaded, not_on_the_gpu=engine.fallback)
        if config.inspection.folder and not engine.references:
            logs.warning("no type is known yet, so nothing is inspected", folder=config.inspection.folder)
        notify("READY=1")

    def _wind_down(self) -> int:
        """Take in what has already arrived, finish what time allows, and report the rest."""
        self._state, self._status_due = "stopping", 0.0
        deadline = time.monotonic() + self._config.queue.drain_s
        notify("STOPPING=1")
        if self._intake and self._station:
            self._close_intake(self._intake, self._station)
            while not self._workers.fault and self._station.pending_jobs and time.monotonic() < deadline:
                self._step()
        fault = self._workers.fault
        self._backlog.close(f"{STOPPED}: {fault}" if fault else STOPPED)
        self._publish()
        deadline = time.monotonic() + _LAST_WRITE_S
        while self._publisher.is_busy or (self._publisher.unstored and time.monotonic() < deadline):
            self._step()
        fault = self._tell_of_the_unstored() or fault
        self._state, self._status_due = "stopped", 0.0
        self._publish()
        self._outlet.finish()
        self._publisher.note_sent()
        status = self._status()
        totals = {key: status[key] for key in ("received", "ok", "error", "dropped", "missed", "passes")}
        (logs.error if fault else logs.info)("stopped", fault=fault, **totals)
        return FAILED if fault else 0

    def _tell_of_the_unstored(self) -> str | None:
        """Returns the fault, where alarms are lost."""
        fault = None
        for summary in self._publisher.unstored:
            if self._storage and summary in self._storage.history.in_reserve:
                logs.error("a pass is not stored yet, and the next start raises its alarms", **logs.of_a_pass(summary))
            else:
                logs.pass_given_up(summary)
                fault = "the history could not store some passes"
        return fault

    def _close_intake(self, intake: Intake, station: Station) -> None:
        connection, deadline = intake.receiver.connection, time.monotonic() + _LAST_READ_S
        while time.monotonic() < deadline and connection.socket.poll(TICK_MS // 2):
            self._read(intake, station)
        station.stop(now_ns := time.time_ns())
        if self._evidence:
            self._evidence.end(now_ns)
        if self._config.input.socket != "rep":  # which still owes replies
            connection.close()
