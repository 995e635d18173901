"""The whole frame by stage, and the peak memory of a process that does nothing else."""

import multiprocessing
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.scenes import Scene
from benchmarks.timing import table
from boltsight import Pipeline, Result

_RUNS = {100_000: 15, 1_000_000: 7, 10_000_000: 3}


def measure(scene: Scene) -> Iterator[str]:
    outcomes = [_in_a_new_process(scene.of_size(count), runs) for count, runs in _RUNS.items()]
    stages = sorted(outcomes[-1][0], key=lambda stage: stage == "total")
    times, found, peaks, providers = zip(*outcomes, strict=True)
    rows = [
        *([f"{stage}, ms", *(each.get(stage, "") for each in times)] for stage in stages),
        ["million points a second", *(n / each["total"] / 1000 for n, each in zip(_RUNS, times, strict=True))],
        ["bolts and objects found", *found],
        ["peak memory, MB", *peaks],
        ["400 MB + 100 bytes a point", *(400 + count // 10_000 for count in _RUNS)],
    ]
    yield table(f"A whole frame, both tasks, on {providers[0]}", ["points", *(f"{n:,}" for n in _RUNS)], rows)


def _in_a_new_process(points: np.ndarray, runs: int) -> tuple[dict[str, float], str, float, str]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "frame.npy", points)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_detect, path, runs).result()


def _detect(path: Path, runs: int) -> tuple[dict[str, float], str, float, str]:
    points, pipeline = np.load(path), Pipeline()
    found = _found(pipeline.detect(points, "mm"))
    timings = [pipeline.detect(points, "mm").timings_ms for _ in range(runs)]
    medians = {stage: float(np.median([each[stage] for each in timings])) for stage in timings[0]}
    return medians, found, _peak_mb(), pipeline.models["bolts"].provider


def _found(result: Result) -> str:
    return ", ".join("skipped" if each is None else str(len(each)) for each in (result.bolts, result.objects))


def _peak_mb() -> float:
    """Linux only. `ru_maxrss` would include the peak of the parent, which survives an exec."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
