"""Two simulated passes of a vehicle, and the later one's way through a real daemon on loopback."""

import socket
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from boltsight.config import Config, Security, load_config
from boltsight.formats.heightmap import ScaledFrame, grid_points
from boltsight.formats.wire.arrays import pack_numpy
from boltsight.formats.wire.results import PASS, STATUS, parse_verdicts
from boltsight.frame import Frame

#: In mm: between columns, between rows at the nominal speed, and of a step in height.
SCALE = (0.55, 0.55, 0.025)

_SCANS = Path(__file__).with_name("demo_scans.npz")
_BLOCK_ROWS = 200


def store_scans(before: np.ndarray, after: np.ndarray) -> None:
    """Height maps of uint16, as the steps along each row, which is what compresses."""
    steps = [np.diff(each, prepend=np.uint16(0)) for each in (before, after)]
    np.savez_compressed(_SCANS, before=steps[0], after=steps[1])


def load_scans() -> tuple[np.ndarray, np.ndarray]:
    """The sound vehicle; and a later pass at an uneven speed, with a loose bolt, a lost wire and a stone."""
    with np.load(_SCANS) as stored:
        before, after = (stored[name].cumsum(axis=1, dtype=np.uint16) for name in ("before", "after"))
    return before, after


def sound_scan() -> Frame:
    return ScaledFrame(grid_points(load_scans()[0], SCALE, (0, 0, 0), ()), "mm", "the bundled scan")


def free_endpoints(count: int) -> list[str]:
    """Loopback endpoints that nothing is bound to just now."""
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    endpoints = [f"tcp://127.0.0.1:{server.getsockname()[1]}" for server in servers]
    for server in servers:
        server.close()
    return endpoints


def demo_config(folder: Path, device: str | None, inspection: Mapping[str, Any], **more: Any) -> Config:
    source, sink = free_endpoints(2)
    links = {"input": {"endpoint": source, "socket": "pull"}, "output": {"endpoint": sink}}
    stored = {"inspection": inspection, "history": {"path": folder}}
    return load_config(None, {"units": "mm", "task": "inspect", "device": device, **stored, **links, **more})


def run_demo(picture: Path, device: str | None = None) -> dict[str, Any]:
    """The daemon's summary of the later pass, with the earlier one as its reference."""
    from boltsight.inspection import Observation, Verdicts, make_reference
    from boltsight.reference import save_reference
    from boltsight.report.part_picture import reference_picture

    with TemporaryDirectory() as folder:
        config = demo_config(Path(folder), device, {"reference": (path := Path(folder, "car.yaml"))})
        save_reference(reference := make_reference(config.pipeline(), [sound_scan()], with_sites=False), path)
        with DemoStation(config) as station:
            for block in blocks_of(load_scans()[1], {"pass": "demo"}):
                station.send(block)
            summary = station.next(PASS)
    findings, changes = parse_verdicts(summary)
    seen = [Observation(finding, bolt.head) for finding, bolt in zip(findings, reference.bolts, strict=False)]
    reference_picture(reference, Verdicts(seen, changes)).save(picture)
    return summary


def blocks_of(heights: np.ndarray, names: Mapping[str, Any]) -> Iterator[Frame]:
    for row in range(0, len(heights), _BLOCK_ROWS):
        header = {"content": "profiles", "scale": SCALE, **names, "pass_end": row + _BLOCK_ROWS >= len(heights)}
        yield Frame(heights[row : row + _BLOCK_ROWS], "mm", header=header)


class DemoStation:
    """A daemon in a thread, with a scanner and a subscriber. It is ready once it has been entered."""

    def __init__(self, config: Config) -> None:
        self._config, self._numbers = config, count()

    def __enter__(self) -> Self:
        from boltsight.stream.clients import Listener, Sender
        from boltsight.stream.daemon import Daemon
        from boltsight.stream.sockets import Network, counterpart

        config, daemon = self._config, Daemon(self._config)
        with ExitStack() as resources:
            network = resources.enter_context(Network(Security()))
            self._scanner = Sender(network, counterpart(config.input))
            self._listener = Listener(network, counterpart(config.output))
            self._running = resources.enter_context(ThreadPoolExecutor(1)).submit(daemon.run)
            resources.callback(daemon.stop)
            while self.next(STATUS)["state"] != "ready":
                pass
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def send(self, block: Frame) -> None:
        self._scanner.send(pack_numpy(replace(block, seq=next(self._numbers)), "underside"))

    def next(self, wanted: bytes) -> dict[str, Any]:
        while not self._running.done():
            topic, body = self._listener.next(timeout_s=1) or (None, {})
            if topic == wanted:
                return body
        raise RuntimeError(f"the daemon ended early, with status {self._running.result()}")
