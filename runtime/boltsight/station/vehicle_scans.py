"""One scanner's stacked profiles wait here until a vehicle has passed, and then leave as that vehicle's frames."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boltsight.cloud import VENDOR_MARKERS
from boltsight.formats.heightmap import is_marker
from boltsight.formats.wire.header import STACKED
from boltsight.formats.wire.profiles import Stack
from boltsight.frame import MM_PER_UNIT, Frame
from boltsight.inspection.recognition.cutting import Cutter, Segment, ShapeFit
from boltsight.inspection.recognition.outlines import STEP_MM, Atlas, TypeOutline
from boltsight.station.views import ScannerView

# Profiles are sampled about this far apart, along them and between them. That puts nine points in a coarse cell.
_SAMPLED_MM = STEP_MM / 3
# A halt is kept for at least this much of the nominal travel. What follows is left out, or it would fill the memory.
_KEPT_HALT_MM = 1500.0
# A longer hole in the profiles counts as this long. No vehicle reaches across it.
_LONGEST_HOLE_MM = 40_000.0


@dataclass(frozen=True)
class MessageNote:
    """What a station knows of a message of profiles."""

    received_ns: int
    #: Whether it shows only the background; and whether it shows that, or the same as the message before it.
    is_idle: bool
    is_still: bool
    #: How many frames were lost just before it.
    lost: int = 0
    #: The name that its sender gave it.
    vehicle: str | None = None


@dataclass(frozen=True, eq=False)
class VehicleScan:
    """What one scanner has of one vehicle."""

    frames: Sequence[Stack]
    #: None where it fits no type.
    fit: ShapeFit | None
    #: Of all types, as this scanner sees them.
    outlines: Sequence[TypeOutline]
    #: Along the scanner's travel.
    start_mm: float
    end_mm: float
    #: Those of its messages, in order.
    notes: Sequence[MessageNote]
    #: On the scanner's clock: when it was over the scanner. Empty where the messages have no stamps.
    stamps_ns: range

    @property
    def sensor(self) -> str | None:
        return self.frames[0].tags.sensor

    @property
    def lost(self) -> int:
        return sum(note.lost for note in self.notes)

    @property
    def given_name(self) -> str | None:
        """That of most of its messages, as a sender's names may change a little early or late."""
        names = Counter(note.vehicle for note in self.notes if note.vehicle)
        return max(names, key=names.__getitem__, default=None)


@dataclass(eq=False)
class _HeldFrame:
    frame: Stack
    #: For each of its new profiles, which are its last.
    travels_mm: np.ndarray
    is_given_out: bool = False


class ScannerCutter:
    """`notes` has one for each message of the frames that are added. `atlas_for` is asked with the first."""

    def __init__(
        self, view: ScannerView, notes: Mapping[Frame, MessageNote], atlas_for: Callable[[Frame], Atlas]
    ) -> None:
        self._view, self._notes, self._atlas_for = view, notes, atlas_for
        self._cutter: Cutter | None = None
        self._held = list[_HeldFrame]()
        self._travel_mm = 0.0
        # In the frames' units: the y of the last profile, and by how much halts have been shortened.
        self._last_y: float | None = None
        self._left_out = 0.0
        # For how long the view has not changed.
        self._still_mm = 0.0
        #: The travel at which something first came into view.
        self.first_shown_mm: float | None = None
        #: The frames that are of no vehicle, until the caller takes them.
        self.skipped = list[Frame]()

    @property
    def settled_mm(self) -> float:
        """No vehicle that is still to be given out begins before this."""
        return STEP_MM * self._cutter.settled if self._cutter else 0.0

    @property
    def is_within_a_vehicle(self) -> bool:
        return bool(self._cutter and self._cutter.is_within_a_vehicle)

    def add(self, frame: Stack) -> list[VehicleScan]:
        cutter = self._cutter = self._cutter or Cutter(self._atlas_for(frame))
        new = _new_rows(frame)
        messages = frame.messages[new]
        notes = {message: self._notes[message] for message in dict.fromkeys(messages)}
        steps = self._steps_to(frame, new)
        steps_mm = np.minimum(abs(steps) * MM_PER_UNIT[frame.units or "mm"], _LONGEST_HOLE_MM)
        is_still = all(note.is_still for note in notes.values())
        self._still_mm = self._still_mm + steps_mm.sum() if is_still else 0.0
        if self._still_mm > max(_KEPT_HALT_MM, cutter.atlas.longest_plain_mm):
            self._left_out += steps.sum()
            self.skipped.append(frame)
            return []
        if self._left_out:
            frame = _moved_back(frame, self._left_out)
        travels_mm = self._travel_mm + steps_mm.cumsum()
        self._held.append(_HeldFrame(frame, travels_mm))
        if not notes:
            return []
        self._travel_mm = float(travels_mm[-1])
        if self.first_shown_mm is None:
            self.first_shown_mm = next(
                (travels_mm[at] for at, each in enumerate(messages) if not notes[each].is_idle), None
            )
        points = _sample(frame, new, travels_mm)
        segments = cutter.add(points, self._view.is_foreground(points[:, 0], points[:, 2]))
        return self._scans_of(segments)

    def finish(self) -> list[VehicleScan]:
        scans = self._scans_of(self._cutter.finish()) if self._cutter else []
        self._let_go(np.inf)
        return scans

    def _steps_to(self, frame: Stack, new: slice) -> np.ndarray:
        """In y, to each new profile from the one before it."""
        ys = np.array(frame.ys[new])
        if self._last_y is None or frame.header[STACKED]["first"]:
            self._last_y, self._left_out = frame.ys[0], 0.0
        steps, self._last_y = np.diff(ys, prepend=self._last_y), frame.ys[-1]
        return steps

    def _scans_of(self, segments: Sequence[Segment]) -> list[VehicleScan]:
        scans = [self._scan_of(segment) for segment in segments]
        self._let_go(self.settled_mm)
        return scans

    def _scan_of(self, segment: Segment) -> VehicleScan:
        assert self._cutter
        start_mm, end_mm = STEP_MM * segment.steps.start, STEP_MM * segment.steps.stop
        places = ((held, np.searchsorted(held.travels_mm, (start_mm, end_mm))) for held in self._held)
        pieces = [(held, int(first), int(end)) for held, (first, end) in places if first < end]
        frames = [
            _piece_of(held, first, end, is_first=at == 0, is_last=at == len(pieces) - 1)
            for at, (held, first, end) in enumerate(pieces)
        ]
        messages = list(dict.fromkeys(message for frame in frames for message in frame.messages[_new_rows(frame)]))
        notes = [self._notes[message] for message in messages]
        for held, _, _ in pieces:
            held.is_given_out = True
        stamps = [message.stamp_ns for message in messages if message.stamp_ns is not None]
        stamps_ns = range(stamps[0], stamps[-1] + 1) if stamps else range(0)
        return VehicleScan(frames, segment.fit, self._cutter.atlas.outlines, start_mm, end_mm, notes, stamps_ns)

    def _let_go(self, settled_mm: float) -> None:
        while self._held and self._held[0].travels_mm.max(initial=-1) < settled_mm:
            if not (held := self._held.pop(0)).is_given_out:
                self.skipped.append(held.frame)


def _new_rows(frame: Stack) -> slice:
    """Those that the frame before it did not have."""
    return slice(len(frame.ys) - frame.header[STACKED]["count"], None)


def _moved_back(frame: Stack, length: float) -> Stack:
    """Its profiles along y, and with them the span in which it reports."""
    stacked = frame.header[STACKED]
    stacked = stacked | {"span_y": [None if y is None else y - length for y in stacked["span_y"]]}
    return replace(frame, ys=[y - length for y in frame.ys], header={**frame.header, STACKED: stacked})


def _piece_of(held: _HeldFrame, first: int, end: int, *, is_first: bool, is_last: bool) -> Stack:
    """With some of its new profiles. Unless it is a vehicle's first, it keeps those that it shares with the last."""
    frame, old = held.frame, len(held.frame.ys) - len(held.travels_mm)
    stacked = frame.header[STACKED] | {"count": end - first}
    if is_first:
        stacked |= {"first": True, "holds_last": False}
    if is_last:
        # No later frame has its end, so it reports that too.
        start, _ = stacked["span_y"][:: stacked["heading"]]
        stacked |= {"last": True, "span_y": [start, None][:: stacked["heading"]]}
    piece = frame.of_rows(slice(old + first if is_first else 0, old + end))
    oldest = frame.messages[old + first]
    return replace(piece, seq=oldest.seq, stamp_ns=oldest.stamp_ns, header={**frame.header, STACKED: stacked})


def _sample(frame: Stack, new: slice, travels_mm: np.ndarray) -> np.ndarray:
    """(N, 3) points in mm, whose y is the travel, and whose z is NaN where nothing returns."""
    mm = MM_PER_UNIT[frame.units or "mm"]
    rows = np.flatnonzero(np.diff(travels_mm // _SAMPLED_MM, prepend=-1)).tolist()
    messages, own_rows = frame.messages[new], frame.rows[new]
    chosen = [messages[at] for at in rows], [own_rows[at] for at in rows], (travels_mm[rows] / mm).tolist()
    points = replace(frame, messages=chosen[0], rows=chosen[1], ys=chosen[2]).with_points.points
    spacings = abs(np.diff(points[: messages[0].points.shape[-2], 0])) * mm
    spacing_mm = np.median(spacings[spacings > 0]) if (spacings > 0).any() else _SAMPLED_MM
    points = points[:: max(1, min(int(_SAMPLED_MM / spacing_mm), len(spacings)))].astype(np.float64)
    points[is_marker(points[:, 2], VENDOR_MARKERS), 2] = np.nan
    return points * mm
