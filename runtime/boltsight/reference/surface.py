"""A part's shape as evenly spread points: all of it in tiles, and a piece of it with normals and an index."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from boltsight import geometry
from boltsight.geometry.transforms import bounds_of
from boltsight.reference.packed import Packed
from boltsight.threads import parallel_map

#: The spacing of a stored surface. It shows a rib or a stone, and a whole train still fits in memory.
SURFACE_VOXEL_MM = 3.0

Tile = tuple[int, int, int]

# A normal is fitted to so many points: about one voxel and the ring around it.
_NEIGHBOURS = 10
# The side of a tile. One frame of a scanner touches only a few.
_TILE_MM = 128 * SURFACE_VOXEL_MM
# A later scan adds to the surface only where that has no point this near, so that the spacing stays even.
_SAME_POINT_MM = 0.8 * SURFACE_VOXEL_MM


@dataclass(frozen=True, eq=False)
class PartSurface:
    """(N, 3) points, about one voxel apart."""

    points: np.ndarray

    @property
    def normals(self) -> np.ndarray:
        return self._normals_and_curvatures[0]

    @property
    def curvatures(self) -> np.ndarray:
        """For each point: 0 on a plane, and up to 1/3 where its neighbours lie in no plane at all."""
        return self._normals_and_curvatures[1]

    @cached_property
    def _normals_and_curvatures(self) -> tuple[np.ndarray, np.ndarray]:
        return geometry.normals(self.points, _NEIGHBOURS)

    @cached_property
    def index(self) -> geometry.Index:
        return geometry.Index(self.points)

    @cached_property
    def up(self) -> np.ndarray:
        """The direction that most of it faces, or the opposite one."""
        return common_normal(self.normals)

    def over_or_under(self, positions: np.ndarray, within_mm: float) -> np.ndarray:
        """Seen along `up`: the index of the nearest point to each of (N, 3) positions that has one this close."""
        nearest = self._plan_index.nearest(self._in_plan(positions), 1, within_mm)[0].ravel()
        return nearest[nearest >= 0]

    @cached_property
    def _plan_index(self) -> geometry.Index:
        return geometry.Index(self._in_plan(self.points))

    def _in_plan(self, points: np.ndarray) -> np.ndarray:
        return points - np.outer(points @ self.up, self.up)

    def reaches(self, positions: np.ndarray, within_mm: float) -> np.ndarray:
        """For each of (N, 3) positions, whether the surface comes that close to it."""
        return np.asarray((self.index.nearest(positions, 1, within_mm)[0] >= 0).any(axis=1))


@dataclass(frozen=True, eq=False)
class TiledSurface:
    """A tile is a cube. Its points are stored as offsets from its lowest corner."""

    tiles: Mapping[Tile, Packed] = field(default_factory=dict)

    def pieces(self) -> Iterator[np.ndarray]:
        return (_points(tile, packed) for tile, packed in self.tiles.items())

    @cached_property
    def bounds(self) -> np.ndarray:
        """(2, 3): its lowest and its highest corner."""
        boxes = [packed.bounds + _corner(tile) for tile, packed in self.tiles.items()]
        return bounds_of(np.concatenate(boxes or [np.zeros((1, 3))]))

    @cached_property
    def tile_bounds(self) -> np.ndarray:
        """(2, 3): the box about its tiles, which is known without unpacking them."""
        keys = self._keys if self.tiles else np.zeros((1, 3))
        return np.array([keys.min(axis=0), keys.max(axis=0) + 1]) * _TILE_MM

    def about(self, points: np.ndarray, margin_mm: float) -> PartSurface:
        """At least all that lies within a margin of the box around some points."""
        lowest, highest = bounds_of(points)
        low, high = (lowest - margin_mm) // _TILE_MM, (highest + margin_mm) // _TILE_MM
        is_inside = ((low <= self._keys) & (self._keys <= high)).all(axis=1)
        inside = map(tuple, self._keys[is_inside].tolist())
        return _joined(tuple((tile, self.tiles[tile]) for tile in inside))

    def with_points(self, points: np.ndarray) -> "TiledSurface":
        """Adds those of (N, 3) points that lie where it has none. They have to be a voxel apart."""
        if len(points):
            points = points[~self.about(points, _SAME_POINT_MM).reaches(points, _SAME_POINT_MM)]
        cubes = geometry.voxel_grid(points, _TILE_MM)

        def filled(number: int) -> tuple[Tile, Packed]:
            x, y, z = (cubes.centroids[number] // _TILE_MM).astype(int).tolist()
            tile = (x, y, z)
            stored = _points(tile, self.tiles.get(tile, Packed()))
            offsets = np.concatenate([stored, points.take(cubes.members(np.array([number])), axis=0)]) - _corner(tile)
            # In the order of their voxels, the points compress well.
            column, row, level = np.floor(offsets.T / SURFACE_VOXEL_MM).astype(np.int16)
            return tile, Packed.of(offsets.take(np.lexsort((level, column, row)), axis=0))

        return TiledSurface({**self.tiles, **dict(parallel_map(filled, range(len(cubes.counts))))})

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.array(list(self.tiles), np.int64).reshape(-1, 3)


def common_normal(normals: np.ndarray) -> np.ndarray:
    """The direction that most of these normals share, whatever their signs."""
    return np.linalg.eigh(normals.T.astype(np.float64) @ normals)[1][:, 2]


def _corner(tile: Tile) -> np.ndarray:
    return np.array(tile, np.float32) * np.float32(_TILE_MM)


def _points(tile: Tile, packed: Packed) -> np.ndarray:
    return packed.unpacked() + _corner(tile)


@lru_cache(maxsize=8)
def _joined(tiles: tuple[tuple[Tile, Packed], ...]) -> PartSurface:
    return PartSurface(np.concatenate([np.empty((0, 3), np.float32), *(_points(*each) for each in tiles)]))
