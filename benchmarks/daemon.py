"""From the scanner's socket to the subscriber's, through a real daemon on loopback."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zmq

from benchmarks.scenes import Scene
from benchmarks.start import COMMAND
from benchmarks.timing import table

_SIZES = 100_000, 1_000_000
_LATENCY_S = 12.0
_SUSTAINED_S = 6.0
#: Enough to keep every worker busy while the next frame arrives, and too few to count as falling behind.
_IN_FLIGHT = 3
_PATIENCE_S = 300


@dataclass(frozen=True)
class _Client:
    scanner: zmq.Socket
    results: zmq.Socket

    def send(self, points: np.ndarray) -> None:
        header = json.dumps({"dtype": "float32", "shape": points.shape, "units": "mm"})
        self.scanner.send_multipart([b"scan", header.encode(), points], copy=False)

    def receive(self) -> dict[str, Any]:
        topic = b""
        while topic != b"detections":
            topic, body = self.results.recv_multipart()
        result = json.loads(body)
        if result["status"] != "ok":
            raise RuntimeError(f"the daemon did not process a frame: {result}")
        return result


def measure(scene: Scene) -> Iterator[str]:
    rows = []
    for task in ("bolts", "both"):
        with _serving(task) as client:
            for count in _SIZES:
                points = scene.of_size(count)
                latencies = _latencies_ms(client, points)
                p50, p99 = np.percentile(latencies, [50, 99])
                rate, skips = _sustained(client, points)
                rows.append([task, count, len(latencies), p50, p99, rate, rate * count / 1e6, skips])
    header = ["task", "points", "frames timed", "p50, ms", "p99, ms", "frames/s", "million points/s", "skips"]
    yield table("The daemon, socket to socket", header, rows)


def _latencies_ms(client: _Client, points: np.ndarray) -> list[float]:
    latencies, end = [], time.perf_counter() + _LATENCY_S
    while (start := time.perf_counter()) < end:
        client.send(points)
        client.receive()
        latencies.append(1000 * (time.perf_counter() - start))
    return latencies


def _sustained(client: _Client, points: np.ndarray) -> tuple[float, int]:
    """Frames a second with the daemon never idle, and in how many frames it left out a task that was asked for."""
    start, sent, received, skips = time.perf_counter(), 0, 0, 0
    while (sending := time.perf_counter() - start < _SUSTAINED_S) or received < sent:
        if sending and sent - received < _IN_FLIGHT:
            client.send(points)
            sent += 1
        else:
            skips += any(reason != "not requested" for reason in client.receive()["skipped"].values())
            received += 1
    return received / (time.perf_counter() - start), skips


@contextmanager
def _serving(task: str) -> Iterator[_Client]:
    with zmq.Context() as context, tempfile.TemporaryDirectory() as folder:
        (config := Path(folder) / "quiet.yaml").write_text("log: {level: warning}")
        context.linger, context.rcvtimeo = 0, 1000 * _PATIENCE_S
        with context.socket(zmq.XPUB) as scanner, context.socket(zmq.SUB) as results:
            results.subscribe(b"")
            source, sink = (f"tcp://127.0.0.1:{s.bind_to_random_port('tcp://127.0.0.1')}" for s in (scanner, results))
            words = ["serve", "--input", source, "--output", sink, "--connect-output", "--task", task]
            with subprocess.Popen([COMMAND, *words, "--config", config], stdout=subprocess.DEVNULL) as daemon:
                try:
                    while not (scanner.poll(200) and results.poll(200)):  # its subscription, and a first status
                        if daemon.poll() is not None:
                            raise RuntimeError(f"the daemon ended with status {daemon.returncode}")
                    yield _Client(scanner, results)
                finally:
                    daemon.terminate()
