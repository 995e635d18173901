"""Overload a real daemon on loopback, with bad messages, scanner restarts and reloads, and account for every frame.

    python -m benchmarks.soak [--minutes 20]

Prints a Markdown table, and exits 1 on a crash, a frame that is not in exactly one result, or memory that grows.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import zmq

from benchmarks.memory import Memory
from boltsight.stream.demo import free_endpoints
from boltsight_training.simulator import Scan, Scanner, random_part, scan

OVERLOAD, BAD_SHARE = 2.0, 0.05
RESTARTS, RELOADS = 10, 12
PATIENCE_S = 600


class Bench:
    """The daemon, with a scanner before it and a subscriber behind it."""

    def __init__(self, folder: Path, frame: Scan) -> None:
        (self.source, sink), self.frame, self.bolts = free_endpoints(2), frame.points, len(frame.bolts)
        self.context, self.log = zmq.Context(), folder / "log.jsonl"
        self.context.linger = 0
        self.results = self.context.socket(zmq.SUB)
        self.results.rcvhwm = 0
        self.results.connect(sink)
        self.results.subscribe(b"")
        command = [Path(sys.executable).with_name("boltsight"), "serve", "--input", self.source, "--output", sink]
        with self.log.open("w") as log:
            self.daemon = subprocess.Popen([*command, "--journal", folder / "results.jsonl"], stderr=log)
        self.scanner: zmq.Socket | None = None
        self.status: dict = {}
        #: By (the scanner's life, number): how often it was sent, and how many results cover it.
        self.sent, self.covered, self.outcomes = Counter(), Counter(), Counter()
        self.life = self.seq = 0

    def restart_scanner(self) -> None:
        """Its numbers begin again. `pass` says which life a result belongs to, since dropped ones carry it too."""
        if self.scanner:
            self.wait(lambda: self.status["messages"] == self.sent.total())
            self.scanner.close()
            self.listen(0.3)
        self.scanner = self.context.socket(zmq.XPUB)
        self.scanner.bind(self.source)
        self.wait(lambda: self.scanner.poll(0))
        self.life, self.seq = self.life + 1, 0

    def send(self, fault: int | None = None) -> None:
        header = {"dtype": "float32", "shape": self.frame.shape, "units": "mm", "seq": self.seq, "pass": self.life}
        if fault is not None and fault >= 4:
            self.scanner.send_multipart([[b"scan"], [b"scan", b"{", b""]][fault - 4])
            self.sent[None] += 1
            return
        faults = ({"dtype": "object"}, {"shape": [10**12, 3]}, {"units": "cubits"}, {"shape": [5, 3]})
        header |= {} if fault is None else faults[fault]
        self.scanner.send_multipart([b"scan", json.dumps(header).encode(), self.frame], copy=False)
        self.sent[self.life, self.seq] += 1
        self.seq += 1

    def listen(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.results.poll(max(0, deadline - time.monotonic()) * 1000):
            topic, body = self.results.recv_multipart()
            if topic == b"status":
                self.status = json.loads(body)
            else:
                self._note(json.loads(body))

    def wait(self, condition) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            if self.daemon.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The daemon crashed or hangs (status {self.daemon.poll()}):\n{self.log.read_text()[-3000:]}")
            self.listen(0.005)

    def _note(self, result: dict) -> None:
        frames = result.get("frames", 1)
        if result["seq"] is None:
            self.covered[None] += frames
        else:
            self.covered.update((result["header"]["pass"], result["seq"] + n) for n in range(frames))
        self.outcomes[result["status"]] += frames
        self.outcomes["skipped"] += "behind" in result["skipped"].get("objects", "")


def simulated_frame() -> Scan:
    """An axle cover, at a pitch that gives a profiler's usual 1.2 million points."""
    rng = np.random.default_rng(7)
    return scan(random_part(rng, "cover", "hex_head", "M16"), Scanner(pitch=(0.17, 0.19), field=(215, 205)), rng)


def sustainable_rate(bench: Bench, seconds: float) -> float:
    """Frames a second with both tasks, while three frames are always under way."""
    start, before = time.monotonic(), bench.covered.total()
    while time.monotonic() - start < seconds:
        bench.send()
        bench.wait(lambda: bench.sent.total() - bench.covered.total() < 3)
    bench.wait(lambda: bench.sent.total() == bench.covered.total())
    return (bench.covered.total() - before) / (time.monotonic() - start)


def soak(bench: Bench, rate: float, seconds: float) -> Memory:
    rng, memory = np.random.default_rng(0), Memory(bench.daemon.pid)
    start, frames, restarts, reloads = time.monotonic(), 0, 0, 0
    while (share := (time.monotonic() - start) / seconds) < 1:
        bench.wait(lambda: bench.daemon.poll() is None)
        if share * RESTARTS > restarts + 0.5:
            bench.restart_scanner()
            restarts += 1
        if share * RELOADS > reloads + 0.25:
            bench.daemon.send_signal(signal.SIGHUP)
            reloads += 1
        bench.send(int(rng.integers(6)) if rng.random() < BAD_SHARE else None)
        frames += 1
        memory.sample(share)
        bench.listen(start + frames / rate - time.monotonic())
    return memory


def run(bench: Bench, minutes: float) -> bool:
    bench.restart_scanner()
    sustainable_rate(bench, 1)
    sustained = sustainable_rate(bench, min(30, 10 * minutes))
    sent_before, outcomes_before = bench.sent.total(), bench.outcomes.copy()
    memory = soak(bench, OVERLOAD * sustained, 60 * minutes)
    bench.wait(lambda: bench.status["messages"] == bench.sent.total())
    bench.daemon.terminate()
    exit_status = bench.daemon.wait(60)
    bench.listen(1)

    outcomes, sent = bench.outcomes - outcomes_before, bench.sent.total() - sent_before
    unaccounted = (bench.sent - bench.covered).total() + (bench.covered - bench.sent).total()
    points, status = len(bench.frame), bench.status
    rows = {
        "Frame": f"{points:,} points and {bench.bolts} bolts, simulated",
        "Sustained, both tasks": f"{sustained:.2f} frames/s ({sustained * points / 1e6:.1f} M points/s)",
        "Sent": f"{sent:,} messages in {minutes:g} min ({sent / minutes / 60:.2f}/s), {BAD_SHARE:.0%} of them bad",
        "Scanner restarts, reloads": f"{bench.life - 1}, {status['reloads']} ({status['reload_failures']} failed)",
        "`ok`": f"{outcomes['ok']:,}, of which {outcomes['skipped']:,} skipped objects",
        "`error`, `dropped`": f"{outcomes['error']:,}, {outcomes['dropped']:,}",
        "Not in exactly one result": f"{unaccounted:,}",
        **memory.rows,
        "Exit status on SIGTERM": exit_status,
    }
    print("| Soak | Measured |\n|---|---|", *(f"| {name} | {value} |" for name, value in rows.items()), sep="\n")
    balanced = status["received"] == status["ok"] + status["error"] + status["dropped"] == bench.sent.total()
    return balanced and not (unaccounted or exit_status or status["reload_failures"]) and memory.is_flat


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), simulated_frame())
        try:
            return 0 if run(bench, minutes) else 1
        finally:
            bench.daemon.kill()


if __name__ == "__main__":
    sys.exit(main())
