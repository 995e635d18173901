"""Short simulated vehicles of a few types, and a station with a history that they pass without labels."""

from contextlib import ExitStack, closing
from functools import cache

import numpy as np

from boltsight.config import load_config
from boltsight.history import History
from boltsight.history.baselines import Specimens
from boltsight.history.identities import StoredFleet
from boltsight.station import FrameDone, PassSummary, Progress, Station
from boltsight_training.simulator import Scanner
from boltsight_training.simulator.rolling import Motion, Roll
from boltsight_training.simulator.trains import Bridge, heights_of, with_other_unit
from boltsight_training.simulator.vehicles import random_vehicle

SCANNER = Scanner((0.7, 0.7), triangulation_deg=14, noise=0.03, glare=0.0)
WIDTH_MM = 220
#: `van` is a `coach` but for one unit.
DESIGNS = {"coach": 2, "van": 2, "wagon": 1, "stranger": 3}


def vehicle(kind, sister):
    kinds = {"hex_head": 0.7, "nut": 0.3}
    made = random_vehicle(
        np.random.default_rng(DESIGNS[kind]), 1150, WIDTH_MM, kinds=kinds, sizes=("M12",), sister=sister
    )
    return with_other_unit(made, 2, np.random.default_rng(5), sister) if kind == "van" else made


def roll(made, seed=0, **motion):
    return Roll(made, Motion(**{"lead_mm": 400, "sway_mm": 1} | motion), SCANNER, np.random.default_rng(seed))


@cache
def scan(kind, sister, **motion):
    return heights_of(roll(vehicle(kind, sister), sister, **motion))


def new_bridge(**header):
    of_any = roll(vehicle("coach", 0))
    return Bridge(of_any.scale, of_any.offset, **header)


class Line:
    """`summaries` has every revision, as it was stored."""

    def __init__(self, engine, folder, dispatch=None):
        self._dispatch = dispatch
        self.engine, self.folder, self.bridge = engine, folder, new_bridge()
        self.summaries, self.results, self._opened = [], [], ExitStack()
        self.start()

    def start(self):
        """As after `kill -9`."""
        self.close()
        self.history = self._opened.enter_context(closing(History(self.folder, "line")))
        self.station = Station(self.engine, load_config(None, {"inspection": {"pass_timeout_s": 0.5}}), self._dispatch)
        self.station.restore(self.history.progress())
        readers = (self._opened.enter_context(closing(kind(self.folder))) for kind in (Specimens, StoredFleet))
        self.station.tell_vehicles_apart(*readers)
        self.rows = self.history.rows

    def close(self):
        self._opened.close()

    def feed(self, arrivals):
        for arrival in arrivals:
            self.station.arrive(arrival)
            self.collect()

    def collect(self):
        for event in self.station.collect():
            if isinstance(event, Progress):
                self.history.note_progress(event)
            elif isinstance(event, PassSummary):
                self.history.note_summary(event)
            elif isinstance(event, FrameDone):
                self.results.append(event.examined.result)
        self.summaries += [each.to_dict() for each in self.history.write().values()]
        assert not self.history.crashes

    def send(self, heights, tags=(), **header):
        """Each tag is read halfway along, and comes at once."""
        start_ns = self.bridge.now_ns
        self.feed(self.bridge.send(heights, **header))
        read_ns = (start_ns + 2 * self.bridge.now_ns) // 3
        self.feed(self.bridge.tag(name, read_ns) for name in tags)
        return read_ns

    def clear(self):
        self.feed(self.bridge.idle(0.7, scan("coach", 1).shape[1]))

    def train(self, *scans, tags=()):
        """Returns its summaries. `tags` has the first vehicle's."""
        before = len(self.summaries)
        for at, heights in enumerate(scans):
            self.send(heights, () if at else tags)
        self.clear()
        return self.summaries[before:]


def of(summaries, *keys):
    return [tuple(each[key] for key in keys) if len(keys) > 1 else each[keys[0]] for each in summaries]


def ok_share(summary):
    return summary["counts"]["ok"] / summary["counts"]["expected"]
