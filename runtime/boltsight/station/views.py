"""Whether a line scanner has something in view, or only what always stands there. Lengths are in mm."""

from collections import deque
from dataclasses import dataclass
from typing import Self

import numpy as np

from boltsight.cloud import VENDOR_MARKERS
from boltsight.formats.heightmap import is_marker
from boltsight.formats.wire.profiles import ProfileBlock
from boltsight.frame import MM_PER_UNIT, Frame
from boltsight.jit import kernel

#: A scanner's first view is its background once it has stood still for this long.
FIRST_STILL_NS = 10**9
# Any later view has to stand still for this long, which no halt at a signal lasts.
_LATER_STILL_NS = 600 * 10**9
# A door may be open or shut, and snow may come and go.
_MOST_BACKGROUNDS = 4
# One in so many profiles is looked at: about one in every 10 mm.
_SAMPLED_ROWS = 16
# A view is kept in lanes of this width. A sway of the scanner's mount stays within one.
_LANE_MM = 4.0
# No scanner's line is longer than so many lanes.
_MOST_LANES = 4096
# Noise and shaking move a height by less than this.
_SAME_HEIGHT_MM = 3.0
# A thing shows as this share of so many neighbouring points. A raindrop or a glint gives fewer.
_SOLID_SHARE = 0.7
_NEIGHBOURS = 16


@dataclass(frozen=True, eq=False)
class _StillView:
    """The lowest and the highest height in each lane, which is NaN where it has none."""

    first_x: float
    lows: np.ndarray
    highs: np.ndarray

    @classmethod
    def of(cls, xs: np.ndarray, zs: np.ndarray) -> Self:
        """From the fullest of some profiles, which has some height."""
        fullest = np.isfinite(xs + zs).sum(axis=1).argmax()
        xs, zs = xs[fullest % len(xs)], zs[fullest]
        is_there = np.isfinite(xs) & np.isfinite(zs)
        xs, zs = xs[is_there], zs[is_there]
        first_x = float(max(xs.min(), np.median(xs) - _LANE_MM * _MOST_LANES / 2)) - _LANE_MM
        lanes = np.clip((xs - first_x) / _LANE_MM, 1, _MOST_LANES).astype(np.int64)
        lows, highs = np.full((2, lanes.max() + 2), np.nan, np.float32)
        for shift in (-1, 0, 1):
            np.fmin.at(lows, lanes + shift, zs)
            np.fmax.at(highs, lanes + shift, zs)
        return cls(first_x, lows, highs)

    def explains(self, xs: np.ndarray, zs: np.ndarray) -> bool:
        return not _shows_a_thing(xs, zs, self.first_x, self.lows, self.highs)


_EMPTY = _StillView(0.0, np.empty(0, np.float32), np.empty(0, np.float32))


class ScannerView:
    """Of one scanner. Time is that of its own clock, where it has one."""

    def __init__(self) -> None:
        self._backgrounds = deque[_StillView](maxlen=_MOST_BACKGROUNDS)
        self._still: _StillView | None = None
        self._still_since_ns = 0
        self._has_changed = False
        # So many more profiles are taken to show what the last one that was looked at did.
        self._rows_to_skip = 0
        #: Whether the last message was idle, or showed nothing that the one before it did not.
        self.is_still = False

    def is_idle(self, message: Frame, now_ns: int, *, may_learn: bool = True) -> bool:
        """For each message of profiles, in order. `may_learn` is false while a vehicle is known to be there."""
        is_single = message.points.ndim == 2 or len(message.points) == 1
        if is_single and self._rows_to_skip:
            self._rows_to_skip -= 1
            return False
        is_idle = self._look_at(message, now_ns, may_learn)
        # After an idle one, none is skipped: it may be a vehicle's first.
        self._rows_to_skip = _SAMPLED_ROWS - 1 if is_single and not is_idle else 0
        return is_idle

    def _look_at(self, message: Frame, now_ns: int, may_learn: bool) -> bool:
        xs, zs = lines_mm(message, slice(None, None, -_SAMPLED_ROWS))
        if self._is_background(xs, zs):
            self._still, self._has_changed, self.is_still = None, True, True
            return True
        time_ns = now_ns if message.stamp_ns is None else message.stamp_ns
        self.is_still = self._still is not None and self._still.explains(xs, zs)
        if self._still is None or not self.is_still:
            self._has_changed |= self._still is not None
            self._still, self._still_since_ns = _StillView.of(xs, zs), time_ns
            return False
        if not may_learn or time_ns < self._still_since_ns:
            self._still_since_ns = time_ns
        if time_ns - self._still_since_ns < (_LATER_STILL_NS if self._has_changed else FIRST_STILL_NS):
            return False
        self._backgrounds.append(self._still)
        return True

    def take_as_background(self, message: Frame) -> None:
        """What a recording says was idle."""
        self._rows_to_skip = 0
        xs, zs = lines_mm(message, slice(None, None, -_SAMPLED_ROWS))
        if not self._is_background(xs, zs):
            self._backgrounds.append(_StillView.of(xs, zs))

    def _is_background(self, xs: np.ndarray, zs: np.ndarray) -> bool:
        return any(each.explains(xs, zs) for each in (*self._backgrounds, _EMPTY))

    def is_foreground(self, xs: np.ndarray, zs: np.ndarray) -> np.ndarray:
        """For each point: whether it has a height, and lies on no background."""
        is_shown = np.isfinite(xs + zs)
        for each in self._backgrounds:
            lanes = np.nan_to_num((xs - each.first_x) / _LANE_MM).clip(0, len(each.lows) - 1).astype(np.int64)
            is_shown &= ~((zs >= each.lows[lanes] - _SAME_HEIGHT_MM) & (zs <= each.highs[lanes] + _SAME_HEIGHT_MM))
        return is_shown


def warm_up() -> None:
    ScannerView().is_idle(Frame(np.ones((_NEIGHBOURS, 2), np.float32), "mm"), 0)


def lines_mm(message: Frame, rows: slice) -> tuple[np.ndarray, np.ndarray]:
    """The (rows, columns) float32 x and z of some of a message's profiles. z is NaN where nothing returns.

    x has one row where that is the same for all.
    """
    if isinstance(message, ProfileBlock):
        xs, zs = message.lines(rows)
    else:
        xs, zs = message.points.T[:, None]
        zs = np.where(np.logical_or(xs, zs) & ~is_marker(zs, VENDOR_MARKERS), zs, np.nan)
    mm = MM_PER_UNIT[message.units or "mm"]
    with np.errstate(over="ignore", invalid="ignore"):
        return np.multiply(np.atleast_2d(xs), mm, dtype=np.float32, order="C"), np.multiply(
            zs, mm, dtype=np.float32, order="C"
        )


@kernel
def _shows_a_thing(xs: np.ndarray, zs: np.ndarray, first_x: float, lows: np.ndarray, highs: np.ndarray) -> bool:
    """Whether most of some neighbouring points of a profile lie off a still view."""
    rows, columns = zs.shape
    neighbours = min(_NEIGHBOURS, columns)
    is_off = np.zeros(columns, np.int64)
    for i in range(rows):
        count, own_row = 0, i % len(xs)
        for j in range(columns):
            z, lane = zs[i, j], (xs[own_row, j] - first_x) / _LANE_MM
            is_off[j] = np.isfinite(z) and np.isfinite(lane)
            if 0 <= lane < len(lows) and lows[int(lane)] - _SAME_HEIGHT_MM <= z <= highs[int(lane)] + _SAME_HEIGHT_MM:
                is_off[j] = 0
            count += is_off[j] - (is_off[j - neighbours] if j >= neighbours else 0)
            if count > _SOLID_SHARE * neighbours:
                return True
    return False
