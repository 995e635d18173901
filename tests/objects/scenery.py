"""Small ray-cast scenes, in metres with z up. Solid 0 is the ground."""

import numpy as np

from boltsight_training.objects.meshes import loft


def turned(points, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return points @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def box(size, at=(0, 0, 0), heading=0):
    rings = [[[x, y, z] for x, y in ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5))] for z in (0, 1)]
    return turned(loft(np.array(rings)) * size, heading) + at


def lathe(radii, heights, at=(0, 0, 0)):
    angles = np.arange(24) * np.pi / 12
    rings = [np.c_[r * np.cos(angles), r * np.sin(angles), np.full(24, z)] for r, z in zip(radii, heights, strict=True)]
    return loft(np.array(rings)) + at


def figure(at, height=1.75):
    """0.46 m across the shoulders, along x."""
    body = lathe([0.15, 0.2, 0.23, 0.06, 0.1, 0.05], [0, 0.9, 1.42, 1.52, 1.63, 1.75])
    return body * [1, 0.65, height / 1.75] + at


def cast(solids, eye, directions, noise):
    """The points that the rays hit, and each one's solid."""
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    ranges, owners = np.full(len(directions), np.inf), np.zeros(len(directions), int)
    for owner, solid in enumerate(solids):
        corners = solid.reshape(-1, 3) - eye
        middle = corners.mean(0)
        reach = np.linalg.norm(corners - middle, axis=1).max()
        rays = np.flatnonzero(np.linalg.norm(np.cross(directions, middle), axis=1) <= reach)
        a, b, c = (solid - eye).transpose(1, 0, 2)
        sides = np.stack([directions[rays] @ np.cross(*edge).T for edge in ((a, b), (b, c), (c, a))])
        inside = (sides > 0).all(0) | (sides < 0).all(0)
        hits = np.einsum("td,td->t", a, np.cross(b, c)) / np.where(inside, sides.sum(0), np.inf)
        nearest = np.where(hits > 0, hits, np.inf).min(1)
        closer = nearest < ranges[rays]
        ranges[rays[closer]], owners[rays[closer]] = nearest[closer], owner
    hit = np.isfinite(ranges)
    ranges = ranges[hit] + np.random.default_rng(0).normal(0, noise, hit.sum())
    return eye + directions[hit] * ranges[:, None], owners[hit]


def camera_view(solids, distance=0.85, elevation=38, target=(0, 0, 0.03), noise=0.0008):
    """Points in a depth camera's frame, their solids, and the world's axes as rows in that frame."""
    sin, cos = np.sin(np.radians(elevation)), np.cos(np.radians(elevation))
    rotation = np.array([[1, 0, 0], [0, -sin, -cos], [0, cos, -sin]])
    eye, (u, v) = target - distance * rotation[2], np.mgrid[-0.5:0.5:320j, -0.4:0.4:256j]
    points, owners = cast(solids, eye, np.c_[u.ravel(), v.ravel(), np.ones(u.size)] @ rotation, noise)
    return (points - eye) @ rotation.T, owners, rotation.T


def table(*things):
    return camera_view([box((0.9, 1.2, 0.02), (0, 0.25, -0.02)), *things])


def lidar_view(solids):
    """A quarter turn of a 64-row lidar that is 1.7 m above the origin and looks along y."""
    up, round_ = np.radians(np.mgrid[-24:2:64j, -45:45:500j]).reshape(2, -1)
    eye = np.array([0, 0, 1.7])
    points, owners = cast(solids, eye, np.c_[np.sin(round_), np.cos(round_), np.tan(up)], 0.015)
    return points - eye, owners
