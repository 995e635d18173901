"""What ten times the points cost, on an even surface, at uneven density, and where most points are duplicates."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.scenes import Scene, duplicates, lidar
from benchmarks.timing import race, table
from boltsight import Pipeline, geometry

_SMALL, _LARGE = 200_000, 2_000_000


def measure(scene: Scene) -> Iterator[str]:
    kinds = {"scan": scene.of_size, "lidar": lidar, "duplicates": partial(duplicates, scene)}
    pairs = [(make(_SMALL), make(_LARGE)) for make in kinds.values()]
    steps = [[geometry.spacing(points) for points in pair] for pair in pairs]
    pipeline = Pipeline()
    work: dict[str, Callable[[np.ndarray, float], object]] = {
        "16 neighbours": lambda points, _: geometry.knn(points, 16),
        "FPS to 2,048": lambda points, _: geometry.farthest_points(points, 2048),
        "clusters at 3.3 spacings": lambda points, step: geometry.euclidean_clusters(points, 3.3 * step),
        "voxels of 6 spacings": lambda points, step: geometry.voxel_grid(points, 6 * step),
        "whole frame": lambda points, _: pipeline.detect(points, "mm"),
    }

    def cell(call: Callable[[np.ndarray, float], object], pair: tuple[np.ndarray, ...], spacings: list[float]) -> str:
        small, large = race(*(partial(call, *each) for each in zip(pair, spacings, strict=True)), runs=3)
        return f"{large / small:.1f} ({large:,.0f} ms)"

    rows = ([name, *(cell(call, *each) for each in zip(pairs, steps, strict=True))] for name, call in work.items())
    yield table(f"Time at {_LARGE:,} points over time at {_SMALL:,}", ["work", *kinds], rows)
