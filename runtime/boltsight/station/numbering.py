"""What one sender's numbers show: frames that never arrived, that came late, and restarts."""

from collections import deque
from dataclasses import dataclass, field

from boltsight.formats.wire.header import steps_between

# A leap beyond this is a new numbering, such as one that starts from the clock.
_MAX_GAP = 100_000_000
# How far a frame may be overtaken where no gap was seen for it, and how many gaps may still be filled.
_REORDERED_BY, _OPEN_GAPS = 64, 256


@dataclass(eq=False)
class Gap:
    #: Counted on past a wrap, as all numbers here are; and the first of them as its sender would have written it.
    missing: range
    first_seq: int
    #: The passes that its frames could belong to. A frame of any other is not one of them, whatever its number.
    pass_ids: set[str | None] = field(default_factory=set)
    arrived: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class Step:
    """What one number says."""

    #: It goes on from the highest before it, so that all frames between the two are known.
    follows: bool = False
    opens: Gap | None = None
    #: It was overtaken; and the gap that it leaves smaller, if one was seen.
    late: bool = False
    fills: Gap | None = None
    restarted_from: int | None = None


@dataclass
class _Count:
    """From one restart to the next."""

    lowest: int
    highest: int
    first_pass: str | None = None
    #: By how much its sender's counter has wrapped up to the highest.
    wrapped: int = 0
    gaps: deque[Gap] = field(default_factory=lambda: deque(maxlen=_OPEN_GAPS))

    @property
    def highest_seq(self) -> int:
        return self.highest - self.wrapped

    def unwrapped(self, seq: int) -> int:
        return self.highest + steps_between(self.highest_seq, seq)


class Numbering:
    def __init__(self, highest: int | None = None) -> None:
        self._count = None if highest is None else _Count(0, highest)
        self._before_restart: _Count | None = None

    @property
    def highest(self) -> int | None:
        return self._count.highest_seq if self._count else None

    def step(self, seq: int | None, pass_id: str | None) -> Step:
        if seq is None or seq == self.highest:
            return Step()
        if (count := self._count) is None:
            self._count = _Count(seq, seq, pass_id)
            return Step()
        if (earlier := self._before_restart) and _resumes(earlier, count, seq):
            self._count, self._before_restart = earlier, None
            return Step(opens=_advance(earlier, seq, earlier.unwrapped(seq)), restarted_from=count.highest_seq)
        unwrapped = count.unwrapped(seq)
        if 0 < unwrapped - count.highest <= _MAX_GAP:
            return Step(follows=True, opens=_advance(count, seq, unwrapped))
        if late := _overtaken(count, unwrapped, pass_id):
            return late
        if earlier is None or count.highest - count.lowest > _REORDERED_BY or count.highest > earlier.highest:
            self._before_restart = count
        self._count = _Count(seq, seq, pass_id)
        return Step(restarted_from=count.highest_seq)


def _advance(count: _Count, seq: int, unwrapped: int) -> Gap | None:
    missing = range(count.highest + 1, unwrapped)
    wrapped_before = count.wrapped
    count.highest = unwrapped
    count.wrapped = unwrapped - seq
    # Where the counter wraps just before the gap, its first number is 0.
    return _opened(
        count, missing, missing.start - (count.wrapped if missing.start >= count.wrapped else wrapped_before)
    )


def _opened(count: _Count, missing: range, first_seq: int) -> Gap | None:
    if not missing:
        return None
    count.gaps.append(gap := Gap(missing, first_seq))
    return gap


def _resumes(earlier: _Count, count: _Count, seq: int) -> bool:
    """Whether what looked like a restart was only stragglers."""
    if not (count.highest_seq < earlier.highest_seq < seq <= earlier.highest_seq + _REORDERED_BY):
        return False
    return count.lowest == count.highest or seq - count.highest_seq > _REORDERED_BY


def _overtaken(count: _Count, seq: int, pass_id: str | None) -> Step | None:
    for gap in count.gaps:
        if seq in gap.missing and seq not in gap.arrived and pass_id in gap.pass_ids:
            gap.arrived.add(seq)
            return Step(late=True, fills=gap)
    if pass_id is not None and pass_id == count.first_pass and 0 < count.lowest - seq <= _REORDERED_BY:
        missing, count.lowest = range(seq + 1, count.lowest), seq
        return Step(late=True, opens=_opened(count, missing, max(0, missing.start)))
    return None
