"""Two simulated passes of a vehicle, and the later one's way through a real daemon on loopback."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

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


def run_demo(picture: Path, device: str | None = None) -> dict[str, Any]:
    """The daemon's summary of the later pass, with the earlier one as its reference."""
    from boltsight.inspection import Observation, Verdicts, make_reference
    from boltsight.reference import save_reference
    from boltsight.report.part_picture import reference_picture

    source, sink = free_endpoints(2)
    with TemporaryDirectory() as folder:
        links = {"input": {"endpoint": source, "socket": "pull"}, "output": {"endpoint": sink}}
        stored = {"inspection": {"reference": (path := Path(folder, "car.yaml"))}, "history": {"path": Path(folder)}}
        config = load_config(None, {"units": "mm", "task": "inspect", "device": device, **stored, **links})
        save_reference(reference := make_reference(config.pipeline(), [sound_scan()], with_sites=False), path)
        summary = _through_a_daemon(config, _blocks(load_scans()[1]))
    findings, changes = parse_verdicts(summary)
    seen = [Observation(finding, bolt.head) for finding, bolt in zip(findings, reference.bolts, strict=False)]
    reference_picture(reference, Verdicts(seen, changes)).save(picture)
    return summary


def _blocks(heights: np.ndarray) -> Iterator[Frame]:
    for seq, row in enumerate(range(0, len(heights), _BLOCK_ROWS)):
        header = {"content": "profiles", "scale": SCALE, "pass": "demo", "pass_end": row + _BLOCK_ROWS >= len(heights)}
        yield Frame(heights[row : row + _BLOCK_ROWS], "mm", seq=seq, header=header)


def _through_a_daemon(config: Config, blocks: Iterator[Frame]) -> dict[str, Any]:
    from boltsight.stream.clients import Listener, Sender
    from boltsight.stream.daemon import Daemon
    from boltsight.stream.sockets import Network, counterpart

    daemon = Daemon(config)
    with Network(Security()) as network, ThreadPoolExecutor(1) as thread:
        scanner, listener = Sender(network, counterpart(config.input)), Listener(network, counterpart(config.output))
        running = thread.submit(daemon.run)
        try:
            while not running.done():
                topic, body = listener.next(timeout_s=1) or (None, {})
                if topic == PASS:
                    return body
                for block in blocks if topic == STATUS and body["state"] == "ready" else ():
                    scanner.send(pack_numpy(block, "underside"))
        finally:
            daemon.stop()
        raise RuntimeError(f"the daemon ended early, with status {running.result()}")
