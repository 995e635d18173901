"""From the scanner's socket to the subscriber's, through a real daemon on loopback."""

import time
from collections.abc import Iterator

import numpy as np

from benchmarks.scenes import HeightMap, Scene, cluttered, crowded
from benchmarks.serving import Client, message, serving
from benchmarks.timing import table

_SMALL, _LARGE = 100_000, 1_000_000
_SECONDS = 5.0
#: Enough to keep every worker busy while the next frame arrives, and too few to count as falling behind.
_IN_FLIGHT = 3


def measure(scene: Scene) -> Iterator[str]:
    def points(name: str, each: Scene, count: int) -> tuple[str, int, list[bytes]]:
        return name, count, message(each.of_size(count), {"units": "mm"})

    grid = HeightMap.of_vehicle(0.8)
    large = [points("crowded", crowded(), _LARGE), points("plain", scene, _LARGE)]
    frames = {
        "bolts": [
            *large,
            points("cluttered", cluttered(), _LARGE),
            points("crowded", crowded(), _SMALL),
            ("crowded, as a height map", grid.count, message(grid.steps, grid.header("height_map"))),
        ],
        "both": large,
    }
    rows = []
    for task, cases in frames.items():
        with serving(task=task) as client:
            for name, count, parts in cases:
                latencies, (rate, skips) = _latencies_ms(client, parts), _sustained(client, parts)
                rows.append([task, name, count, np.median(latencies), max(latencies), rate * count / 1e6, skips])
    header = ["task", "scene", "points", "median, ms", "slowest, ms", "million points/s", "skips"]
    yield table("The daemon, socket to socket", header, rows)


def _latencies_ms(client: Client, parts: list[bytes]) -> list[float]:
    latencies, end = [], time.perf_counter() + _SECONDS
    while (start := time.perf_counter()) < end:
        client.send(parts)
        client.receive()
        latencies.append(1000 * (time.perf_counter() - start))
    return latencies


def _sustained(client: Client, parts: list[bytes]) -> tuple[float, int]:
    """Frames a second with the daemon never idle, and in how many frames it left out a task that was asked for."""
    start, sent, received, skips = time.perf_counter(), 0, 0, 0
    while (sending := time.perf_counter() - start < _SECONDS) or received < sent:
        if sending and sent - received < _IN_FLIGHT:
            client.send(parts)
            sent += 1
        else:
            skips += any(reason != "not requested" for reason in client.receive()["skipped"].values())
            received += 1
    return received / (time.perf_counter() - start), skips
