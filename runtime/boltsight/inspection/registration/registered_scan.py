"""A scan that has been laid on its reference, rigidly or row by row. What follows does not ask which."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from boltsight.cached import cached
from boltsight.frame import Vector
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.lanes import Lanes
from boltsight.geometry.poses import Pose, basis_about
from boltsight.geometry.transforms import Transform, bounds_of
from boltsight.inspection.certainty import DECISIVE, LIKELY
from boltsight.inspection.registration.reference_map import CELL_MM, NO_SLOPE, SAME_CELLS, ReferenceMap, map_of, rows_of
from boltsight.inspection.registration.residual_map import ResidualMap
from boltsight.inspection.registration.rigid.icp import Alignment
from boltsight.inspection.registration.rigid.searched import SearchedFrame
from boltsight.inspection.registration.rows import RUN_POINTS, LaidRows, Rows, lay
from boltsight.inspection.registration.sorting import in_rows
from boltsight.inspection.registration.uncertainty import PlaceUncertainty, RowErrors, errors_about
from boltsight.jit import inlined, kernel
from boltsight.reference import Reference
from boltsight.reference.heads import PATCH_REACH, MeasuredHead
from boltsight.reference.places import Place, Places
from boltsight.reference.surface import common_normal

# In cells: the error of an edge in a coarse map. All rows near it share that, so no smoothing lessens it.
_EDGE_SIGMA = 0.15
# A part that has moved by itself may have swung about a pivot this far away, and has then turned its heads with it.
_SWING_MM = 300.0
#: The odds that a vehicle's scan has slipped at a place, before its shapes are looked at. A still part's has not.
SLIP_ODDS = math.exp(-DECISIVE)

_Floats = tuple[np.float32, np.float32, np.float32]


@dataclass(frozen=True, eq=False)
class RegisteredScan:
    reference_map: ReferenceMap
    rows: Rows
    #: A `PLACE` for each row. There, its points are in the map's cells, with y counted from the row `first`.
    places: np.ndarray
    #: The y of each row's middle. They all rise, or all fall.
    ys: np.ndarray
    first: int
    #: In mm.
    spacing: float
    errors: RowErrors
    #: From and to which y it owns what it shows. The rest only surrounds that.
    own: tuple[float, float] = (-np.inf, np.inf)
    #: Where it was laid rigidly.
    alignment: Alignment | None = None
    slip_odds: float = SLIP_ODDS
    #: From where its frames declare a point to be, in the reference's mm, to the cells of `rows`.
    declared_to_rows: Transform | None = None

    @classmethod
    def rigidly(cls, frame: SearchedFrame, reference: Reference, alignment: Alignment) -> Self:
        """It is looked at from the side that most of its bolts face."""
        transform = alignment.transform
        facing = sum((head.axis for head in frame.in_view(reference.seats, transform)), np.zeros(3))
        up = transform.rotation @ common_normal(frame.surface.normals)
        axes = Transform(basis_about(up if up @ facing >= 0 else -up), np.zeros(3))
        bounds = bounds_of(transform(frame.surface.points))
        reference_map = map_of([reference.surface.about(bounds, CELL_MM).points], bounds, axes)
        to_rows = reference_map.to_cells.after(transform)
        rows = in_rows(frame.cloud.points, to_rows)
        return cls(
            reference_map,
            rows,
            rows.as_they_come(),
            np.arange(len(rows)) + 0.5,
            int(rows.numbers[0]),
            frame.spacing,
            RowErrors.none(len(rows)),
            alignment=alignment,
            slip_odds=SLIP_ODDS if reference.is_long else 0.0,
            declared_to_rows=to_rows.after(frame.as_declared(reference.origin_mm).inverse),
        )

    @cached
    def to_cells(self) -> Transform:
        """From the reference's mm."""
        whole = self.reference_map.to_cells
        return Transform(whole.linear, whole.shift - (0, self.first, 0))

    @cached
    def residuals(self) -> ResidualMap:
        count = int(self.ys.max() + SAME_CELLS)
        stored = rows_of(self.reference_map.heights, self.first, count, np.nan)
        steady = rows_of(self.reference_map.slopes, self.first, count, NO_SLOPE)
        slopes = rows_of(self.reference_map.all_slopes, self.first, count, NO_SLOPE)
        heights = self.rows.heights(self.places, self.spacing / CELL_MM, *stored.shape)
        return ResidualMap(heights, stored, slopes, steady)

    def within(self, heads: Places[Place], margin_mm: float = 0.0) -> list[Place]:
        """Those between its first and its last row, whatever their height."""
        if not len(heads):
            return []
        low, high = float(self.ys.min() - margin_mm / CELL_MM), float(self.ys.max() + margin_mm / CELL_MM)
        bottom, top = self.residuals.height_range
        columns = self.reference_map.heights.shape[1]
        first, last = self.to_cells.inverse(np.array([[0, low, bottom], [columns, high, top]]))
        reach = math.dist(first, last) / 2 + 2 * PATCH_REACH * heads.largest_radius + self._depth_mm
        near = heads.within((first + last) / 2, reach)
        places = self.to_cells(np.array([head.center for head in near]).reshape(-1, 3))
        self._places.update(zip(near, map(tuple, places.tolist()), strict=True))
        return [head for head in near if low <= self._places[head][1] <= high]

    def owned(self, heads: Places[Place]) -> list[Place]:
        """Those that are to be measured in this scan."""
        margin_mm = heads.largest_radius if self.alignment else 0.0
        return [head for head in self.within(heads, margin_mm) if self.owns(head)]

    def owns(self, pose: Pose) -> bool:
        return bool(self.own[0] <= self._place_of(pose)[1] < self.own[1])

    def about(self, pose: Pose, reach_mm: float, height_mm: float) -> np.ndarray:
        """(N, 3) float32 offsets in mm of the points in a cylinder, brought down to the reference's level there.

        About a stored head, it goes with that head's part.
        """
        x, y, z = map(float, pose.axis.tolist())
        cylinder = _Cylinder(self._center_of(pose), (x, y, z), float(reach_mm), float(height_mm))
        return _in_cylinder(self._laid, self.ys, cylinder, *self._to_cells_and_back)

    def declared_about(self, pose: Pose, reach_mm: float) -> tuple[np.ndarray, np.ndarray]:
        """(N, 3) twice, for the rows that pass near a pose: offsets as `about` gives them, and as they were declared.

        Those are in the reference's mm. This is the way back from a stored head to its points in a frame.
        """
        assert self.declared_to_rows
        center = self._center_of(pose)
        first, end = _rows_about(self.ys, center[1], reach_mm / CELL_MM + 1)
        rows = self.rows.between(first, end)
        as_declared = rows.as_they_come()
        lowest = rows.numbers.min(initial=self.rows.numbers[-1])
        as_declared["y"] = rows.numbers - lowest + 0.5
        cells = rows.laid(as_declared) + np.array([0.0, lowest, 0])
        offsets = (rows.laid(self.places[first:end]) - center) @ self._to_reference.linear.T
        return offsets, self.declared_to_rows.inverse(cells)

    def surrounds(self, pose: Pose) -> bool:
        """Whether the scan lies on both sides of a pose, across and along."""
        x, y, _ = self._place_of(pose)
        reach = PATCH_REACH * pose.radius / CELL_MM
        near = self.residuals.heights[max(0, int(y - reach)) : max(0, int(y + reach) + 1)]
        columns = np.flatnonzero(np.isfinite(near).any(axis=0))
        return bool(len(columns) and columns[0] <= x <= columns[-1] + 1)

    def uncertainty_at(self, pose: Pose) -> PlaceUncertainty:
        """Its rows' errors over the pose's width. It is misregistered where it is out by that, or by a head's."""
        y, radius = self._place_of(pose)[1], float(pose.radius / CELL_MM)
        sigma, stretch, rival_odds = errors_about(self.errors, self.ys, y, radius)
        # The tails of Student's t with two degrees of freedom: an unseen halt is rare, but moves a place by any length.
        odds = (sigma / (2 * min(radius, SAME_CELLS))) ** 2 + rival_odds
        if not isinstance(pose, MeasuredHead):
            # Only a head is fitted. Any other shape may be made by the stretch, at even odds where that is a half.
            odds += (2 * stretch) ** 2
        row = min(max(int(y), 0), len(self.residuals.heights) - 1)
        if odds > self.slip_odds and self.residuals.is_at_another_height[row]:
            odds *= math.exp(LIKELY)  # like a cross member near a halt
        misregistered = float(self._misregistered(self.slip_odds + odds, row))
        if fit := self.alignment:
            return PlaceUncertainty(
                sideways_mm=fit.sideways_sigma(pose),
                turn_deg=fit.turn_sigma(pose.axis),
                height_scale=fit.height_sigma(pose.axis),
                misregistered=misregistered,
            )
        move = self._move_of(pose)
        swing = 0.0 if move is None else CELL_MM * math.hypot(*move[:2]) / _SWING_MM
        return PlaceUncertainty(
            sideways_mm=CELL_MM * math.hypot(sigma, _EDGE_SIGMA),
            turn_deg=math.degrees(math.hypot(self.errors.yaw, swing)),
            stretch=stretch,
            misregistered=misregistered,
        )

    def compared(self) -> np.ndarray:
        """(N, 3): the reference's surface, in its mm, where this scan owns it, likely lies right, and has returns."""
        heights, stored = self.residuals.heights, self.residuals.stored
        return self.to_cells.inverse.moved(_cells_in_both(heights, stored, self.placed_rows()))

    def owned_rows(self) -> np.ndarray:
        """A mask of the residual map's rows."""
        middles = np.arange(len(self.residuals.heights)) + 0.5
        return (self.own[0] <= middles) & (middles < self.own[1])

    def placed_rows(self) -> np.ndarray:
        """A mask of those that it owns, and that likely lie right."""
        rows = np.arange(len(self.residuals.heights))
        return np.asarray(self.owned_rows() & (self._misregistered(self.slip_odds, rows) < 0.5))

    def in_reference(self) -> np.ndarray:
        """All its points in the reference's mm, lowered by the one plane that fits."""
        return self._to_reference.moved(self.rows.laid(self.places))

    def levelled(self, points: np.ndarray) -> np.ndarray:
        """Some of those, lowered also by the bounce and the springs, which no plane takes up."""
        cells = self.to_cells.moved(points)
        cells[:, 2] -= self.residuals.springs_at(cells)
        return self.to_cells.inverse.moved(cells)

    @cached
    def _laid(self) -> LaidRows:
        return self.rows.at(self.places)

    @cached
    def _to_cells_and_back(self) -> tuple[np.ndarray, np.ndarray]:
        """For offsets. They are in one order in memory, so that one compiled kernel serves all."""
        return np.ascontiguousarray(self.to_cells.linear), np.ascontiguousarray(self._to_reference.linear)

    def _place_of(self, pose: Pose) -> Vector:
        """In cells, where the reference has it."""
        if pose not in self._places:
            self._places[pose] = tuple(self.to_cells(pose.center).tolist())
        return self._places[pose]

    @cached
    def _places(self) -> dict[Pose, Vector]:
        return {}

    def _center_of(self, pose: Pose) -> Vector:
        """In cells, where the scan shows it."""
        x, y, z = self._place_of(pose)
        right, down, up = self._move_of(pose) or (0, 0, self.residuals.level(x, y))
        return x + right, y + down, z + up

    def _move_of(self, pose: Pose) -> Vector | None:
        """In cells. A still part has no parts that move."""
        if self.alignment or not isinstance(pose, MeasuredHead):
            return None
        if pose not in self._moves:
            x, y, _ = self._place_of(pose)
            self._moves[pose] = self.residuals.move_of(x, y, pose.radius / CELL_MM)
        return self._moves[pose]

    @cached
    def _moves(self) -> dict[Pose, Vector | None]:
        return {}

    def _misregistered(self, prior_odds: float, rows: np.ndarray | int) -> np.ndarray:
        """The probability at some rows of the residual map, once their shapes are looked at."""
        if not prior_odds:
            return np.zeros(np.shape(rows))
        return np.asarray(prior_odds / (prior_odds + np.exp(-self.residuals.mismatch[rows])))

    @cached
    def _to_reference(self) -> Transform:
        plane = self.residuals.plane
        shear = np.array([[1, 0, 0], [0, 1, 0], [-plane.across, -plane.along, 1]])
        return self.to_cells.inverse.after(Transform(shear, np.array([0, 0, -plane.rise])))

    @cached
    def _depth_mm(self) -> float:
        """A part that was scanned from all sides has bolts far under its top."""
        return float(CELL_MM * np.ptp(self.rows.sample()[:, 2])) if self.alignment else 0.0


@kernel
def _cells_in_both(heights: np.ndarray, stored: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """(N, 3) float32: the middles of the stored cells that have a height in the scan too, in the wanted rows."""
    cells = blocks.room_for(stored.size)
    count = 0
    for row in range(len(stored)):
        for column in range(stored.shape[1] if is_wanted[row] else 0):
            cells[count, 0], cells[count, 1], cells[count, 2] = column + 0.5, row + 0.5, stored[row, column]
            count += np.isfinite(heights[row, column] - stored[row, column])
    return cells[:count]


class _Cylinder(NamedTuple):
    #: In cells.
    center: Vector
    axis: Vector
    reach_mm: float
    #: To each side of its center.
    height_mm: float


@kernel
def _rows_about(ys: np.ndarray, y: float, reach: float) -> tuple[int, int]:
    """From which up to which the rows lie within reach of a y."""
    first, end = len(ys), 0
    for row in range(len(ys)):
        if abs(ys[row] - y) < reach:
            first, end = min(first, row), row + 1
    return min(first, end), end


@inlined
def _half_extent(cylinder: _Cylinder, to_cells: np.ndarray) -> float:
    """In cells, along the direction that one row of a transform into cells gives."""
    x, y, z = cylinder.axis
    share = CELL_MM * (to_cells[0] * x + to_cells[1] * y + to_cells[2] * z)
    return (cylinder.reach_mm * math.sqrt(max(1 - share**2, 0.0)) + cylinder.height_mm * abs(share)) / CELL_MM


@inlined
def _floats(vector: np.ndarray | Vector) -> _Floats:
    return np.float32(vector[0]), np.float32(vector[1]), np.float32(vector[2])


@inlined
def _dot(x: Lanes, y: Lanes, z: Lanes, factors: _Floats) -> Lanes:
    return x * factors[0] + y * factors[1] + z * factors[2]


@kernel
def _in_cylinder(
    rows: LaidRows, ys: np.ndarray, cylinder: _Cylinder, to_cells: np.ndarray, to_mm: np.ndarray
) -> np.ndarray:
    """`to_cells` and `to_mm` take an offset from the reference to cells, and back onto the reference's level."""
    lanes.keep_loops()
    center, axis, reach_mm, height_mm = cylinder
    first_row, end_row = _rows_about(ys, center[1], _half_extent(cylinder, to_cells[1]) + SAME_CELLS)
    x_reach, z_reach = _half_extent(cylinder, to_cells[0]), _half_extent(cylinder, to_cells[2])
    runs, size = _runs_about(rows, first_row, end_row, center, x_reach, z_reach)
    kept = blocks.room_for(size)
    count = 0
    coordinates, lines, _, places = rows
    # As values of their own, they are not read anew after each point that is kept.
    middle, along_axis = _floats(center), _floats(axis)
    to_u, to_v, to_w = _floats(to_mm[0]), _floats(to_mm[1]), _floats(to_mm[2])
    for run in range(len(runs)):
        place, line, start, end = places[runs[run, 0]], lines[runs[run, 1]], runs[run, 2], runs[run, 3]
        for first in range(start, end, WIDTH):
            x, y, z = lay(coordinates, line, first, place)
            x, y, z = x - middle[0], y - middle[1], z - middle[2]
            if x * x < x_reach * x_reach:
                u, v, w = _dot(x, y, z, to_u), _dot(x, y, z, to_v), _dot(x, y, z, to_w)
                along = _dot(u, v, w, along_axis)
                inside = (u * u + v * v + w * w - along * along < reach_mm**2) & (along * along < height_mm**2)
                count = blocks.append_rows(kept, count, inside & blocks.present(end - first), u, v, w)
    return kept[:count]


@kernel
def _runs_about(
    rows: LaidRows, first_row: int, end_row: int, center: Vector, x_reach: float, z_reach: float
) -> tuple[np.ndarray, int]:
    """(N, 4): the row, the line, and the start and the end in that, of each run near a place. Also their points."""
    most = 1
    for line in rows.lines[rows.starts[first_row] : rows.starts[end_row]]:
        most += line.length // RUN_POINTS + 2
    runs, extents = np.empty((most, 4), np.int64), rows.coordinates.extents
    count = size = 0
    for row in range(first_row, end_row):
        # The place, as it lay before its row was laid.
        place = rows.places[row]
        x = (center[0] - place.shift) * place.cos - (center[2] - place.rise) * place.sin
        reach = x_reach + abs(place.slide) / 2 + (z_reach + SAME_CELLS) * abs(place.sin)
        for at in range(rows.starts[row], rows.starts[row + 1]):
            plan, length = rows.lines[at].plan, rows.lines[at].length
            for run in range(plan // RUN_POINTS, (plan + length - 1) // RUN_POINTS + 1):
                if extents[run, 0] < x + reach and extents[run, 1] > x - reach:
                    start, end = max(run * RUN_POINTS - plan, 0), min((run + 1) * RUN_POINTS - plan, length)
                    runs[count, 0], runs[count, 1], runs[count, 2], runs[count, 3] = row, at, start, end
                    lanes.prefetch(rows.coordinates.zs, rows.lines[at].first + start)
                    count += 1
                    size += end - start
    return runs[:count], size
