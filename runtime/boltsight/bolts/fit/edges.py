"""Points on the edge of a face: at most one for each sector of its outline."""

from typing import NamedTuple

import numpy as np

from boltsight.bolts.fit.shapes import OutlineShape, side_normals, toward_nearest_side
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.faces import sectors_of
from boltsight.jit import kernel

#: In apothems: the length of an outline. This lies between a circle's 6.3 and a hexagon's 6.9.
PERIMETER = 6.6

# No more of a sector's points are kept than this, which bounds the time of sorting them.
_MOST_IN_A_SECTOR = 48
# A kept point takes four floats, so that it is moved in one step: its overhang, x, y, and a spare one.
_ROW_FLOATS = 4
# In sigmas of the noise: the interquartile range of an upright wall's points.
_UPRIGHT_SIGMAS = 1.2
# In apothems: what a polygon's wall may have beyond that, because the shape is not yet exact.
_UPRIGHT_SLACK_POLYGON = 0.01
# In apothems: the same for a circle. It is more, as the first round takes a polygon for a circle too.
_UPRIGHT_SLACK_CIRCLE = 0.02
# In spacings: the wall and the face agree if their edges are this close. The face gives its edge no better.
_AGREEING_SPACINGS = 0.8
# In sigmas of the noise: what is allowed beyond that.
_AGREEING_SIGMAS = 2
# This many points of a wall give the edge, if the wall is upright and agrees with the face.
_FEWEST_WALL_POINTS = 2
# This many are needed if it is only upright.
_FEWEST_IF_UPRIGHT = 4
# This many are needed if it only agrees.
_FEWEST_IF_AGREEING = 6
# The weight of an edge point from an upright wall, which lies on the edge itself. Any other has the weight 1.
_UPRIGHT_WEIGHT = 3.0


class Rim(NamedTuple):
    """The points near an edge, in mm, with the top face at z = 0."""

    #: (N, 3) float32: those on the top face or its chamfer.
    top: np.ndarray
    #: (M, 3) float32: those well down the wall.
    wall: np.ndarray
    #: 1.0 where the face lies inside the outline. -1.0 where it lies outside, as it does about a recess.
    side: float
    #: Of the face's points.
    spacing: float
    noise: float


class _SectorPoints(NamedTuple):
    """Some points of each sector. Those with the greatest overhang come first."""

    #: (sectors, K): how far beyond the outline a point lies, away from the face.
    overhang: np.ndarray
    #: (sectors, K) each, from the outline's centre.
    x: np.ndarray
    y: np.ndarray
    #: (sectors,): how many points each sector has.
    counts: np.ndarray


@kernel
def edge_points(rim: Rim, sides: int, shape: OutlineShape, sectors: int, tolerance: float) -> np.ndarray:
    """(M, 3) float32: the x, y and weight of the edge points within `tolerance` mm of a shape, in order round it.

    The edge lies half a row beyond the face's last row of points. Where the wall was seen, that gives it directly.
    """
    normals = side_normals(sides, shape.bearing)
    sector_length = PERIMETER * shape.apothem / sectors
    # About how many points a row has in one sector. The number is odd, so that one of them is the median.
    row_points = min(_MOST_IN_A_SECTOR, 2 * int(sector_length / rim.spacing / 2) + 1)
    row_median = row_points // 2
    # From that point to the edge: the area that the points beyond it take up, over the sector's length.
    to_edge = (row_median + 0.5) * rim.spacing * rim.spacing / sector_length
    upright_slack = _UPRIGHT_SLACK_POLYGON if sides else _UPRIGHT_SLACK_CIRCLE
    upright_within = _UPRIGHT_SIGMAS * rim.noise + upright_slack * shape.apothem
    agreeing_within = _AGREEING_SPACINGS * rim.spacing + _AGREEING_SIGMAS * rim.noise

    top = _outermost_by_sector(rim.top, normals, shape, sectors, rim.side, tolerance, row_points)
    wall = _outermost_by_sector(rim.wall, normals, shape, sectors, rim.side, tolerance, _MOST_IN_A_SECTOR)
    edge = np.empty((sectors, 3), np.float32)
    count = 0
    for sector in range(sectors):
        weight = overhang = x = y = 0.0
        if top.counts[sector] > row_median:
            weight = 1.0
            overhang = top.overhang[sector, row_median] + to_edge
            x, y = top.x[sector, row_median], top.y[sector, row_median]
            _, normal_x, normal_y = toward_nearest_side(lanes.splat(x, WIDTH), lanes.splat(y, WIDTH), normals)
            x += rim.side * to_edge * lanes.lane(normal_x, 0)
            y += rim.side * to_edge * lanes.lane(normal_y, 0)
        on_wall = wall.counts[sector]
        if on_wall >= _FEWEST_WALL_POINTS:
            quarter = on_wall // 4
            median = on_wall // 2
            # Points that are smeared along a slanting ray trail away from the edge. Those on a wall stay in line.
            spread = wall.overhang[sector, quarter] - wall.overhang[sector, on_wall - 1 - quarter]
            is_upright = spread < upright_within
            agrees = weight > 0 and abs(wall.overhang[sector, median] - overhang) < agreeing_within
            if (
                (is_upright and agrees)
                or (is_upright and on_wall >= _FEWEST_IF_UPRIGHT)
                or (agrees and on_wall >= _FEWEST_IF_AGREEING)
            ):
                x, y = wall.x[sector, median], wall.y[sector, median]
                weight = _UPRIGHT_WEIGHT if is_upright else 1.0
        if weight:
            edge[count, 0], edge[count, 1], edge[count, 2] = x + shape.x, y + shape.y, weight
            count += 1
    return edge[:count]


@kernel
def _outermost_by_sector(
    points: np.ndarray, normals: np.ndarray, shape: OutlineShape, sectors: int, side: float, tolerance: float, keep: int
) -> _SectorPoints:
    """Of the points within `tolerance` of the shape, the `keep` in each sector that have the greatest overhang."""
    lanes.keep_loops()
    overhangs = np.empty(len(points) + WIDTH, np.float32)
    sector_of_point = np.empty(len(points) + WIDTH, np.int32)
    near = np.empty(len(points) + WIDTH, np.int32)
    near_count = 0
    for first in range(0, len(points), WIDTH):
        x, y, _ = blocks.rows(points, first)
        x, y = x - shape.x, y - shape.y
        outward, _, _ = toward_nearest_side(x, y, normals)
        beyond = (outward - shape.apothem) * side
        lanes.store(overhangs, first, beyond)
        lanes.store(sector_of_point, first, sectors_of(x, y, sectors))
        is_near = max(beyond, beyond * -1) < tolerance
        near_count = blocks.append_where(near, near_count, is_near & blocks.present(len(points) - first), first)

    # An insertion sort. Each sector has a spare row, for the point that drops out.
    kept = np.empty((sectors, keep + 1, _ROW_FLOATS), np.float32)
    counts = np.zeros(sectors, np.int64)
    for p in near[:near_count]:
        overhang = lanes.get(overhangs, p)
        sector = lanes.get(sector_of_point, p)
        held = lanes.get(counts, sector)
        lanes.put(counts, sector, min(keep, held + 1))
        start = _ROW_FLOATS * (keep + 1) * sector
        at = start + _ROW_FLOATS * held
        while at > start and lanes.get(kept, at - _ROW_FLOATS) < overhang:
            lanes.store(kept, at, lanes.load(kept, at - _ROW_FLOATS, _ROW_FLOATS))
            at -= _ROW_FLOATS
        lanes.put(kept, at, overhang)
        lanes.put(kept, at + 1, lanes.get(points, 3 * p) - shape.x)
        lanes.put(kept, at + 2, lanes.get(points, 3 * p + 1) - shape.y)
    return _SectorPoints(overhang=kept[:, :, 0], x=kept[:, :, 1], y=kept[:, :, 2], counts=counts)
