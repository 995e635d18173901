"""The real command, and a real daemon on loopback with a scanner and a subscriber."""

import json
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zmq

from boltsight.errors import FOUND

COMMAND = str(Path(sysconfig.get_path("scripts")) / "boltsight")

_PATIENCE_S = 300


def run(*words: object) -> None:
    done = subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True)
    if done.returncode not in (0, FOUND):
        raise RuntimeError(f"boltsight {words[0]} failed: {done.stderr}")


def message(array: np.ndarray, header: Mapping[str, object]) -> list[bytes]:
    return [b"scan", json.dumps({**header, "dtype": array.dtype.name, "shape": array.shape}).encode(), array.tobytes()]


@dataclass(frozen=True)
class Client:
    scanner: zmq.Socket
    results: zmq.Socket
    #: The daemon's.
    pid: int

    def send(self, parts: list[bytes]) -> None:
        self.scanner.send_multipart(parts, copy=False)

    def receive(self, wanted: bytes = b"detections") -> dict[str, Any]:
        """The next of a topic. A frame that was not processed is an error, as it would flatter the time."""
        while True:
            topic, text = self.results.recv_multipart()
            body = json.loads(text)
            if topic == b"detections" and body["status"] != "ok":
                raise RuntimeError(f"the daemon did not process a frame: {body}")
            if topic == wanted:
                return body


@contextmanager
def serving(**settings: object) -> Iterator[Client]:
    with zmq.Context() as context, tempfile.TemporaryDirectory() as folder:
        context.linger, context.rcvtimeo, context.sndhwm, context.rcvhwm = 0, 1000 * _PATIENCE_S, 0, 0
        with context.socket(zmq.XPUB) as scanner, context.socket(zmq.SUB) as results:
            results.subscribe(b"")
            source, sink = (f"tcp://127.0.0.1:{s.bind_to_random_port('tcp://127.0.0.1')}" for s in (scanner, results))
            own = {"log": {"level": "warning"}, "history": {"path": folder}}
            (config := Path(folder) / "site.yaml").write_text(json.dumps(own | settings))
            words = ["serve", "--input", source, "--output", sink, "--connect-output", "--config", config]
            with subprocess.Popen([COMMAND, *words], stdout=subprocess.DEVNULL) as daemon:
                try:
                    while not (scanner.poll(200) and results.poll(200)):  # its subscription, and a first status
                        if daemon.poll() is not None:
                            raise RuntimeError(f"the daemon ended with status {daemon.returncode}")
                    yield Client(scanner, results, daemon.pid)
                finally:
                    daemon.terminate()
