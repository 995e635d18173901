"""Send unlabelled trains to a real daemon that records them, while its console is used and its webhook is served.

    python -m benchmarks.soak_trains [--minutes 20]

Prints a Markdown table, and exits 1 on a lost or misnamed vehicle, an event that is not posted, or growing memory.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np

from benchmarks.memory import Memory
from benchmarks.serving import Client, serving
from benchmarks.timing import table
from boltsight import Pipeline
from boltsight.inspection import make_reference
from boltsight.reference import save_reference
from boltsight.stream.demo import COACH, VAN, DemoScanner, frame_of, free_endpoints, load_scans, with_new_noise

_RELOADS = 8
# Between two trains.
_PAUSE_S = 1.0
_WORN_SHARE = 0.3
_TAGGED_SHARE = 0.5
# So small that the recordings reach their limit early on.
_RECORDING = {"max_mb": 20, "max_gb": 0.1}
_PAGES = "now", "trains", "vehicles", "report", "alarms?closed=true&limit=50"


class Receiver(ThreadingHTTPServer):
    """Of the webhook."""

    def __init__(self) -> None:
        self.event_ids = event_ids = set[str]()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                event_ids.add(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["event_id"])
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_: object) -> None:
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Line:
    """The demo's two vehicles, in trains of any order, and somebody who works through the alarms."""

    def __init__(self, client: Client, console: str) -> None:
        self._client, self._console, self._opener = client, console, build_opener(ProxyHandler({}))
        self._scanner, self._rng = DemoScanner(time.time_ns()), np.random.default_rng(0)
        self._vehicles = {part: load_scans(part) for part in (VAN, COACH)}
        self.counts = Counter[str]()
        self.event_ids = set[str]()

    def send_train(self, *, is_first: bool) -> None:
        """The first one is sound, and has its tags."""
        rng, parts = self._rng, self._rng.permutation(list(self._vehicles)).tolist()
        scans = []
        for own in map(self._vehicles.get, parts):
            is_worn = not is_first and rng.random() < _WORN_SHARE
            scans.append(with_new_noise(own.worn if is_worn else own.sound[rng.integers(len(own.sound))], rng))
        names = [f"{part} 1" for part in parts]
        for message in self._scanner.train(scans, names if is_first or rng.random() < _TAGGED_SHARE else ()):
            self._client.send(message)
        for part, name in zip(parts, names, strict=True):
            summary = self.listen_for(b"pass")
            self.counts["vehicles"] += 1
            self.counts["misnamed"] += (summary["part"], summary["vehicle"]) != (part, name)
        self.counts["points"] += sum(map(np.count_nonzero, scans))

    def listen_for(self, wanted: bytes) -> dict[str, Any]:
        """Revisions of a summary are passed over."""
        while True:
            topic, text = self._client.results.recv_multipart()
            body = json.loads(text)
            if topic == b"alarm":
                self.event_ids.add(body["event_id"])
            self.counts["failed"] += topic == b"detections" and body["status"] != "ok"
            if topic == wanted and body.get("revision", 1) == 1:
                return body

    def use_console(self) -> None:
        for page in _PAGES:
            self._ask(page)
        for alarm in json.loads(self._ask("alarms"))[:1]:
            self._ask(f"alarms/{alarm['id']}/after.jpg")
            self._ask(f"alarms/{alarm['id']}/dismiss", {"by": "soak", "note": "to be reopened"})
            self._ask(f"alarms/{alarm['id']}/reopen", {"by": "soak"})

    def _ask(self, path: str, body: dict[str, str] | None = None) -> bytes:
        data = body and json.dumps(body).encode()
        self.counts["requests"] += 1
        request = Request(f"http://{self._console}/api/{path}", data, {"Content-Type": "application/json"})
        with self._opener.open(request, timeout=60) as answer:
            return answer.read()


def _references(folder: Path) -> dict[str, str]:
    pipeline, paths = Pipeline("inspect"), {part: folder / f"{part}.yaml" for part in (VAN, COACH)}
    for part, path in paths.items():
        save_reference(make_reference(pipeline, map(frame_of, load_scans(part).sound), with_sites=False), path)
    return {part: str(path) for part, path in paths.items()}


def run(client: Client, console: str, receiver: Receiver, minutes: float) -> bool:
    line, memory, start, reloads = Line(client, console), Memory(client.pid), time.monotonic(), 0
    while (share := (time.monotonic() - start) / 60 / minutes) < 1:
        line.send_train(is_first=not line.counts)
        line.use_console()
        if share * _RELOADS > reloads + 0.5:
            os.kill(client.pid, signal.SIGHUP)
            reloads += 1
        time.sleep(_PAUSE_S)
        memory.sample(share)
    for _ in range(5):  # the last events are on their way
        status = line.listen_for(b"status")
    counts, unposted = line.counts, len(line.event_ids - receiver.event_ids)
    unwritten = sum(disk["unwritten"] for disk in status["disk"].values())
    rows = {
        "Vehicles, simulated": f"{counts['vehicles']:,} in {minutes:g} min, {counts['points'] // 10**6:,} M points",
        "Given the wrong type or name": counts["misnamed"],
        "Frames that failed, and writes that did": f"{counts['failed']}, {unwritten}",
        "Requests to the console": counts["requests"],
        "Alarm events, and those not posted": f"{len(line.event_ids):,}, {unposted}",
        "Reloads": f"{status['reloads']} ({status['reload_failures']} failed)",
        **memory.rows,
    }
    print(table("A soak with trains", ["what", "measured"], rows.items()))
    is_wrong = counts["misnamed"] or counts["failed"] or unposted or unwritten or status["reload_failures"]
    return memory.is_flat and bool(line.event_ids) and not is_wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    minutes = parser.parse_args().minutes
    console = free_endpoints(1)[0].removeprefix("tcp://")
    with tempfile.TemporaryDirectory() as folder, Receiver() as receiver:
        settings = {
            "task": "inspect",
            "inspection": {"parts": _references(Path(folder))},
            "console": {"address": console},
            "webhook": {"url": f"http://127.0.0.1:{receiver.server_port}"},
            "record": {"path": f"{folder}/run.mcap", **_RECORDING},
        }
        with serving(**settings) as client:
            return 0 if run(client, console, receiver, minutes) else 1


if __name__ == "__main__":
    sys.exit(main())
