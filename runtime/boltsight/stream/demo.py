"""A simulated train, and its way through a real daemon on loopback."""

import json
import socket
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from boltsight.config import Config, Security, load_config
from boltsight.formats.heightmap import ScaledFrame, grid_points
from boltsight.formats.wire.arrays import pack_numpy
from boltsight.formats.wire.header import TAG_TOPIC, Part
from boltsight.formats.wire.results import PASS, STATUS, parse_verdicts
from boltsight.frame import NO_POINTS, Frame

#: In mm: between columns, between rows at the nominal speed, and of a step in height.
SCALE = (0.55, 0.55, 0.025)
#: The coach has a bogie, parts that move, and dirt. The van is rigid and clean.
COACH, VAN = "coach", "van"

_SCANS = Path(__file__).with_name("demo_scans.npz")
_BLOCK_ROWS = 200
# On the scanner's clock, which runs with its blocks.
_BLOCK_NS = 10**8
# The view is empty for so many profiles at a coupling.
_COUPLING_ROWS = 800


@dataclass(frozen=True)
class DemoVehicle:
    """Height maps of uint16."""

    #: Passes while it was sound.
    sound: Sequence[np.ndarray]
    #: A later pass from the other side, with a loose bolt, a lost wire and a stone.
    worn: np.ndarray


def store_scans(vehicles: Mapping[str, DemoVehicle]) -> None:
    """By part."""
    maps = {f"{part} {at}": each for part, own in vehicles.items() for at, each in enumerate([*own.sound, own.worn])}
    packed: dict[str, Any] = {name: _packed(each) for name, each in maps.items()}
    np.savez_compressed(_SCANS, **packed)


def load_scans(part: str) -> DemoVehicle:
    with np.load(_SCANS) as stored:
        *sound, worn = (_unpacked(stored[name]) for name in stored if name.startswith(part))
    return DemoVehicle(sound, worn)


def _packed(heights: np.ndarray) -> np.ndarray:
    """The low and the high bytes of the steps along each row, which compress well: few steps have a high one."""
    steps = np.diff(heights, prepend=np.uint16(0)) + np.uint16(128)
    return np.array([steps % 256, steps // 256], np.uint8)


def _unpacked(packed: np.ndarray) -> np.ndarray:
    low, high = packed.astype(np.uint16)
    return np.asarray((256 * high + low - np.uint16(128)).cumsum(axis=1, dtype=np.uint16))


def frame_of(heights: np.ndarray) -> Frame:
    return ScaledFrame(grid_points(heights, SCALE, (0, 0, 0), ()), "mm", "the bundled scan")


def with_new_noise(heights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A scan that comes again unchanged would be diagnosed as a frozen scanner."""
    return np.where(heights, heights + rng.integers(-1, 2, heights.shape), 0).astype(np.uint16)


def sound_scan() -> Frame:
    return frame_of(load_scans(VAN).sound[0])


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


def run_demo(picture: Path, device: str | None = None) -> list[dict[str, Any]]:
    """The daemon's summaries of a train that has no labels. Its last vehicle, the coach, is drawn.

    Its vehicles have passed once before, in the other order and with tags.
    """
    from boltsight.inspection import Observation, Verdicts, make_reference
    from boltsight.reference import save_reference
    from boltsight.report.part_picture import reference_picture

    vehicles = {part: load_scans(part) for part in (VAN, COACH)}
    with TemporaryDirectory() as folder:
        paths = {part: Path(folder, f"{part}.yaml") for part in vehicles}
        config = demo_config(Path(folder), device, {"parts": paths})
        pipeline = config.pipeline()
        for part, own in vehicles.items():
            reference = make_reference(pipeline, map(frame_of, own.sound), with_sites=False)
            save_reference(reference, paths[part])
        with DemoStation(config) as station:
            station.send_train([vehicles[COACH].sound[-1], vehicles[VAN].sound[-1]], tags=["car 101", "car 102"])
            summaries = station.send_train([each.worn for each in vehicles.values()])
    findings, changes = parse_verdicts(summaries[-1])
    seen = [Observation(finding, bolt.head) for finding, bolt in zip(findings, reference.bolts, strict=False)]
    reference_picture(reference, Verdicts(seen, changes)).save(picture)
    return summaries


def blocks_of(heights: np.ndarray, names: Mapping[str, Any]) -> Iterator[Frame]:
    """With a `pass` among the names, the last one ends it."""
    for row in range(0, len(heights), _BLOCK_ROWS):
        end = {"pass_end": row + _BLOCK_ROWS >= len(heights)} if "pass" in names else {}
        header = {"content": "profiles", "scale": SCALE, **names, **end}
        yield Frame(heights[row : row + _BLOCK_ROWS], "mm", header=header)


class DemoScanner:
    """Makes the messages of a bridge and a tag reader."""

    def __init__(self, start_ns: int = 0) -> None:
        self._start_ns, self._seq = start_ns, 0

    @property
    def now_ns(self) -> int:
        return self._start_ns + self._seq * _BLOCK_NS

    def message(self, block: Frame) -> list[Part]:
        parts = pack_numpy(replace(block, seq=self._seq, stamp_ns=self.now_ns), "underside")
        self._seq += 1
        return parts

    def train(
        self, scans: Sequence[np.ndarray], tags: Sequence[str] = (), pass_id: str | None = None
    ) -> Iterator[list[Part]]:
        """Only profiles, and a tag for each vehicle if there are any."""
        named = {"pass": pass_id} if pass_id else {}
        for heights, tag in zip_longest(scans, tags):
            for number, block in enumerate(blocks_of(np.pad(heights, [(0, _COUPLING_ROWS), (0, 0)]), {})):
                if tag and number == len(heights) // _BLOCK_ROWS // 2:
                    yield [TAG_TOPIC, json.dumps({"vehicle": tag, "stamp_ns": self.now_ns}).encode()]
                yield self.message(replace(block, header={**block.header, **named}))
        yield self.message(Frame(NO_POINTS, "mm", header={**named, "pass_end": True}))


class DemoStation:
    """A daemon in a thread, with a scanner and a subscriber. It is ready once it has been entered."""

    def __init__(self, config: Config) -> None:
        self._config, self._source = config, DemoScanner()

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
        self._scanner.send(self._source.message(block))

    def send_train(self, scans: Sequence[np.ndarray], tags: Sequence[str] = ()) -> list[dict[str, Any]]:
        """Returns the vehicles' summaries."""
        for parts in self._source.train(scans, tags):
            self._scanner.send(parts)
        return [self.next(PASS) for _ in scans]

    def next(self, wanted: bytes) -> dict[str, Any]:
        while not self._running.done():
            topic, body = self._listener.next(timeout_s=1) or (None, {})
            if topic == wanted:
                return body
        raise RuntimeError(f"the daemon ended early, with status {self._running.result()}")
