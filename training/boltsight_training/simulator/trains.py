"""Vehicles pass one after the other, and a bridge that knows nothing of them forwards the profiles."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from boltsight.formats.arrivals import Arrival
from boltsight.formats.wire.arrays import pack_numpy
from boltsight.formats.wire.decoder import Decoder
from boltsight.formats.wire.header import TAG_TOPIC
from boltsight.formats.wire_options import WireOptions
from boltsight.frame import Frame
from boltsight_training.simulator.rolling import BLOCK_ROWS, Roll
from boltsight_training.simulator.vehicles import Vehicle, random_vehicle

#: 4,000 profiles a second.
ROW_NS = 250_000

# So many designs are drawn, of which one replaces a unit.
_DESIGNS = 12


def with_other_unit(vehicle: Vehicle, place: int, rng: Generator, sister: int = 0) -> Vehicle:
    """Another type: one unit of its body is of a new design, and about as long. All else stays where it is."""
    old = vehicle.units[place]
    designs = random_vehicle(rng, 600 * _DESIGNS, vehicle.width, designs=_DESIGNS, sister=sister).units[:_DESIGNS]
    new = min(designs, key=lambda each: abs(each.end - each.start - (old.end - old.start)))
    return vehicle.with_unit(place, replace(new, margin_mm=old.margin_mm).shifted(old.start - new.start))


def heights_of(roll: Roll) -> np.ndarray:
    return np.concatenate(list(roll.blocks()))


class Bridge:
    """Its clock, which is also that of arrival, runs with the profiles. `header` goes into every block."""

    def __init__(self, scale: Sequence[float], offset: Sequence[float], start_ns: int = 0, **header: Any) -> None:
        self._header = {"content": "profiles", "scale": list(scale), "offset": list(offset), **header}
        self._decoder = Decoder(WireOptions(), "mm")
        self._seq = 0
        #: When the next profile is taken.
        self.now_ns = start_ns

    def send(self, heights: np.ndarray, **header: Any) -> Iterator[Arrival]:
        """(rows, columns) float32 heights, in blocks. The last block is filled up with an empty view."""
        heights = np.pad(heights, [(0, -len(heights) % BLOCK_ROWS), (0, 0)], constant_values=np.nan)
        for block in np.split(heights, len(heights) // BLOCK_ROWS):
            frame = Frame(block, seq=self._seq, stamp_ns=self.now_ns, header=self._header | header)
            self._seq += 1
            self.now_ns += BLOCK_ROWS * ROW_NS
            yield self._arrival(pack_numpy(frame, "scan"))

    def idle(self, seconds: float, columns: int) -> Iterator[Arrival]:
        empty = np.full((BLOCK_ROWS, columns), np.nan, np.float32)
        for _ in range(round(seconds * 1e9 / ROW_NS / BLOCK_ROWS)):
            yield from self.send(empty)

    def tag(self, vehicle: str, stamp_ns: int) -> Arrival:
        return self._arrival([TAG_TOPIC, json.dumps({"vehicle": vehicle, "stamp_ns": stamp_ns}).encode()])

    def _arrival(self, parts: Sequence[Any]) -> Arrival:
        arrival = self._decoder.arrival(parts, self.now_ns)
        assert arrival
        return arrival
