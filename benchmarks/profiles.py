"""What a wide scanner's profiles cost a daemon: while nothing passes, where they come one by one, and on disk."""

import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import zstandard
from PIL import Image

from benchmarks.scenes import HeightMap, Scene
from benchmarks.serving import Client, message, run, serving
from benchmarks.timing import table
from boltsight.formats.compression import Packer

_COLUMNS, _RATE_HZ, _BLOCK_ROWS = 3200, 5000, 200
_GRID = {"units": "mm", "scale": (0.4, 0.5, 0.01), "offset": (-640, 0, 0)}
# The daemon has learnt the background, and ended the pass that its first view began.
_SETTLING_S, _TIMEOUT_S = 4.0, 1.0
_SECONDS = 10.0
_SINGLES = 30_000


def measure(_: Scene) -> Iterator[str]:
    roof = np.random.default_rng(0).normal(20_000, 3, (_BLOCK_ROWS, _COLUMNS)).astype(np.uint16)
    with tempfile.TemporaryDirectory() as name:
        inspection = {"parts": {"car": str(_reference(Path(name)))}, "pass_timeout_s": _TIMEOUT_S}
        settings = {"task": "inspect", "inspection": inspection, "record": {"path": f"{name}/run.mcap"}}
        rows = []
        for view, heights in (("empty", np.zeros_like(roof)), ("a roof", roof)):
            with serving(**settings) as client:
                rows.append([view, 100 * _idle_share(client, heights)])
        yield table(
            f"Idle blocks of {_COLUMNS:,} columns, {_RATE_HZ:,} profiles a second", ["view", "% of a core"], rows
        )
        rows = []
        for columns, record in product((640, _COLUMNS), ({}, settings["record"])):
            with serving(**settings | {"record": record}, wire={"content": "profile"}) as client:
                rows.append([columns, "yes" if record else "no", *_singles_a_second(client, roof[0, :columns])])
        header = ["columns", "recorded", "profiles/s", "for each second of the daemon's CPU time"]
        yield table("Single profiles through the socket, in a pass of a part that has no reference", header, rows)
    header = ["bytes a point", "times smaller", "by zstd alone", "million points for each second of CPU time"]
    yield table("A vehicle's blocks in a recording", header, [_compression(HeightMap.of_vehicle(4).steps)])


def _compression(heights: np.ndarray) -> list[float]:
    blocks = [heights[row : row + _BLOCK_ROWS].tobytes() for row in range(0, len(heights), _BLOCK_ROWS)]
    packer, start_s = Packer(), time.process_time()
    size = sum(len(packer.pack([block])) for block in blocks)
    rate = heights.size / (time.process_time() - start_s) / 1e6
    alone = sum(len(zstandard.compress(block, 1)) for block in blocks)
    return [size / heights.size, heights.nbytes / size, heights.nbytes / alone, rate]


def _reference(folder: Path) -> Path:
    scan = HeightMap.of_vehicle(1)
    Image.fromarray(scan.steps).save(folder / "car.png")
    run("reference", folder / "car.png", "--out", folder / "car.yaml", *scan.flags)
    return folder / "car.yaml"


def _cpu_s(client: Client) -> float:
    return sum(psutil.Process(client.pid).cpu_times()[:2])


def _idle_share(client: Client, heights: np.ndarray) -> float:
    """Of a core, at the scanner's own pace."""
    block_s, start, settled = _BLOCK_ROWS / _RATE_HZ, time.perf_counter(), None
    for seq in range(round((_SETTLING_S + _SECONDS) / block_s)):
        time.sleep(max(0, start + seq * block_s - time.perf_counter()))
        if settled is None and seq * block_s >= _SETTLING_S:
            settled = time.perf_counter(), _cpu_s(client)
        client.send(message(heights, _GRID | {"content": "profiles", "seq": seq, "stamp_ns": int(seq * block_s * 1e9)}))
    assert settled
    return (_cpu_s(client) - settled[1]) / (time.perf_counter() - settled[0])


def _singles_a_second(client: Client, heights: np.ndarray) -> tuple[int, int]:
    """All are sent at once. They are received, decoded, numbered and stacked, but not inspected."""
    told = _GRID | {"pass": "A", "part": "another"}
    messages = [message(heights, told | {"seq": seq, "y": seq / 2}) for seq in range(_SINGLES)]
    start, start_cpu_s = time.perf_counter(), _cpu_s(client)
    for parts in (*messages, message(np.empty((0, 2)), told | {"seq": _SINGLES, "pass_end": True})):
        client.scanner.send_multipart(parts)
    while client.results.recv_multipart()[0] != b"pass":
        pass
    seconds, cpu_s = time.perf_counter() - start, _cpu_s(client) - start_cpu_s
    if (received := client.receive(b"status")["messages"]) != _SINGLES + 1:
        raise RuntimeError(f"the daemon took {received:,} of {_SINGLES + 1:,} messages")
    return int(round(_SINGLES / seconds, -2)), int(round(_SINGLES / cpu_s, -2))
