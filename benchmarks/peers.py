"""Each kernel beside its peers on one crop, with a check that they give the same answer."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import fpsample
import numpy as np
import open3d
import pykdtree.kdtree
import scipy.spatial

from benchmarks.scenes import CROP, Scene
from benchmarks.timing import race, table
from boltsight import geometry
from boltsight.threads import thread_count

Call = Callable[[], Any]
Rows = Iterator[tuple[object, ...]]


def measure(scene: Scene) -> Iterator[str]:
    points = scene.of_size(CROP)
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points.astype(float)))
    step = geometry.spacing(points)
    contests = _neighbours, _sampling, _normals, _grouping, _plane
    rows = (row for contest in contests for row in contest(points, cloud, step))
    header = ["kernel", "boltsight, ms", "peer", "peer, ms", "ratio", "agreement"]
    yield table(f"Kernels beside their peers, {CROP:,} points", header, rows)


def _contest(name: str, ours: Call, peers: Mapping[str, Call], compare: Callable[[Any, Any], str]) -> Rows:
    own, *others = race(ours, *peers.values())
    for (peer, call), other in zip(peers.items(), others, strict=True):
        yield name, own, peer, other, other / own, compare(ours(), call())


def _neighbours(points: np.ndarray, cloud: Any, step: float) -> Rows:
    def with_open3d() -> np.ndarray:
        tensor = open3d.core.Tensor(points)
        search = open3d.core.nns.NearestNeighborSearch(tensor)
        search.knn_index()
        return search.knn_search(tensor, 16)[1].numpy()

    peers = {
        "pykdtree": lambda: pykdtree.kdtree.KDTree(points).query(points, 16, sqr_dists=True)[0],
        "SciPy": lambda: scipy.spatial.KDTree(points).query(points, 16, workers=thread_count())[0] ** 2,
        "Open3D": with_open3d,
    }
    yield from _contest(
        "16 neighbours",
        lambda: geometry.knn(points, 16)[1],
        peers,
        lambda ours, theirs: f"{np.isclose(ours, theirs, rtol=1e-4, atol=0).mean():.1%} of distances",
    )
    centers, radius = points[geometry.farthest_points(points, 2048)], 8 * step
    yield from _contest(
        "2,048 balls, 32 points each",
        lambda: geometry.ball_query(points, centers, radius, 32),
        {"SciPy": lambda: scipy.spatial.KDTree(points).query_ball_point(centers, radius, workers=thread_count())},
        lambda ours, theirs: f"{np.mean([set(a) <= set(b) for a, b in zip(ours, theirs, strict=True)]):.1%} inside",
    )


def _sampling(points: np.ndarray, cloud: Any, step: float) -> Rows:
    def gap(sample: np.ndarray) -> float:
        return scipy.spatial.KDTree(sample).query(points)[0].max()

    def with_fpsample(height: int) -> Call:
        return lambda: points[fpsample.bucket_fps_kdline_sampling(points, 2048, height, start_idx=0)]

    tuned = [with_fpsample(height) for height in (5, 7, 9)]
    peers = {
        "fpsample, best of 3 depths": tuned[np.argmin(race(*tuned, runs=3))],
        "Open3D": lambda: np.asarray(cloud.farthest_point_down_sample(2048).points),
    }
    yield from _contest(
        "FPS to 2,048",
        lambda: points[geometry.farthest_points(points, 2048)],
        peers,
        lambda ours, theirs: f"widest gap {gap(ours) / gap(theirs):.2f} of the peer's",
    )


def _normals(points: np.ndarray, cloud: Any, step: float) -> Rows:
    def with_open3d() -> np.ndarray:
        cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(16))
        return np.asarray(cloud.normals)

    yield from _contest(
        "normals",
        lambda: geometry.normals(points)[0],
        {"Open3D": with_open3d},
        lambda ours, theirs: f"{np.mean(abs((ours * theirs).sum(axis=1)) > np.cos(np.radians(1))):.1%} within 1°",
    )
    cloud.normals = open3d.utility.Vector3dVector()  # or it would average them in each voxel too


def _grouping(points: np.ndarray, cloud: Any, step: float) -> Rows:
    def same(ours: np.ndarray, theirs: np.ndarray) -> str:
        pairs = len(set(zip(ours, theirs, strict=True)))
        return f"the same {pairs} clusters" if pairs == len(set(ours)) == len(set(theirs)) else "the clusters differ"

    yield from _contest(
        "clusters at 3.3 spacings",
        lambda: geometry.euclidean_clusters(points, 3.3 * step),
        {"Open3D": lambda: np.asarray(cloud.cluster_dbscan(3.3 * step, 1))},
        same,
    )
    yield from _contest(
        "voxels of 6 spacings",
        lambda: geometry.voxel_grid(points, 6 * step).centroids,
        {"Open3D": lambda: cloud.voxel_down_sample(6 * step).points},
        lambda ours, theirs: f"{len(ours):,} and {len(theirs):,} voxels; the grids' corners differ",
    )


def _plane(points: np.ndarray, cloud: Any, step: float) -> Rows:
    yield from _contest(
        "plane removal",
        lambda: len(points) - len(geometry.remove_plane(points, step)),
        {"Open3D": lambda: len(cloud.segment_plane(step, 3, 512)[1])},
        lambda ours, theirs: f"{ours:,} and {theirs:,} points on it",
    )
