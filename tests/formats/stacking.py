"""Messages to frames, with profiles stacked."""

import math

from boltsight.errors import InputError
from boltsight.formats.playback import stacked
from boltsight.formats.wire.profiles import Stacker


class Stacking:
    def __init__(self, decoder, max_points=10**6):
        self._decoder, self._stacker = decoder, Stacker(max_points)

    def decode(self, parts, received_ns=0):
        arrival = self._decoder.arrival(parts, received_ns)
        entries = list(stacked(arrival, self._stacker)) if arrival else []
        if entries and isinstance(entries[-1], InputError):
            raise entries[-1]
        return [frame.with_points for frame in entries]

    def flush(self, now_ns=math.inf):
        return [frame.with_points for frame in self._stacker.flush(now_ns)]
