"""A station with the real models and a real history, whose clock and workers a test holds."""

import time
from dataclasses import replace

import numpy as np
from inspection.plates import changed, plate, points_of, rescanned

from boltsight.config import load_config
from boltsight.formats.arrivals import Arrival
from boltsight.frame import Frame
from boltsight.history import History
from boltsight.station import Engine, FrameDone, PassSummary, Progress, Station

SOUND, LOOSE = points_of(plate(), 1), points_of(changed(plate(), {2: (20, None)}), 1)
OTHER = points_of(plate([(-30, 0), (25, 0), (70, 5)]), 1)
NOTHING = np.empty((0, 3), np.float32)

_REMEMBERED = {}


class RememberingEngine(Engine):
    """Each of the scans above is searched and inspected once, and not at every step of a property test."""

    def examine(self, frame, *how):
        scan = next((each for each in (SOUND, LOOSE, OTHER) if _is_rescan(frame.points, each)), None)
        if scan is None:
            return super().examine(frame, *how)
        key = id(scan), self.reference_for(frame.tags.part)
        if key not in _REMEMBERED:
            _REMEMBERED[key] = super().examine(frame, *how).without_points
        known = _REMEMBERED[key]
        return replace(known, result=replace(known.result, source=frame.source, seq=frame.seq, header=frame.header))


def _is_rescan(points, scan):
    return points.shape == scan.shape and np.allclose(points[::20], scan[::20], atol=0.002)


class Depot:
    """With `held`, jobs wait until `work` is called."""

    def __init__(self, engine, folder=None, held=False, **settings):
        self.engine, self._folder, self._held = engine, folder, held
        self.config = load_config(None, {"inspection": {"pass_timeout_s": 30}} | settings)
        self.now_ns, self.summaries, self.results, self.history = time.time_ns(), [], [], None
        self.start()

    def start(self):
        """As after `kill -9`, unless it was stopped."""
        self.waiting = []
        self.station = Station(self.engine, self.config, self._dispatch if self._held else None)
        if self._folder:
            self.close()
            self.history = History(self._folder, "depot")
            self.station.restore(self.history.progress())

    def close(self):
        if self.history:
            self.history.close()

    def stop(self):
        self.station.stop(self.now_ns)
        self.work()

    def send(self, points, seq, name, end=None, topic="scan", refusal=None, **more):
        header = {
            key: value
            for key, value in ({"pass": name, "part": "cover", "pass_end": end} | more).items()
            if value is not None
        }
        self.arrive(Frame(rescanned(points), "mm", topic, seq, header=header), refusal)

    def garbage(self, topic=None):
        self.arrive(Frame(NOTHING, source=topic), "the header is not JSON")

    def arrive(self, frame, refusal=None):
        self.now_ns += 1000
        self.station.arrive(Arrival(frame, self.now_ns, refusal, self.config.wire.profiles))
        self.collect()

    def wait(self, seconds):
        self.now_ns += int(seconds * 1e9)
        self.station.tick(self.now_ns)
        self.collect()

    def work(self, places=None):
        for job in list(self.waiting) if places is None else [self.waiting[at] for at in places]:
            self.waiting.remove(job)
            job.settle(job.work(False))
        self.collect()

    def collect(self):
        for event in self.station.collect():
            if isinstance(event, PassSummary):
                self.summaries.append(event.to_dict())
            elif isinstance(event, FrameDone):
                self.results.append(event.examined.result)
            if self.history and isinstance(event, Progress):
                self.history.note_progress(event)
            elif self.history and isinstance(event, PassSummary):
                self.history.note_summary(event)
        if self.history:
            self.history.write()
            assert self.history.error is None

    def of(self, name, part="cover"):
        return [each for each in self.summaries if (each["pass"], each["part"]) == (name, part)]

    def told(self, name, part="cover"):
        """For each revision: whether it is sound, and how many frames it lost."""
        return [(each["sound"], each["counts"]["frames_lost"]) for each in self.of(name, part)]

    def _dispatch(self, job):
        self.waiting += [job] if job.work else []
