"""What a full history costs: storing a pass, and the data of each of the console's pages. It needs 6 GB of disk."""

import http.client
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.scenes import Scene
from benchmarks.timing import race, table
from boltsight.config import Config, load_config
from boltsight.console.server import serving_console
from boltsight.console.site import Depot
from boltsight.database import writing
from boltsight.history import History
from boltsight.history.baselines import Specimens
from boltsight.history.retention import prune
from boltsight.inspection import Observation, Snapshot, Verdicts, load_reference, make_reference
from boltsight.inspection.measurement import Lift, Measurement, Reading
from boltsight.inspection.snapshots import BASELINE
from boltsight.inspection.verdicts.fastener import judge
from boltsight.inspection.verdicts.records import unseen
from boltsight.reference import Reference, save_reference
from boltsight.reference.surface import TiledSurface
from boltsight.station import PassSummary, Progress
from boltsight.stream.demo import free_endpoints, sound_scan

_VEHICLES, _FASTENERS, _PASSES, _LOOSE = 50, 2000, 100, 10
_DAY_NS = 24 * 3600 * 10**9
_MAP = "reference?part=car", "alarms?normal=true"
_PAGES = {
    "Each second, on any page": ["now?passes=false"],
    "Now": ["trains"],
    "Alarms": ["alarms?limit=100", "vehicles", *_MAP],
    "Alarms of one pass": ["alarms?limit=100&pass=1", "vehicles", *_MAP],
    "Work list, of all": ["alarms", *_MAP],
    "An alarm": ["alarms/1", *_MAP, "vehicles/1/trends/1"],
    "Vehicles": ["vehicles"],
    "A vehicle": [
        *("vehicles/1/parts", "vehicles/1/passes?whole=true&limit=51", "vehicles/1/rebaselines"),
        *("alarms?vehicle=car+0", *_MAP, "passes/2/verdicts"),
    ],
    "One of its fasteners": ["passes/2/findings/9", "vehicles/1/trends/9"],
    "Report, on all passes": ["report?since_ns=0"],
    "Reference": ["references", "reference/listing?part=car", "alarms?normal=true"],
    "Two close-ups": ["alarms/1/before.jpg", "alarms/1/after.jpg"],
}


def measure(_: Scene) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        fleet = Fleet(Path(name), _FASTENERS)
        rows = [["a vehicle's first pass, with its baselines", 1000 * np.median(fleet.fill(_VEHICLES, _PASSES))]]
        rows += [[what, ms] for what, ms in fleet.costs().items()]
        size = f"{_VEHICLES} vehicles of {_FASTENERS:,} fasteners, {_PASSES} passes each"
        yield table(f"A history of {size}: {fleet.history.path.stat().st_size / 1e9:.1f} GB", ["work", "ms"], rows)
        with serving_console(Depot(fleet.config)), closing(http.client.HTTPConnection(fleet.address)) as connection:
            pages = {page: race(partial(_fetch, connection, paths))[0] for page, paths in _PAGES.items()}
            tiles = count()
            pages["A map's tile, the first time"] = race(
                lambda: _fetch(connection, [f"reference/tile.jpg?part=car&number={next(tiles)}"])
            )[0]
        yield table("The console's data", ["page", "ms"], pages.items())


class Fleet:
    """Its type is the demo's vehicle again and again. Its readings are drawn at random, and no scan is inspected."""

    def __init__(self, folder: Path, fasteners: int) -> None:
        self.address, path = free_endpoints(1)[0].removeprefix("tcp://"), folder / "car.yaml"
        stored = {"inspection": {"parts": {"car": path}}, "history": {"path": folder}}
        self.config = load_config(None, {"task": "inspect", "console": {"address": self.address}, **stored})
        save_reference(_long_reference(self.config, fasteners), path)
        self.reference, self.history = load_reference(path, self.config.pipeline()), History(folder, "benchmark")
        self._rng, self._numbers, self._first_ns = np.random.default_rng(0), count(), time.time_ns() - 300 * _DAY_NS

    def fill(self, vehicles: int, passes: int) -> list[float]:
        """Each vehicle's second pass is copied for its later ones. Returns the seconds that each first one took."""
        seconds, rows = [], self.history.rows
        for vehicle in range(vehicles):
            seconds.append(self.store(vehicle, 0))
            self.store(vehicle, 1)
        with writing(rows):
            rows.execute("CREATE TEMP TABLE seconds AS SELECT * FROM visits WHERE id % 2 = 0")
            for later in ({"n": day, "ns": (day - 1) * _DAY_NS, "vehicles": vehicles} for day in range(2, passes)):
                rows.execute(
                    "INSERT INTO summaries SELECT station, pass || '-' || :n, part, revision, summaries.end_ns + :ns,"
                    " sound, summary FROM seconds JOIN summaries USING (pass, part)",
                    later,
                )
                rows.execute(
                    "INSERT INTO visits SELECT NULL, vehicle, pass || '-' || :n, part, :n, start_ns + :ns,"
                    " end_ns + :ns, brief, others, readings, tick + :n * :vehicles FROM seconds",
                    later,
                )
            rows.execute("UPDATE clock SET tick = (SELECT max(tick) FROM visits)")
        return seconds

    def costs(self) -> dict[str, float]:
        days, vehicles, specimens = count(_PASSES), count(), Specimens(self.config.history.folder)
        return {
            f"a pass with {_LOOSE} alarms": 1000 * np.median([self.store(3, next(days)) for _ in range(7)]),
            "a pass that opens an alarm on each fastener": 1000 * self.store(4, next(days), _FASTENERS),
            "loading a vehicle's baselines": race(
                lambda: specimens("car", f"car {next(vehicles)}", None, self.reference)
            )[0],
            "a round of retention": race(lambda: prune(self.history.rows, self.config.history))[0],
        }

    def store(self, vehicle: int, day: int, loose: int = _LOOSE) -> float:
        """Returns the seconds from handing it over until it is synced."""
        reference, key, seen, snapshots = self.reference, (f"pass {next(self._numbers)}", 0), [], []
        faulty = set(np.random.default_rng(vehicle).permutation(len(reference.bolts))[:loose].tolist())
        for at, (bolt, (turn, lift)) in enumerate(
            zip(reference.bolts, self._rng.normal(0, (0.7, 0.015), (len(reference.bolts), 2)), strict=True)
        ):
            measured = Measurement("there", Reading(turn, 0.7), lift=Lift(lift + (at in faulty), 0.015))
            # One stays unseen, so the report has to read every pass.
            is_seen = day and bolt is not reference.bolts[-1]
            judgement = judge(measured, bolt.limits) if is_seen else unseen("no_baseline", "it is new")
            seen.append(Observation(judgement.finding(bolt.id, bolt.head, reference), bolt.head))
            if judgement.verdict != "ok":
                shows = judgement.verdict if day else BASELINE
                snapshots.append(Snapshot.of(bolt.id, shows, bolt.head, reference, reference.spacing))
        start_ns = self._first_ns + day * _DAY_NS + vehicle
        told = 1, "flag", start_ns, start_ns, {}, {}, reference, Verdicts(seen), 100, 0, 0, False
        began = time.perf_counter()
        self.history.note_progress(Progress([], {}, [], {key: snapshots}))
        self.history.note_summary(PassSummary(key, day, "car", *told, vehicle=f"car {vehicle}"))
        if not self.history.write() or self.history.crashes:
            raise RuntimeError(self.history.error or self.history.crashes[0])
        return time.perf_counter() - began


def _long_reference(config: Config, fasteners: int) -> Reference:
    unit = make_reference(config.pipeline(), [sound_scan()], with_sites=False)
    points, step = np.concatenate(list(unit.surface.pieces())), np.ptp(unit.surface.bounds, axis=0) * (0, 1, 0)
    surface, bolts = TiledSurface(), []
    for shift in (step * copy for copy in range(-(-fasteners // len(unit.bolts)))):
        surface = surface.with_points((points + shift).astype(np.float32))
        bolts += [replace(bolt, head=replace(bolt.head, center=bolt.head.center + shift)) for bolt in unit.bolts]
    named = [replace(bolt, id=f"B{number}") for number, bolt in enumerate(bolts[:fasteners], 1)]
    return replace(unit, surface=surface, bolts=named)


def _fetch(connection: http.client.HTTPConnection, paths: list[str]) -> None:
    for path in paths:
        connection.request("GET", f"/api/{path}")
        reply = connection.getresponse()
        if (content := reply.read()) and reply.status != 200:
            raise RuntimeError(content)
