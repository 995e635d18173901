"""A train without labels against the same vehicles with them. Alone: python -m benchmarks.recognition"""

import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.timing import table
from boltsight import geometry
from boltsight.archive.inspecting import HistoryUse, InspectionRun
from boltsight.config import load_config
from boltsight.database import writing
from boltsight.formats.arrivals import Arrival
from boltsight.history import opened, signatures
from boltsight.inspection import make_reference
from boltsight.pipeline import Pipeline
from boltsight.reference import Limits, Reference
from boltsight.reference.surface import SURFACE_VOXEL_MM, TiledSurface
from boltsight.station import Engine, PassSummary
from boltsight.threads import set_thread_count, thread_count
from boltsight_training.simulator import Scanner
from boltsight_training.simulator.passes import STEADY
from boltsight_training.simulator.rolling import Roll
from boltsight_training.simulator.trains import Bridge, heights_of
from boltsight_training.simulator.vehicles import random_vehicle

_TYPES = 20
_VEHICLES = 1000
# The train has one vehicle of each of so many types. The whole fleet is of those, which is the most work.
_IN_THE_TRAIN = 3
# That of a real car. A vehicle's name costs the same whatever its length, so shorter ones have a higher ratio.
_LENGTH_MM = 20_000.0
_ROUNDS = 3
_SCANNER = Scanner((0.7, 0.8), triangulation_deg=14, noise=0.04, glare=0.001)
# Enough for the surface of a type that is only searched.
_COARSE_SCANNER = replace(_SCANNER, pitch=(1.5, 1.5))


def cost_of_recognition() -> str:
    """In the process's CPU time on one thread, from decoded messages to summaries. The best round of each counts."""
    pipeline, threads = Pipeline("inspect", device="cpu"), thread_count()
    engine = Engine(pipeline, {f"type {kind}": _reference(pipeline, kind) for kind in range(_TYPES)})
    engine.warm_up()
    first, later = ([_roll(kind, sister=1, seed=seed) for kind in range(_IN_THE_TRAIN)] for seed in (1, 2))
    with tempfile.TemporaryDirectory() as name:
        folder, heights = Path(name), list(map(heights_of, later))
        _inspect(engine, folder, list(_sent(first[0], list(map(heights_of, first)), 0, has_labels=True)), "write")
        _add_sisters(folder)
        feeds = [list(_sent(later[0], heights, 10**12, has_labels=has_labels)) for has_labels in (True, False)]
        set_thread_count(1)
        rounds = [[_inspect(engine, folder, feed, "read") for feed in feeds] for _ in range(_ROUNDS)]
        set_thread_count(threads)
    rows = []
    for label, own in zip(("with labels", "without"), zip(*rounds, strict=True), strict=True):
        seconds, summaries = min(seconds for seconds, _ in own), own[0][1]
        named = sum(each.vehicle == f"car {at}" for at, each in enumerate(summaries))
        rows.append(
            [
                label,
                seconds,
                seconds / (rows[0][1] if rows else seconds),
                named,
                sum(each.counts["ok"] for each in summaries),
            ]
        )
    title = f"{_IN_THE_TRAIN} vehicles of {_LENGTH_MM / 1000:g} m, among {_TYPES} types and {_VEHICLES:,} vehicles"
    return table(title, ["sent", "CPU, s", "ratio", "rightly named", "ok"], rows)


def _roll(kind: int, sister: int, seed: int, scanner: Scanner = _SCANNER) -> Roll:
    vehicle = random_vehicle(np.random.default_rng(kind), _LENGTH_MM, sizes=("M10", "M12", "M12"), sister=sister)
    motion = replace(STEADY, lead_mm=600, turned=bool(seed and (kind + seed) % 2)) if sister else STEADY
    return Roll(vehicle, motion, scanner, np.random.default_rng([kind, seed]))


def _reference(pipeline: Pipeline, kind: int) -> Reference:
    if kind < _IN_THE_TRAIN:
        return make_reference(pipeline, [_roll(kind, 0, 0).frame()], with_sites=False)
    points = _roll(kind, 0, 0, _COARSE_SCANNER).frame().points
    voxels = geometry.voxel_grid(points[np.isfinite(points).all(axis=1)].astype(np.float32), SURFACE_VOXEL_MM)
    return Reference("", "mm", np.zeros(3), TiledSurface().with_points(voxels.centroids), 1.5, Limits(), [])


def _sent(roll: Roll, scans: Sequence[np.ndarray], start_ns: int, *, has_labels: bool) -> Iterator[Arrival]:
    bridge = Bridge(roll.scale, roll.offset, start_ns)
    for at, heights in enumerate(scans):
        labels = {"pass": start_ns, "part": f"type {at}", "vehicle": f"car {at}"} if has_labels else {}
        yield from bridge.send(heights, **labels)


def _add_sisters(folder: Path) -> None:
    """Each has the seats of an enrolled vehicle, at random angles."""
    rng = np.random.default_rng(0)
    with opened(folder) as rows, writing(rows):
        enrolled = rows.execute("SELECT part, corners FROM vehicles JOIN signatures ON id = vehicle").fetchall()
        for number in range(len(enrolled), _VEHICLES):
            part, stored = enrolled[number % len(enrolled)]
            corners = np.frombuffer(stored, signatures.CORNER).copy()
            angles = rng.uniform(0, 2 * np.pi, len(corners))
            corners["corner"] = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
            added = rows.execute("INSERT INTO vehicles (name, part) VALUES (?, ?)", (f"car {number}", part))
            rows.execute("INSERT INTO signatures VALUES (?, ?)", (added.lastrowid, corners.tobytes()))


def _inspect(engine: Engine, folder: Path, feed: Sequence[Arrival], use: HistoryUse) -> tuple[float, list[PassSummary]]:
    run, start = (
        InspectionRun(engine, load_config(None, {"history": {"path": folder}}), history=use),
        time.process_time(),
    )
    for _ in run.results_of(feed):
        pass
    return time.process_time() - start, run.summaries


if __name__ == "__main__":
    print(cost_of_recognition())
