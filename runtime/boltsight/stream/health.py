"""What operators ask: /healthz, /readyz, Prometheus /metrics, and systemd's notifications."""

import json
import os
import socket
import socketserver
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    Summary,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from boltsight.config import Health, is_local
from boltsight.errors import InputError, printable

# The daemon's loop reports ten times a second, but decoding one large message can take a few.
_STALE_S = 15.0
_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

#: What the daemon counts as it goes.
COUNTS = ("ok", "error", "dropped", "missed", "messages", "ignored", "behind", "reloads", "reload_failures")
#: Metrics that are a status field as it stands.
_COUNTERS = {
    "messages": "Messages taken from the input socket.",
    "received": "Frames received and accounted for: ok + error + dropped.",
    "missed": "Frames that never arrived, by the gaps in their senders' numbers.",
    "ignored": "Messages of other topics, or that carry no frame.",
    "behind": "Frames whose objects were skipped to catch up.",
    "unsent": "Messages that no PUSH consumer took.",
    "reloads": "Reloads that took effect.",
    "reload_failures": "Reloads that failed, and left the old models in use.",
}
_GAUGES = {
    "pending": "Frames received whose results are still to come.",
    "queue_frames": "Frames that wait for a worker.",
    "queue_bytes": "The size of the frames that wait.",
    "queue_limit_bytes": "The most that may wait.",
    "open_passes": "Passes under way.",
    "open_alarms": "Alarms that are not closed.",
    "gpu_unused": "1 if `device: auto` found an NVIDIA driver, and yet a model runs on the CPU.",
    "input_peers": "Senders connected.",
    "output_peers": "Subscribers or consumers connected.",
}
_WEBHOOK_GAUGES = {
    "waiting": "Events that the webhook has yet to deliver.",
    "parked": "Events that the webhook's receiver has refused.",
}


class Vitals(Collector):
    """The latest status, set by the daemon's loop and read by any thread."""

    def __init__(self) -> None:
        self.status: dict[str, Any] = {"state": "starting"}
        self._updated = time.monotonic()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self.stages = Histogram(
            "boltsight_stage_seconds", "Time a frame, by stage.", ["stage"], buckets=_BUCKETS_S, registry=self._registry
        )
        self.coverage = Summary("boltsight_coverage", "Each summary's coverage.", ["of"], registry=self._registry)
        for name in ("fasteners", "surface"):
            self.coverage.labels(name)

    def update(self, status: dict[str, Any]) -> None:
        self.status, self._updated = status, time.monotonic()

    def answer(self, path: str) -> tuple[int, str, bytes]:
        """An HTTP status, a content type and a body."""
        status, alive = self.status, time.monotonic() - self._updated < _STALE_S
        if path == "/metrics":
            return 200, CONTENT_TYPE_LATEST, generate_latest(self._registry)
        if path not in ("/healthz", "/readyz"):
            return 404, "text/plain", b"There are /healthz, /readyz and /metrics.\n"
        good = alive and (path == "/healthz" or status["state"] == "ready")
        return 200 if good else 503, "application/json", json.dumps(status).encode() + b"\n"

    def collect(self) -> Iterator[Metric]:
        status = self.status
        yield GaugeMetricFamily("boltsight_ready", "1 while frames are taken.", status["state"] == "ready")
        if "received" not in status:
            return
        yield from (CounterMetricFamily(f"boltsight_{key}", text, status[key]) for key, text in _COUNTERS.items())
        yield from (GaugeMetricFamily(f"boltsight_{key}", text, status[key]) for key, text in _GAUGES.items())
        age = status["uptime_s"] if status["last_frame_age_s"] is None else status["last_frame_age_s"]
        yield GaugeMetricFamily("boltsight_last_frame_age_seconds", "Since the last frame, or the start.", age)
        for key, text in _WEBHOOK_GAUGES.items():
            yield GaugeMetricFamily(
                f"boltsight_webhook_{key}", text, status["webhook"][key] if status["webhook"] else 0
            )
        yield _by("frames", "Frames.", "outcome", {key: status[key] for key in ("ok", "error", "dropped")})
        yield _by("passes", "Summaries, revised ones included.", "outcome", status["passes"])
        yield _by("outcomes", "Summaries, revised ones included.", "outcome", status["outcomes"])
        yield _by("verdicts", "Verdicts in summaries.", "verdict", status["verdicts"])
        yield _by("diagnoses", "Summaries with something wrong with the whole pass.", "cause", status["diagnoses"])
        unwritten = {name: disk["unwritten"] for name, disk in status["disk"].items()}
        yield _by("unwritten", "Items that the disk did not take.", "file", unwritten)
        models = GaugeMetricFamily("boltsight_model_info", "Models in use.", labels=["task", "provider", "sha256"])
        for task, model in status["models"].items():
            models.add_metric([task, model["provider"], model["sha256"]], 1)
        labels = ["part", "name", "sha256"]
        references = GaugeMetricFamily("boltsight_reference_bolts", "The references in use.", labels=labels)
        for reference in status["references"]:
            references.add_metric([printable(reference[label] or "") for label in labels], reference["bolts"])
        yield from (models, references)


def _by(name: str, text: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"boltsight_{name}", text, labels=[label])
    for value, number in counts.items():
        family.add_metric([value], number)
    return family


def check_address(settings: Health) -> None:
    if settings.address and not (is_local(settings.address) or settings.allow_remote):
        raise InputError(f"health.address {settings.address} is open to the network: set health.allow_remote")


@contextmanager
def serving(vitals: Vitals, address: str) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            code, content_type, body = vitals.answer(self.path.partition("?")[0])
            self.send_response(code)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_: object) -> None:
            """Probes come every few seconds, and would drown the log."""

    # Not HTTPServer, which asks the DNS for its own name.
    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True
        address_family = socket.AF_INET6 if "[" in address else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            """A client that hangs up is no fault of ours."""

    host, _, port = address.rpartition(":")
    try:
        server = Server((host.strip("[]*"), int(port)), Handler)
    except OSError as error:
        raise InputError(f"cannot bind health.address {address}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), name="health", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def notify(state: str) -> None:
    """Tell systemd, if it is listening."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            channel.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
