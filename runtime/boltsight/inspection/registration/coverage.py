"""Which of a reference's surface a pass has compared.

The surface is seen from above, in rows along the travel and lanes across it. A set of such cells is the bits of a whole
number, so that frames add up quickly, and a train's are few enough to be stored after each frame.
"""

import base64
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from boltsight.inspection.certainty import MINOR_SHARE
from boltsight.inspection.registration.reference_map import LONGEST_SHADOW_MM
from boltsight.jit import kernel
from boltsight.reference import Reference
from boltsight.reference.surface import SURFACE_VOXEL_MM, TiledSurface
from boltsight.reference.zones import Zone

# In mm. A row holds points of the surface wherever its voxels' borders lie.
_ROW_MM = 2 * SURFACE_VOXEL_MM
# Across the whole width. Stored passes depend on it.
_LANES = 16
# Longer parts have longer rows, so that one stray point far away takes no memory.
_MOST_ROWS = 1 << 18

_grids: WeakKeyDictionary[TiledSurface, "SurfaceGrid"] = WeakKeyDictionary()


@dataclass(frozen=True)
class Covered:
    """Cells that were compared, and cells that differ where the scan's place is too uncertain to tell."""

    compared: int = 0
    unsettled: int = 0

    def __or__(self, other: "Covered") -> "Covered":
        return Covered(self.compared | other.compared, self.unsettled | other.unsettled)

    @property
    def packed(self) -> str:
        return to_text(f"{self.compared:x} {self.unsettled:x}".encode())

    @classmethod
    def unpacked(cls, text: str) -> Self:
        return cls(*(int(bits, 16) for bits in from_text(text).split())) if text else cls()


class SurfaceGrid:
    """Positions are in the reference's mm."""

    def __init__(self, surface: TiledSurface, travel: int, across: int) -> None:
        low, size = surface.bounds[0], np.ptp(surface.bounds, axis=0) + 1e-3
        self._axes = np.array([travel, across])
        self._low = low[self._axes]
        self._cell_mm = np.array([max(_ROW_MM, size[travel] / _MOST_ROWS), size[across] / _LANES])
        self._rows = int(size[travel] // self._cell_mm[0]) + 1
        counts = np.zeros(self._rows * _LANES, np.int64)
        for piece in surface.pieces():
            np.add.at(counts, self._cells(piece), 1)
        self._watched = _watched(counts.reshape(-1, _LANES))

    def bits_of(self, positions: np.ndarray) -> int:
        """The cells that hold any of (N, 3) positions."""
        if not len(cells := self._cells(positions)):
            return 0
        first = int(cells.min())
        is_set = np.bincount(cells - first) > 0
        return int.from_bytes(np.packbits(is_set, bitorder="little").tobytes(), "little") << first

    def share(self, covered: Covered | None, zones: Iterable[Zone]) -> float:
        """A cell that a zone touches counts as not compared. Without `covered`, it is the most that a pass can get."""
        compared = self._watched & (self._mask(covered.compared) if covered else True)
        for zone in zones:
            low, high = (zone.bounds[:, self._axes] - self._low) / self._cell_mm
            (row, lane), (end_row, end_lane) = np.clip([np.floor(low), np.ceil(high)], 0, compared.shape).astype(int)
            compared[row:end_row, lane:end_lane] = False
        return float(compared.sum() / max(1, self._watched.sum()))

    def lanes(self, covered: Covered) -> tuple[np.ndarray, np.ndarray]:
        """Their edges, and the share of each that was compared, in the rows that were. NaN for one without surface."""
        compared = self._mask(covered.compared) & self._watched
        watched = self._watched[compared.any(axis=1)].sum(axis=0)
        shares = np.where(watched > 0, compared.sum(axis=0) / np.maximum(watched, 1), np.nan)
        return self._low[1] + self._cell_mm[1] * np.arange(_LANES + 1), shares

    def uncompared(self, covered: Covered) -> Sequence[tuple[float, float]]:
        """From where to where along the travel a change could have gone unnoticed."""
        compared, watched = self._mask(covered.compared), self._watched
        # Half of a row will do, as a pass may run so far to the side that it misses the rest.
        is_blank = 2 * (compared & watched).sum(axis=1) < watched.sum(axis=1)
        is_open = (self._mask(covered.unsettled) & ~compared).any(axis=1)
        # Rows where the reference has nothing neither end a blank stretch nor lengthen it.
        rows = np.flatnonzero(watched.any(axis=1))
        for first, end in _runs(is_blank[rows]):
            if (end - first) * self._cell_mm[0] > LONGEST_SHADOW_MM:
                is_open[rows[first] : rows[end - 1] + 1] = True
        return [(start, end) for start, end in (self._low[0] + self._cell_mm[0] * _runs(is_open)).tolist()]

    def _cells(self, positions: np.ndarray) -> np.ndarray:
        points = np.ascontiguousarray(positions, np.float32)
        return _cells_of(points, self._axes, self._low, self._cell_mm, self._rows)

    def _mask(self, bits: int) -> np.ndarray:
        """(rows, lanes). Bits of another reference's grid may reach beyond it."""
        packed = np.frombuffer(bits.to_bytes(bits.bit_length() // 8 + 1, "little"), np.uint8)
        return np.unpackbits(packed, count=self._rows * _LANES, bitorder="little").astype(bool).reshape(-1, _LANES)


def grid_of(reference: Reference) -> SurfaceGrid:
    """It is kept for as long as the surface is."""
    if reference.surface not in _grids:
        _grids[reference.surface] = SurfaceGrid(reference.surface, reference.travel, reference.across)
    return _grids[reference.surface]


def to_text(data: bytes) -> str:
    """Compressed, to be stored in JSON."""
    return base64.b64encode(zlib.compress(data, 1)).decode()


def from_text(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


@kernel
def _cells_of(points: np.ndarray, axes: np.ndarray, low: np.ndarray, cell_mm: np.ndarray, rows: int) -> np.ndarray:
    """Of those points that lie in one."""
    cells = np.empty(len(points) + 1, np.int64)
    count = 0
    for point in points:
        row = (point[axes[0]] - low[0]) / cell_mm[0]
        lane = (point[axes[1]] - low[1]) / cell_mm[1]
        cells[count] = int(row) * _LANES + int(lane)
        count += (row >= 0) & (row < rows) & (lane >= 0) & (lane < _LANES)
    return cells[:count]


def _watched(counts: np.ndarray) -> np.ndarray:
    """Which cells are to be compared, from the (rows, lanes) counts of points. Thin rows hold only strays."""
    in_rows = counts.sum(axis=1)
    usual = np.median(in_rows[in_rows > 0]) if in_rows.any() else 0
    return np.asarray((counts > 0) & (in_rows > MINOR_SHARE * usual)[:, None])


def _runs(flags: np.ndarray) -> np.ndarray:
    """(N, 2): where each run of true flags starts and ends."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
