"""A bolt or object that two stacked frames hold is reported once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from boltsight.formats.wire.header import STACKED
from boltsight.formats.wire.profiles import MAX_SENDERS
from boltsight.frame import MM_PER_UNIT
from boltsight.result import Bolt, DetectedObject, Result, Vector
from boltsight.station.state import SenderKey

Detection = TypeVar("Detection", Bolt, DetectedObject)

# Two measurements of one bolt agree within this, and the centres of two M6 heads cannot be as close.
_SAME_MM = 5.0


def own_ys(header: Mapping[str, Any], units: str | None) -> tuple[float, float]:
    """In a frame's units: the lowest and the highest y at which it reports. The frames beside it report the rest."""
    near = _SAME_MM / MM_PER_UNIT[units or "mm"]
    low, high = header[STACKED]["span_y"] if STACKED in header else (None, None)
    return -math.inf if low is None else low - near, math.inf if high is None else high + near


class Seams:
    """Takes results in order. Those that do not come from stacked profiles pass unchanged."""

    def __init__(self) -> None:
        self._reported: dict[tuple[str, SenderKey], list[Vector]] = {}

    def once(self, sender: SenderKey, result: Result) -> Result:
        if not (result.header and STACKED in result.header):
            return result
        bolts = self._new(("bolts", sender), result, result.bolts)
        return replace(result, bolts=bolts, objects=self._new(("objects", sender), result, result.objects))

    def _new(
        self, key: tuple[str, SenderKey], result: Result, found: Sequence[Detection] | None
    ) -> list[Detection] | None:
        stacked, before = (result.header or {})[STACKED], self._reported.pop(key, [])
        before = [] if stacked["first"] else before
        if found is None:
            return None
        near = _SAME_MM / MM_PER_UNIT[result.units or "mm"]
        low, high = own_ys(result.header or {}, result.units)
        own = [item for item in found if low <= item.center[1] <= high]
        new = [item for item in own if all(math.dist(item.center, center) > near for center in before)]
        # A frame that was finished early reported to its end, which may lie beyond the next seam or two.
        ahead = [each for each in before if (each[1] > low - near if stacked["heading"] > 0 else each[1] < high + near)]
        self._reported[key] = ahead + [item.center for item in new]
        if len(self._reported) > 2 * MAX_SENDERS:
            del self._reported[next(iter(self._reported))]
        return new
