"""The first solid that each ray meets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boltsight.jit import inlined, kernel
from boltsight_training.simulator.solids import Solid

# Neighbouring rays meet the same few solids, so the solids are culled once for a run of rays.
_RUN = 32

# Its origin and its direction, in a solid's own frame.
_Ray = tuple[float, float, float, float, float, float]


class Scene(NamedTuple):
    """Solids as arrays, for the kernels."""

    T_solid_part: np.ndarray
    spheres: np.ndarray
    planes: np.ndarray
    profiles: np.ndarray
    #: For each solid: its number of planes and of profiles, whether it is a cavity, and its body.
    facts: np.ndarray


def pack(solids: Sequence[Solid]) -> Scene:
    planes = np.zeros((len(solids), 2 + max(len(solid.planes) for solid in solids), 4))
    profiles = np.zeros((len(solids), max(1, *(len(solid.profiles) for solid in solids)), 3))
    spheres, facts = np.zeros((len(solids), 4)), np.zeros((len(solids), 4), np.int64)
    for i, solid in enumerate(solids):
        planes[i, : 2 + len(solid.planes)] = [(0, 0, 1, solid.top), (0, 0, -1, -solid.bottom), *solid.planes]
        profiles[i, : len(solid.profiles)] = np.reshape(solid.profiles, (-1, 3))
        spheres[i, :3] = (solid.T_part_solid @ (0, 0, (solid.top + solid.bottom) / 2, 1))[:3]
        spheres[i, 3] = np.hypot(solid.reach, (solid.top - solid.bottom) / 2)
        facts[i] = 2 + len(solid.planes), len(solid.profiles), solid.cavity, solid.body
    return Scene(np.linalg.inv([solid.T_part_solid for solid in solids]), spheres, planes, profiles, facts)


def cast(scene: Scene, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (N, 3) rays of unit direction: the distance to the first hit and its solid; inf and -1 for a miss."""
    rays = np.ascontiguousarray(np.concatenate(np.broadcast_arrays(origins, directions), axis=1), np.float64)
    return _cast(*scene, rays)


@kernel
def _cast(
    transforms: np.ndarray,
    spheres: np.ndarray,
    planes: np.ndarray,
    profiles: np.ndarray,
    facts: np.ndarray,
    rays: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    distances, hits = np.full(len(rays), np.inf), np.full(len(rays), -1)
    near, met, spans = np.empty(len(spheres), np.int64), np.empty(len(spheres), np.int64), np.empty((len(spheres), 2))
    for start in range(0, len(rays), _RUN):
        stop = min(start + _RUN, len(rays))
        nearby = _cull(transforms, spheres, planes, facts, rays, start, stop, near)
        for i in range(start, stop):
            count = 0
            for k in range(nearby):
                s = near[k]
                if _miss_squared(spheres, s, rays, i) <= spheres[s, 3] ** 2:
                    enter, leave = _span(transforms, planes, profiles, facts, s, rays, i)
                    if enter < leave:
                        met[count], spans[count, 0], spans[count, 1] = s, enter, leave
                        count += 1
            for k in range(count):
                if not facts[met[k], 2] and spans[k, 0] < distances[i]:
                    enter = _past_cavities(facts, met, spans, count, k)
                    if enter < min(spans[k, 1], distances[i]):
                        distances[i], hits[i] = enter, met[k]
    return distances, hits


@inlined
def _miss_squared(spheres: np.ndarray, s: int, rays: np.ndarray, i: int) -> float:
    x, y, z = spheres[s, 0] - rays[i, 0], spheres[s, 1] - rays[i, 1], spheres[s, 2] - rays[i, 2]
    return x * x + y * y + z * z - (x * rays[i, 3] + y * rays[i, 4] + z * rays[i, 5]) ** 2


@inlined
def _cull(
    transforms: np.ndarray,
    spheres: np.ndarray,
    planes: np.ndarray,
    facts: np.ndarray,
    rays: np.ndarray,
    start: int,
    stop: int,
    near: np.ndarray,
) -> int:
    """List the solids that any ray of the run may meet, judged from the middle ray and the run's spread."""
    middle, shift, swing = (start + stop) // 2, 0.0, 0.0
    for i in range(start, stop):
        apart = turned = 0.0
        for axis in range(3):
            apart += (rays[i, axis] - rays[middle, axis]) ** 2
            turned += (rays[i, 3 + axis] - rays[middle, 3 + axis]) ** 2
        shift, swing = max(shift, apart), max(swing, turned)
    shift, swing, count = np.sqrt(shift), np.sqrt(swing), 0
    for s in range(len(spheres)):
        away = 0.0
        for axis in range(3):
            away += (spheres[s, axis] - rays[middle, axis]) ** 2
        slack = shift + swing * (np.sqrt(away) + shift + spheres[s, 3])
        if _miss_squared(spheres, s, rays, middle) <= (spheres[s, 3] + slack) ** 2:
            # A beam or a plate fills little of its sphere.
            enter, leave = _between_planes(planes, facts, s, _local_ray(transforms, s, rays, middle), slack)
            if enter <= leave:
                near[count] = s
                count += 1
    return count


@inlined
def _span(
    transforms: np.ndarray,
    planes: np.ndarray,
    profiles: np.ndarray,
    facts: np.ndarray,
    s: int,
    rays: np.ndarray,
    i: int,
) -> tuple[float, float]:
    """Where a ray enters and leaves a solid; the first is not less than the second where it misses."""
    x, y, z, dx, dy, dz = ray = _local_ray(transforms, s, rays, i)
    enter, leave = _between_planes(planes, facts, s, ray, 0.0)
    if enter >= leave:
        return enter, leave
    for k in range(facts[s, 1]):
        a, b, c = profiles[s, k, 0], profiles[s, k, 1], profiles[s, k, 2]
        square, linear = dx * dx + dy * dy - c * dz * dz, x * dx + y * dy - (b / 2 + c * z) * dz
        enter, leave = _where_negative(square, linear, x * x + y * y - a - (b + c * z) * z, enter, leave)
    return enter, leave


@inlined
def _local_ray(transforms: np.ndarray, s: int, rays: np.ndarray, i: int) -> _Ray:
    t, r = transforms, rays
    x = t[s, 0, 0] * r[i, 0] + t[s, 0, 1] * r[i, 1] + t[s, 0, 2] * r[i, 2] + t[s, 0, 3]
    y = t[s, 1, 0] * r[i, 0] + t[s, 1, 1] * r[i, 1] + t[s, 1, 2] * r[i, 2] + t[s, 1, 3]
    z = t[s, 2, 0] * r[i, 0] + t[s, 2, 1] * r[i, 1] + t[s, 2, 2] * r[i, 2] + t[s, 2, 3]
    dx = t[s, 0, 0] * r[i, 3] + t[s, 0, 1] * r[i, 4] + t[s, 0, 2] * r[i, 5]
    dy = t[s, 1, 0] * r[i, 3] + t[s, 1, 1] * r[i, 4] + t[s, 1, 2] * r[i, 5]
    dz = t[s, 2, 0] * r[i, 3] + t[s, 2, 1] * r[i, 4] + t[s, 2, 2] * r[i, 5]
    return x, y, z, dx, dy, dz


@inlined
def _between_planes(planes: np.ndarray, facts: np.ndarray, s: int, ray: _Ray, margin: float) -> tuple[float, float]:
    """Where a ray enters and leaves a solid's planes, if each lies farther out by a margin."""
    x, y, z, dx, dy, dz = ray
    enter, leave = 0.0, np.inf
    for k in range(facts[s, 0]):
        rate = planes[s, k, 0] * dx + planes[s, k, 1] * dy + planes[s, k, 2] * dz
        room = planes[s, k, 3] - planes[s, k, 0] * x - planes[s, k, 1] * y - planes[s, k, 2] * z
        if margin:
            room += margin * np.sqrt(planes[s, k, 0] ** 2 + planes[s, k, 1] ** 2 + planes[s, k, 2] ** 2)
        if rate > 0:
            leave = min(leave, room / rate)
        elif rate < 0:
            enter = max(enter, room / rate)
        elif room < 0:
            return 1.0, 0.0
    return enter, leave


@inlined
def _where_negative(a: float, b: float, c: float, enter: float, leave: float) -> tuple[float, float]:
    """Narrow a span to where at² + 2bt + c <= 0. The span holds only one half of a double cone."""
    if abs(a) < 1e-14:
        a = 1e-14
    discriminant = b * b - a * c
    if discriminant < 0:
        return (1.0, 0.0) if a > 0 else (enter, leave)
    first, second = (-b - np.sqrt(discriminant)) / a, (-b + np.sqrt(discriminant)) / a
    if a > 0:
        return max(enter, first), min(leave, second)
    return (enter, min(leave, second)) if enter < second else (max(enter, first), leave)


@inlined
def _past_cavities(facts: np.ndarray, met: np.ndarray, spans: np.ndarray, count: int, k: int) -> float:
    enter, moved = spans[k, 0], True
    while moved:
        moved = False
        for j in range(count):
            if facts[met[j], 2] and facts[met[j], 3] == facts[met[k], 3] and spans[j, 0] <= enter < spans[j, 1]:
                enter, moved = spans[j, 1], True
    return enter
