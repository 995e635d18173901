"""A real daemon on loopback, in a thread or a process, with a scanner and a subscriber of plain pyzmq."""

import functools
import json
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import yaml
import zmq

from boltsight.config import load_config
from boltsight.stream.daemon import Daemon
from boltsight.stream.demo import free_endpoints
from boltsight_training.simulator import Scanner, pose, random_part, scan

# Far more than anything takes, but for a first compile on a busy machine.
PATIENCE_S = 60
FIRST_START_S = 400


def _axle_cover():
    """With seven M16 bolts; and later from another pose, with one loose and one gone."""
    rng, field = np.random.default_rng(18), (215.0, 205.0)
    sound = random_part(rng, "cover", kind="hex_head", size="M16")
    worn = sound.with_fastener(3, sound.fasteners[3].loosened(80)).with_fastener(6, sound.fasteners[6].removed())
    before = scan(sound, Scanner(pitch=(0.5, 0.6), tilt_deg=5, triangulation_deg=10, field=field), rng)
    after = scan(worn, Scanner(pitch=(0.5, 0.6), tilt_deg=7, toward_deg=250, triangulation_deg=10, field=field), rng)
    return before.points, after.moved(pose(12, -8, 3, yaw=3)).points


BEFORE, AFTER = _axle_cover()
COMMAND = [sys.executable, "-c", "import sys; from boltsight.cli.main import main; sys.exit(main())"]

_PEERS = {"sub": zmq.XPUB, "pull": zmq.PUSH, "rep": zmq.REQ, "pub": zmq.SUB, "push": zmq.PULL}


@functools.cache
def one_bolt():
    """A small frame, with one bolt in it."""
    rng = np.random.default_rng(7)
    part = random_part(rng, "cover", kind="hex_head", size="M16")
    return scan(part, Scanner(aim=tuple(part.fasteners[-1].T_part_top[:2, 3]), field=(56, 56)), rng).points


def message(seq=None, points=None, topic=b"scan", **header):
    points = one_bolt() if points is None else points
    header = {"dtype": str(points.dtype), "shape": points.shape, "units": "mm", "seq": seq} | header
    return [topic, json.dumps(header).encode(), points.tobytes()]


def covered(results):
    return [seq for one in results for seq in range(one["seq"], one["seq"] + one.get("frames", 1))]


def until(condition, seconds=PATIENCE_S):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.02)
    return outcome


class Rig:
    def __init__(self, folder, **settings):
        source, sink, health = free_endpoints(3)
        addresses = {"input": {"endpoint": source}, "output": {"endpoint": sink}, "health": {"address": health[6:]}}
        self.settings = settings | {key: value | settings.get(key, {}) for key, value in addresses.items()}
        self.path, self.log_path = folder / "config.yaml", folder / "log.jsonl"
        self.configure()
        self.context, self.process, self.daemon = zmq.Context(), None, None
        self.context.linger = 0
        self.context.sndtimeo = self.context.rcvtimeo = PATIENCE_S * 1000
        self._sockets, self.inbox = [], {}

    def configure(self, **changes):
        self.settings |= changes
        self.path.write_text(yaml.safe_dump(self.settings))
        self.config = load_config(self.path)

    def start(self, scanner=True, subscriber=True, command=None, **popen):
        """With a `command`, as a process."""
        if command:
            with self.log_path.open("w") as log:
                self.process = subprocess.Popen([*command, "serve", "--config", self.path], stderr=log, **popen)
        else:
            self.daemon = Daemon(self.config, lambda: load_config(self.path))
            self._running = ThreadPoolExecutor(1).submit(self.daemon.run)
        if subscriber:
            self.subscribe()
        until(lambda: self.get("/readyz")[0] == 200 or self._ended(), FIRST_START_S)
        if scanner:
            self.connect_scanner()
        if subscriber:
            until(lambda: self.status()["output_peers"])
            self.next("status")
        return self

    def _ended(self):
        assert not (self.process and self.process.poll() is not None), self.log_path.read_text()
        assert not (self.daemon and self._running.done()), self._running.result()

    def peer(self, link, kind=None, **options):
        socket = self.context.socket(_PEERS[link.socket] if kind is None else kind)
        self._sockets.append(socket)
        for name, value in options.items():
            setattr(socket, name, value)

        def attached():  # a port that was just closed takes a moment to come free
            try:
                return (socket.connect if link.bind else socket.bind)(link.endpoint)
            except zmq.ZMQError:
                return False

        until(attached)
        return socket

    def connect_scanner(self, **options):
        self.scanner = self.peer(self.config.input, **options)
        if self.config.input.socket == "sub":
            self.scanner.recv()

    def subscribe(self, **options):
        subscription = {"subscribe": b""} if self.config.output.socket == "pub" else {}
        self.subscriber = self.peer(self.config.output, **subscription, **options)

    def send(self, *arguments, **keywords):
        self.scanner.send_multipart(message(*arguments, **keywords))

    def ask(self, *arguments, **keywords):
        self.send(*arguments, **keywords)
        return self.next()

    def next(self, topic="detections"):
        deadline = time.monotonic() + PATIENCE_S
        while not self.inbox.get(topic):
            assert time.monotonic() < deadline, f"no {topic} message came"
            self.receive()
        return self.inbox[topic].pop(0)

    def receive(self):
        name, body = self.subscriber.recv_multipart()
        self.inbox.setdefault(name.decode(), []).append(json.loads(body))

    def results_for(self, frames):
        results = []
        while sum(result.get("frames", 1) for result in results) < frames:
            results.append(self.next())
        return results

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://{self.config.health.address}{path}", timeout=PATIENCE_S) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()
        except OSError:
            return None, ""

    def status(self):
        status = json.loads(self.get("/healthz")[1])
        assert status["received"] == status["ok"] + status["error"] + status["dropped"]
        return status

    def stop(self):
        """Returns the exit status."""
        if self.process:
            self.process.terminate()
            return self.process.wait(PATIENCE_S)
        self.daemon.stop()
        return self._running.result(PATIENCE_S)

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        elif self.daemon:
            self.stop()
        self.context.destroy()
