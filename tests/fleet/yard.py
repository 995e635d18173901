"""Plates that come back again and again, and a station with a history that runs in the test's own thread."""

import functools
import time
from dataclasses import replace
from itertools import count

from inspection.plates import SCATTERED, changed, plate, points_of, rescanned, without

from boltsight.config import load_config
from boltsight.database import writing
from boltsight.formats.arrivals import Arrival
from boltsight.frame import Frame
from boltsight.history import History, actions
from boltsight.history.alarms import AlarmFilter, list_alarms
from boltsight.history.baselines import Specimens
from boltsight.station import PassSummary, Progress, Station
from boltsight_training.simulator import pose
from boltsight_training.simulator.solids import box

SEEDS = count(1)


def cover(specimen, changes=None, hidden=None, stone=None, seed=None):
    """Each specimen has its own angles, and each call is a new scan. `stone` is the side of a cube on it."""
    part = changed(plate(seed=specimen), changes or {})
    if stone:
        part = replace(part, body=(*part.body, replace(box(stone, stone, 0, stone), T_part_solid=pose(28, 0))))
    points = points_of(part, seed or next(SEEDS), heading_deg=0)
    return points if hidden is None else without(points, SCATTERED[hidden])


def same_cover(specimen):
    """One scan again, which is quicker than a new one."""
    return rescanned(_first_cover(specimen))


@functools.cache
def _first_cover(specimen):
    return cover(specimen, seed=1000)


def turned(degrees, at=1):
    return {at: (degrees, None)}


def entry(summary, at):
    """The finding at one of the plate's places."""
    (found,) = (each for each in summary["inspection"] if abs(each["center"][0] - SCATTERED[at][0]) < 2)
    return found


def counts_of(summary):
    return {name: number for name, number in summary["counts"].items() if number and name not in ("expected", "frames")}


class Yard:
    def __init__(self, engine, folder):
        self.engine, self.folder, self._numbers, self.history = engine, folder, count(1), None
        self.start()

    def start(self):
        self.close()
        self.history, self.specimens = History(self.folder, "yard"), Specimens(self.folder)
        self.station, self.rows = Station(self.engine, load_config()), self.history.rows
        self.station.restore(self.history.progress())
        self.station.tell_vehicles_apart(self.specimens)

    def close(self):
        if self.history:
            self.history.close()
            self.specimens.close()

    def send(self, points, **header):
        """Returns the summaries that it brings."""
        self.station.arrive(Arrival(Frame(points, "mm", "scan", header={"part": "cover"} | header), time.time_ns()))
        for event in self.station.collect():
            if isinstance(event, Progress | PassSummary):
                (self.history.note_progress if isinstance(event, Progress) else self.history.note_summary)(event)
        stored = self.history.write()
        assert (self.history.error, self.history.crashes) == (None, [])
        return [each.to_dict() for each in stored.values()]

    def roll(self, vehicle, points):
        (summary,) = self.send(points, vehicle=vehicle, pass_end=True, **{"pass": next(self._numbers)})
        return summary

    def alarms(self, **which):
        return list_alarms(self.rows, AlarmFilter(**which))

    @property
    def causes(self):
        return [each.cause for each in self.alarms()]

    def act(self, action, alarm=None):
        with writing(self.rows):
            return actions.act(self.rows, alarm or self.alarms()[0].id, action, "fitter 7", "as found")
