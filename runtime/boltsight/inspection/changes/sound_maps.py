"""The surfaces of sound passes as height maps in a scan's own cells, and a scan's surface as a sound pass keeps it."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from boltsight.geometry.height_maps import height_image
from boltsight.geometry.transforms import Transform, corners_of
from boltsight.inspection.changes.steps import HeightRanges
from boltsight.inspection.registration.reference_map import CELL_MM, ReferenceMap
from boltsight.inspection.registration.registered_scan import RegisteredScan
from boltsight.reference.surface import TiledSurface

# A map is made in blocks of so many rows, 768 mm, as they come into view. A train's whole maps would fill the memory.
_BLOCK_ROWS = 256
# So many blocks are kept: 170 MB at a width of 0.65 m, and enough for five passes of a 25 m car.
_KEPT_BLOCKS = 256
# A sound pass's points are rounded to this, far under what counts as a difference. They then take a third of the room.
_ROUNDING_MM = 0.25


def heights_mm(scan: RegisteredScan) -> np.ndarray:
    """Its height map, lowered by the one plane that lays it on its reference."""
    heights = scan.residuals.heights
    rows, columns = (np.arange(count, dtype=np.float32) + 0.5 for count in heights.shape)
    return np.asarray(CELL_MM * (heights - scan.residuals.plane.at(columns, rows[:, None])), np.float32)


def in_reference(scan: RegisteredScan, cells: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """(N, 3) points in the reference's mm, from (N, 2) rows and columns and their heights in mm."""
    return scan.to_cells.inverse(np.column_stack([cells[:, ::-1] + 0.5, heights / CELL_MM]))


def sound_points(scan: RegisteredScan) -> np.ndarray:
    """(N, 3) float32: a point for each cell that it owns, where it likely lies right."""
    heights = heights_mm(scan)
    cells = np.argwhere(np.isfinite(heights) & scan.placed_rows()[:, None])
    points = in_reference(scan, cells, heights[tuple(cells.T)])
    return (np.round(points / _ROUNDING_MM) * _ROUNDING_MM).astype(np.float32)


def sound_ranges(surfaces: Iterable[TiledSurface], scan: RegisteredScan) -> list[HeightRanges]:
    """For each surface that reaches the scan's rows: what the scan's height map would be if it showed that."""
    maps = []
    for surface in surfaces:
        rows = scan.to_cells(corners_of(surface.tile_bounds))[:, 1]
        if rows.max() > 0 and rows.min() < len(scan.residuals.heights):
            maps.append(_sound_map(surface, scan))
    return maps


def _sound_map(surface: TiledSurface, scan: RegisteredScan) -> HeightRanges:
    rows, columns = scan.residuals.heights.shape
    if scan.alignment:  # no other scan has its cells
        return HeightRanges.of(_map_of(surface, scan.to_cells, rows, columns))
    first_block, skipped = divmod(scan.first, _BLOCK_ROWS)
    last_block = (scan.first + rows - 1) // _BLOCK_ROWS
    blocks = [_block(surface, scan.reference_map, number) for number in range(first_block, last_block + 1)]
    images = blocks[0] if len(blocks) == 1 else map(np.concatenate, zip(*blocks, strict=True))
    return HeightRanges(*(image[skipped : skipped + rows] for image in images))


def warm_up(maps: Iterable[tuple[TiledSurface, ReferenceMap]]) -> None:
    """Make each sound pass's whole map in the cells of its reference map, if all of them can be kept."""
    # A scan begins a few rows before its reference, and may end beyond it.
    blocks = [(*pair, number) for pair in maps for number in range(-1, len(pair[1].heights) // _BLOCK_ROWS + 1)]
    for block in blocks if len(blocks) <= _KEPT_BLOCKS else ():
        _block(*block)


def _block(surface: TiledSurface, reference_map: ReferenceMap, number: int) -> HeightRanges:
    """It is kept under plain values, which hold no whole map in memory."""
    to_cells = reference_map.to_cells
    matrix = np.column_stack([to_cells.linear, to_cells.shift]).tobytes()
    return _kept_block(surface, matrix, reference_map.heights.shape[1], number)


@lru_cache(maxsize=_KEPT_BLOCKS)
def _kept_block(surface: TiledSurface, matrix: bytes, columns: int, number: int) -> HeightRanges:
    """`matrix` is a (3, 4) transform into a whole map's cells."""
    to_cells = np.frombuffer(matrix).reshape(3, 4)
    to_block = Transform(to_cells[:, :3], to_cells[:, 3] - (0, number * _BLOCK_ROWS - 1, 0))
    # The ranges of its first and its last row need the rows beside it.
    ranges = HeightRanges.of(_map_of(surface, to_block, _BLOCK_ROWS + 2, columns))
    return HeightRanges(*(image[1:-1] for image in ranges))


def _map_of(surface: TiledSurface, to_cells: Transform, rows: int, columns: int) -> np.ndarray:
    heights = to_cells(corners_of(surface.tile_bounds))[:, 2]
    box = np.array([[0, 0, heights.min()], [columns, rows, heights.max()]])
    points = surface.about(to_cells.inverse(corners_of(box)), 0).points
    return np.asarray(CELL_MM * height_image(to_cells.moved(points), rows, columns))
