"""A part's shape as evenly spread points: all of it in tiles, and a piece of it with normals and an index."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from boltsight import geometry
from boltsight.reference.packed import Packed

SURFACE_VOXEL_MM = 3.0

Tile = tuple[int, int, int]

_NEIGHBOURS = 10
_TILE_MM = 128 * SURFACE_VOXEL_MM
# A later scan adds to the surface only where that has no point this near.
_SAME_POINT_MM = 0.8 * SURFACE_VOXEL_MM


@dataclass(frozen=True, eq=False)
class PartSurface:
    points: np.ndarray

    @cached_property
    def normals(self) -> np.ndarray:
        return geometry.normals(self.points, _NEIGHBOURS)[0]

    @cached_property
    def index(self) -> geometry.Index:
        return geometry.Index(self.points)

    def reaches(self, positions: np.ndarray, within_mm: float) -> np.ndarray:
        """For each of (N, 3) positions, whether the surface comes that close to it."""
        return np.asarray((self.index.nearest(positions, 1, within_mm)[0] >= 0).any(axis=1))


@dataclass(frozen=True, eq=False)
class TiledSurface:
    """Each cube's points count from its lowest corner."""

    tiles: Mapping[Tile, Packed] = field(default_factory=dict)

    def pieces(self) -> Iterator[np.ndarray]:
        return (_points(tile, packed) for tile, packed in self.tiles.items())

    @cached_property
    def bounds(self) -> np.ndarray:
        """(2, 3): its lowest and its highest corner."""
        corners = np.concatenate(
            [np.array([each.min(axis=0), each.max(axis=0)]) for each in self.pieces()] or [np.zeros((1, 3))]
        )
        return np.array([corners.min(axis=0), corners.max(axis=0)], np.float64)

    def about(self, points: np.ndarray, margin_mm: float) -> PartSurface:
        """At least all that lies within a margin of the box around some points."""
        low, high = (points.min(axis=0) - margin_mm) // _TILE_MM, (points.max(axis=0) + margin_mm) // _TILE_MM
        inside = ((low <= self._keys) & (self._keys <= high)).all(axis=1)
        return _joined(tuple((tile, self.tiles[tile]) for tile in map(tuple, self._keys[inside].tolist())))

    def with_points(self, points: np.ndarray) -> "TiledSurface":
        """With those of some (N, 3) points, a voxel apart, that lie where it has none."""
        points = points[~self.about(points, _SAME_POINT_MM).reaches(points, _SAME_POINT_MM)] if len(points) else points
        tiles, cubes = dict(self.tiles), geometry.voxel_grid(points, _TILE_MM)
        for place in range(len(cubes.counts)):
            own = points[cubes.of_point == place]
            x, y, z = (cubes.centroids[place] // _TILE_MM).astype(int).tolist()
            own = np.concatenate([_points((x, y, z), tiles.get((x, y, z), Packed())), own]) - _corner((x, y, z))
            tiles[x, y, z] = Packed.of(own[np.lexsort((own // SURFACE_VOXEL_MM).T[[2, 0, 1]])])
        return TiledSurface(tiles)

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
