"""Kernels over plain (N, 3) arrays of points.

They take any numeric type and layout, compute in float32 about a nearby origin, and refuse points that are not
finite. Lengths are in the points' own units. No result depends on the thread count.
"""

from boltsight.geometry.balls import ball_query
from boltsight.geometry.clusters import euclidean_clusters
from boltsight.geometry.density import spacing
from boltsight.geometry.farthest import farthest_points
from boltsight.geometry.frames import transform
from boltsight.geometry.neighbours import Index, Neighbours, knn, nearest
from boltsight.geometry.planes import Plane, fit_plane, remove_plane
from boltsight.geometry.sampling import ffps_kp, monte_carlo
from boltsight.geometry.surface import awgf, guided_filter, normals
from boltsight.geometry.voxels import Voxels, voxel_grid

__all__ = [
    "Index",
    "Neighbours",
    "Plane",
    "Voxels",
    "awgf",
    "ball_query",
    "euclidean_clusters",
    "farthest_points",
    "ffps_kp",
    "fit_plane",
    "guided_filter",
    "knn",
    "monte_carlo",
    "nearest",
    "normals",
    "remove_plane",
    "spacing",
    "transform",
    "voxel_grid",
]
