"""Detection by the kind of scene and its size: in Python beside one neighbour search, and by the command."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from pykdtree.kdtree import KDTree

from benchmarks.scenes import Scene, cluttered, crowded
from benchmarks.serving import run
from benchmarks.timing import race, table
from boltsight import Pipeline

_SIZES = 100_000, 3_000_000
#: The command gets this many points in all, as copies of one file.
_IN_FILES = 12_000_000


def measure(scene: Scene) -> Iterator[str]:
    bolts, both, rows = Pipeline("bolts"), Pipeline("both"), []
    for name, each in (("crowded", crowded()), ("cluttered", cluttered()), ("plain", scene)):
        for count in _SIZES:
            points = each.of_size(count)
            calls = [partial(pipeline.detect, points, "mm") for pipeline in (bolts, both)]
            alone, with_objects, peer = race(*calls, lambda points=points: KDTree(points).query(points, 16), runs=3)
            rates = [count / ms / 1000 for ms in (alone, with_objects)]
            rows.append([name, count, len(calls[0]().bolts or ()), *rates, peer / alone, _command_rate(points)])
    header = ["scene", "points", "bolts", "task bolts", "task both", "ratio", "`detect --task bolts`"]
    yield table("Scenes, in million points a second", header, rows)


def _command_rate(points: np.ndarray) -> float:
    """From launch to exit."""
    with tempfile.TemporaryDirectory() as folder:
        for copy in range(_IN_FILES // len(points)):
            np.save(Path(folder, f"{copy}.npy"), points)
        (ms,) = race(partial(run, "detect", folder, "--units", "mm", "--task", "bolts", "--json"), runs=1)
    return _IN_FILES / ms / 1000
