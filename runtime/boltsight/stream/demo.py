"""Two simulated scans of an axle cover, and their way through a real daemon on loopback."""

import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from boltsight.config import Config, Security, load_config
from boltsight.formats.wire.arrays import pack_numpy
from boltsight.formats.wire.results import DETECTIONS, STATUS, parse_result
from boltsight.frame import Frame
from boltsight.result import Result

_SCANS = Path(__file__).with_name("demo_scans.npz")
_STEP_MM = 0.01


def store_scans(before: np.ndarray, after: np.ndarray) -> None:
    """As steps from each point to the next, an axis a row, which is what compresses."""
    first, later = (np.diff(np.rint(points.T / _STEP_MM), prepend=0).astype(np.int32) for points in (before, after))
    np.savez_compressed(_SCANS, before=np.ascontiguousarray(first), after=np.ascontiguousarray(later))


def load_scans() -> tuple[np.ndarray, np.ndarray]:
    """In mm: the sound part, and a later pass in which one bolt is loose and one is missing."""
    with np.load(_SCANS) as stored:
        before, after = ((stored[name].cumsum(axis=1).T * _STEP_MM).astype("f4", "C") for name in ("before", "after"))
    return before, after


def free_endpoints(count: int) -> list[str]:
    """Loopback endpoints that nothing is bound to just now."""
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    endpoints = [f"tcp://127.0.0.1:{server.getsockname()[1]}" for server in servers]
    for server in servers:
        server.close()
    return endpoints


def run_demo(picture: Path, device: str | None = None) -> Result:
    """The daemon's result for the later pass, with the earlier one as its reference."""
    from boltsight.report.picture import scan_picture
    from boltsight.station import Engine

    before, after = load_scans()
    frame, (source, sink) = Frame(after, "mm", seq=0), free_endpoints(2)
    with TemporaryDirectory() as folder:
        np.save(reference := Path(folder, "reference.npy"), before)
        links = {"input": {"endpoint": source}, "output": {"endpoint": sink}}
        stored = {"inspection": {"reference": reference}, "history": {"path": Path(folder)}}
        config = load_config(None, {"units": "mm", "device": device, **stored, **links})
        # The picture needs what is not published, such as which points are a bolt's, so it has a run of its own.
        examined = Engine.load(config).examine(frame)
        if examined.prepared:
            scan_picture(examined.prepared.cloud, examined.result, examined.inspection).save(picture)
        return _through_a_daemon(config, frame)


def _through_a_daemon(config: Config, frame: Frame) -> Result:
    from boltsight.stream.clients import Listener, Sender
    from boltsight.stream.daemon import Daemon
    from boltsight.stream.sockets import Network, counterpart

    daemon = Daemon(config)
    with Network(Security()) as network, ThreadPoolExecutor(1) as thread:
        scanner, listener = Sender(network, counterpart(config.input)), Listener(network, counterpart(config.output))
        running, sent = thread.submit(daemon.run), False
        try:
            while not running.done():
                topic, body = listener.next(timeout_s=1) or (None, {})
                if topic == DETECTIONS:
                    return parse_result(body)
                if topic == STATUS and body["state"] == "ready" and not sent:
                    scanner.wait_for_peer()
                    scanner.send(pack_numpy(frame, "axle-cover"))
                    sent = True
        finally:
            daemon.stop()
        raise RuntimeError(f"the daemon ended early, with status {running.result()}")
