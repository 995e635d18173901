"""The seat: the face that a fastener stands on."""

import numpy as np

from boltsight.bolts.fit.tops import Top
from boltsight.geometry.faces import Face, commonest_height, fit_face
from boltsight.jit import kernel

# In radii. A head that is lower than this lies flush, and has no seat in sight.
_FLUSH_HEIGHT = 0.2
# In radii. A point that is this far below the top may be on the seat of a head of any height.
_SEAT_DEPTH = 0.45
# For a low head, this share of its estimated height is deep enough.
_SEAT_DEPTH_SHARE = 0.7
# In radii: the seat's points are at least this far from the axis, which is clear of the head's wall.
_BESIDE_HEAD = 1.05
# More points are thinned to about this many, which bounds the time.
_MOST_POINTS = 4000
# In radii: how far a plain washer reaches. A ring with nothing in sight beyond this may itself be the washer.
_WASHER_REACH = 1.42
# So this many points must lie beyond it.
_FEWEST_BEYOND_WASHER = 12
# The seat's inner edge is where one point in this many is nearer to the axis. The very nearest may be outliers.
_INNER_EDGE_RANK = 50
# In radii: the distance from the inner edge at which a point's weight falls to 1/e. A boss may leave only a narrow
# ring of the seat, and what lies beyond it must not outweigh that.
_WEIGHT_DECAY = 0.12
# In radii: the width of the ring to which the plane is fitted.
_FITTED_WIDTH = 0.8
# In sigmas of the top's noise: the tolerance with which the fit starts, and the most noise that a seat may have.
_NOISE_SIGMAS = 3
# In radii: what is added to that tolerance, because the seat may lean.
_TOLERANCE_SLACK = 0.03
# In radii: what is added to that most noise, because the seat may be rougher than the top.
_NOISE_SLACK = 0.02
# A sector counts as seen if its points' weights add up to more than this.
_SEEN_SECTOR_WEIGHT = 0.5
# A seat that was seen in fewer sectors does not fix a plane.
_FEWEST_SECTORS = 3

# In sigmas. The top and the seat are parallel if their slopes differ by less.
_PARALLEL_SIGMAS = 3
# In radians: what they may differ by beyond that.
_PARALLEL_SLACK = np.radians(1)


def fit_seat(top: Top, is_bolt: np.ndarray, estimated_height: float) -> Face | None:
    """The level of the background next to the fastener, in the top's frame. None where it is not in sight.

    `is_bolt` marks those of the top's points that are on any fastener. `estimated_height` is the network's, in mm.
    """
    radius = top.frame.radius
    if estimated_height < _FLUSH_HEIGHT * radius:
        return None
    highest = -min(_SEAT_DEPTH * radius, _SEAT_DEPTH_SHARE * estimated_height)
    rows = _rows_beside(top.points, top.radial, is_bolt, float(_BESIDE_HEAD * radius), float(highest))
    rows = rows[:: 1 + len(rows) // _MOST_POINTS]
    radial = top.radial[rows]
    if np.count_nonzero(radial > _WASHER_REACH * radius) < _FEWEST_BEYOND_WASHER:
        return None

    points = top.points.take(rows, axis=0)
    rank = len(radial) // _INNER_EDGE_RANK
    inner_edge = np.partition(radial, rank)[rank]
    weights = np.exp(-np.maximum(radial - inner_edge, 0) / (_WEIGHT_DECAY * radius))
    tolerance = _NOISE_SIGMAS * top.face.noise + _TOLERANCE_SLACK * radius
    height = commonest_height(points[:, 2], tolerance, weights)
    seat = fit_face(points.compress(radial < inner_edge + _FITTED_WIDTH * radius, axis=0), height, tolerance)
    if seat is None:
        return None
    is_seen = (seat.counts > _SEEN_SECTOR_WEIGHT).sum() >= _FEWEST_SECTORS
    is_flat = seat.noise < _NOISE_SIGMAS * top.face.noise + _NOISE_SLACK * radius
    return seat if is_seen and is_flat else None


@kernel
def _rows_beside(
    points: np.ndarray, radial: np.ndarray, is_bolt: np.ndarray, inner: float, highest: float
) -> np.ndarray:
    """Those that are on no fastener, beyond `inner` from the axis, and under `highest`."""
    rows = np.empty(len(points) + 1, np.int32)
    count = 0
    for p in range(len(points)):
        rows[count] = p
        count += (not is_bolt[p]) & (radial[p] > inner) & (points[p, 2] < highest)
    return rows[:count]


def common_slope(top: Face, seat: Face) -> np.ndarray:
    """The slope of both faces together if they are parallel, and else the top's. The wide seat gives a better axis."""
    difference = seat.slope - top.slope
    variance = np.trace(np.linalg.inv(top.information) + np.linalg.inv(seat.information))
    if difference @ difference > _PARALLEL_SIGMAS**2 * variance + _PARALLEL_SLACK**2:
        return top.slope
    weighted_slopes = top.information @ top.slope + seat.information @ seat.slope
    return np.linalg.solve(top.information + seat.information, weighted_slopes)
