"""A bolt or object that two stacked frames hold is reported once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from boltsight.formats.wire.header import STACKED
from boltsight.formats.wire.profiles import MAX_SENDERS
from boltsight.frame import MM_PER_UNIT
from boltsight.result import Bolt, DetectedObject, Result, Vector
from boltsight.station.state import SenderKey

Detection = TypeVar("Detection", Bolt, DetectedObject)

# Two measurements of one bolt agree within this, and the centres of two M6 heads cannot be as close.
_SAME_MM = 5.0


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
        near, (low, high) = _SAME_MM / MM_PER_UNIT[result.units or "mm"], stacked["span_y"]
        own = [
            item
            for item in found
            if (low is None or item.center[1] >= low - near) and (high is None or item.center[1] <= high + near)
        ]
        new = [item for item in own if all(math.dist(item.center, center) > near for center in before)]
        # A frame that was finished early reported to its end, which may lie beyond the next seam or two.
        in_view = [center for center in before if any(math.dist(item.center, center) <= near for item in found)]
        self._reported[key] = (before if stacked["holds_last"] else in_view) + [item.center for item in new]
        if len(self._reported) > 2 * MAX_SENDERS:
            del self._reported[next(iter(self._reported))]
        return new
