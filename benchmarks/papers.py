"""The two papers' own comparisons: the filters, and the samplers."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.scenes import CROP, Scene
from benchmarks.timing import race, table
from boltsight import geometry

#: A clean neighbourhood with more curvature than this holds an edge.
_EDGE = 0.02


def measure(scene: Scene) -> Iterator[str]:
    points = scene.of_size(CROP)
    header = ["filter", "ms", "error on flats, mm", "error at edges, mm"]
    yield table(f"Filters, {CROP:,} points", header, _filters(points))
    header = ["sampler", "samples", "ms", "mean gap, mm", "widest gap, mm", "share on the most curved 2%"]
    yield table(f"Samplers, {CROP:,} points", header, _samplers(points))


def _filters(points: np.ndarray) -> Iterator[tuple[object, ...]]:
    """The time is on the scene. The errors need the true surface, so they are on a step, 3 mm high, made here."""
    along, y = np.mgrid[-20:23:0.25, -20:20:0.25].reshape(2, -1)
    clean = np.c_[np.minimum(along, 0) + np.maximum(along - 3, 0), y, np.clip(along, 0, 3)].astype(np.float32)
    noisy = clean + np.random.default_rng(0).normal(0, 0.05, clean.shape).astype(np.float32)
    edge = geometry.normals(clean)[1] > _EDGE

    def errors(result: np.ndarray) -> list[float]:
        x, _, z = result.T
        floor, top = np.hypot(np.maximum(x, 0), z), np.hypot(np.minimum(x, 0), z - 3)
        distances = np.min([floor, top, np.hypot(x, z - np.clip(z, 0, 3))], axis=0)
        return [np.sqrt(np.mean(distances[where] ** 2)) for where in (~edge, edge)]

    yield "none", "", *errors(noisy)
    filters = {"plain guided filter": geometry.guided_filter, "AWGF": geometry.awgf}
    times = race(*(partial(smooth, points) for smooth in filters.values()))
    for (name, smooth), time in zip(filters.items(), times, strict=True):
        yield name, time, *errors(smooth(noisy))


def _samplers(points: np.ndarray) -> Iterator[tuple[object, ...]]:
    curvature = geometry.normals(points)[1]
    curved = curvature >= np.quantile(curvature, 0.98)
    for count in (512, 1024, 2048):
        samplers = {
            "FPS": partial(geometry.farthest_points, points, count),
            "FFPS-kp, curvature given": partial(geometry.ffps_kp, points, count, curvature),
            "FFPS-kp": partial(geometry.ffps_kp, points, count),
            "Monte Carlo": partial(geometry.monte_carlo, points, count),
        }
        for (name, sample), time in zip(samplers.items(), race(*samplers.values(), runs=5), strict=True):
            chosen = sample()
            gaps = np.sqrt(geometry.nearest(points[chosen], points, 1)[1])
            yield name, count, time, gaps.mean(), gaps.max(), f"{curved[chosen].mean():.1%}"
