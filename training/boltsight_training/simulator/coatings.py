"""What lies on a vehicle's surface, and what it does to the ranges. Lengths are in mm.

A coat only shortens or loses the laser's rays. It does not widen an upright wall, and it casts no shadow.
"""

from collections.abc import Callable
from functools import cache, partial
from statistics import NormalDist

import numpy as np
from numpy.random import Generator

from boltsight.jit import inlined, kernel
from boltsight_training.simulator.conditions import Conditions
from boltsight_training.simulator.solids import random_pose
from boltsight_training.simulator.views import ICE, SNOW, STEEL, View

#: For a size of grain in mm: a value at each point, of mean 0 and spread 1. Each size gives a pattern of its own.
Pattern = Callable[[float], np.ndarray]

# The side of the cube of random values from which all patterns are cut. A power of two that fits the cache.
_KNOTS = 32
# The spread of values that are blended from knots of spread 1.
_BLENDED_SPREAD = 0.64

# At a strength of 1: the crust that stays until a wash, the patches that come and go, and the highest clods.
_CRUST_MM = 0.45
_FRESH_MM = 0.35
_CLOD_MM = 2.0
_GREASE_MM = 2.0
# Black grease returns little light, so this share of its points is lost.
_GREASE_LOST = 0.3
# The height of a drop that is about to fall.
_DROP_MM = 2.5
# The share of the rays that meet spray, and how far before the surface.
_SPRAY_SHARE = 0.002
_SPRAY_MM = (5.0, 120.0)
# The spread of a glint's false height.
_GLINT_MM = 4.0
# Between neighbours in a profile: a step of this height is an edge, which is worn bright.
_EDGE_MM = 1.0
# The laser enters ice, and comes back from about this deep.
_ICE_DEPTH_MM = 1.2
_ICE_LOST = 0.2
_SNOW_ROUGHNESS_MM = 1.2


class Coating:
    """The coats of one pass. What stays from pass to pass follows `dirt_seed`, and the rest follows `rng`."""

    def __init__(self, conditions: Conditions, dirt_seed: int, rng: Generator) -> None:
        self._conditions, self._rng = conditions, rng
        self._lasting_seed = (dirt_seed, conditions.washes)
        self._fresh_seed = (int(rng.integers(1 << 31)),)

    def ranges(self, view: View) -> np.ndarray:
        now, rng = self._conditions, self._rng
        if not (now.dirt or now.grease or now.rain or now.glints or now.snow or now.ice):
            return view.ranges
        points, materials = view.surface()
        lasting, fresh = partial(_pattern, points, self._lasting_seed), partial(_pattern, points, self._fresh_seed)
        heights = np.zeros(len(points), np.float32)
        if now.dirt:
            heights += now.dirt * (1 - now.wash) * _crust(lasting, fresh)
        if now.grease:
            heights += _grease(rng, lasting, now.grease * (1 - now.wash))
        if now.snow:
            heights += np.where(materials == SNOW, _SNOW_ROUGHNESS_MM * (fresh(9.0) + fresh(2.5) / 3), 0)
        if now.ice:
            heights += _glaze(rng, fresh, materials == ICE, now.ice)
        if now.rain:
            heights += _rain(rng, fresh, now.rain)
        if now.glints:
            is_edge = abs(np.diff(view.ranges.ravel(), prepend=np.nan)) > _EDGE_MM
            heights += _glints(rng, points, self._fresh_seed, is_edge | (materials == STEEL), now.glints)
        return view.ranges - heights.reshape(view.ranges.shape)


def _crust(lasting: Pattern, fresh: Pattern) -> np.ndarray:
    cover = lasting(35.0)
    grain = lasting(3.0)
    crust = _CRUST_MM * np.maximum(1 + 0.3 * cover + 0.3 * grain, 0)
    clods = _CLOD_MM * np.clip(lasting(7.0) + 0.5 * cover + 0.2 * grain - 2.4, 0, 1)
    # Above 0 new dirt has settled, and under it old dirt has flaked off.
    patches = _FRESH_MM * np.clip(fresh(14.0) + 0.3 * grain, -1.5, 1.5) / 1.5
    return np.maximum(crust + clods + patches, 0)


def _grease(rng: Generator, lasting: Pattern, strength: float) -> np.ndarray:
    depth = _patches(lasting(45.0) + 0.3 * lasting(8.0), strength / 6)
    return _thinned(rng, _GREASE_MM * np.tanh(depth), depth, _GREASE_LOST)


def _glaze(rng: Generator, fresh: Pattern, is_icicle: np.ndarray, strength: float) -> np.ndarray:
    depth = np.minimum(_patches(fresh(70.0) + 0.2 * fresh(11.0), strength / 3) + is_icicle, 1)
    # The ice stands over the surface and the laser enters it, so the error has either sign.
    return _thinned(rng, _ICE_DEPTH_MM * depth * fresh(6.0), depth, _ICE_LOST)


def _rain(rng: Generator, fresh: Pattern, strength: float) -> np.ndarray:
    heights = _DROP_MM * np.sqrt(np.minimum(_patches(fresh(4.0), 0.025 * strength), 1))
    heights[_patches(fresh(25.0) + 0.7 * fresh(4.5), 0.1 * strength) > 0] = np.nan
    spray = rng.integers(len(heights), size=rng.poisson(_SPRAY_SHARE * strength * len(heights)))
    heights[spray] = rng.uniform(*_SPRAY_MM, len(spray))
    return heights


def _glints(
    rng: Generator, points: np.ndarray, seed: tuple[int, ...], is_bright: np.ndarray, strength: float
) -> np.ndarray:
    """Spots of false height, about a core that blinds the camera."""
    fresh = partial(_pattern, points[is_bright], seed)
    glare = _patches(fresh(2.2), 0.2 * strength)
    spikes = _GLINT_MM * np.sqrt(glare) * (fresh(5.0) + 0.3 * rng.standard_normal(len(glare)))
    heights = np.zeros(len(points), np.float32)
    heights[is_bright] = np.where(glare > 0.6, np.nan, spikes)
    return heights


def _patches(values: np.ndarray, share: float) -> np.ndarray:
    """How far normal values exceed the level that `share` of them exceed, and 0 for the others."""
    return np.maximum(values - NormalDist().inv_cdf(float(np.clip(1 - share, 1e-9, 1 - 1e-9))), 0)


def _thinned(rng: Generator, heights: np.ndarray, depth: np.ndarray, share: float) -> np.ndarray:
    """With that share lost in the depth of a patch, and fewer toward its rim."""
    places = np.flatnonzero(depth)
    heights[places[rng.random(len(places)) < share * np.tanh(3 * depth[places])]] = np.nan
    return heights


def _pattern(points: np.ndarray, seed: tuple[int, ...], grain_mm: float) -> np.ndarray:
    # The cube of knots repeats, but a surface that cuts it at a slant does not.
    T_knots_rest = random_pose(np.random.default_rng([*seed, round(1000 * grain_mm)]), _KNOTS)[:3]
    T_knots_rest[:, :3] /= grain_mm
    return _blend(points @ T_knots_rest[:, :3].T.astype(np.float32), T_knots_rest[:, 3].astype(np.float32), _knots())


@cache
def _knots() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((_KNOTS,) * 3, np.float32) / np.float32(_BLENDED_SPREAD)


@kernel
def _blend(places: np.ndarray, offset: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The values of a repeating cube of knots at (N, 3) places plus an offset, smooth between the knots."""
    values = np.empty(len(places), np.float32)
    for n in range(len(places)):
        i0, i1, u = _between(places[n, 0] + offset[0])
        j0, j1, v = _between(places[n, 1] + offset[1])
        k0, k1, w = _between(places[n, 2] + offset[2])
        low = _mix(_mix(knots[i0, j0, k0], knots[i0, j0, k1], w), _mix(knots[i0, j1, k0], knots[i0, j1, k1], w), v)
        high = _mix(_mix(knots[i1, j0, k0], knots[i1, j0, k1], w), _mix(knots[i1, j1, k0], knots[i1, j1, k1], w), v)
        values[n] = _mix(low, high, u)
    return values


@inlined
def _between(place: float) -> tuple[np.uint64, np.uint64, float]:
    """The knots before and after a place, and the weight of the second."""
    before = np.floor(place)
    share = place - before
    weight = share * share * (np.float32(3) - share - share)
    return np.uint64(int(before) & (_KNOTS - 1)), np.uint64((int(before) + 1) & (_KNOTS - 1)), weight


@inlined
def _mix(first: float, second: float, weight: float) -> float:
    return first + weight * (second - first)
