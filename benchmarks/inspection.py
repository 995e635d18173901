"""What a frame's inspection costs as the reference grows, and as its bolts are covered. It makes its own scans."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.scenes import Scene
from benchmarks.timing import race, table
from boltsight import Frame, Pipeline
from boltsight.config import Config
from boltsight.formats.arrivals import Arrival
from boltsight.geometry.transforms import rotation_by
from boltsight.inspection import load_reference, make_reference
from boltsight.reference import Reference, save_reference
from boltsight.reference.packed import Packed
from boltsight.reference.surface import TiledSurface
from boltsight.station import Engine, FrameDone, Station
from boltsight_training.simulator import Part, Scanner, pose, scan
from boltsight_training.simulator.fasteners import random_fastener
from boltsight_training.simulator.solids import box

_STEP_MM = 60.0
# Copies of a plate lie so many side by side, which is about a train's width. Their patches keep one point in so many.
_ABREAST, _THINNED = 8, 50


def measure(_: Scene) -> Iterator[str]:
    pipeline, small, large = Pipeline("bolts"), _plate(5, 2), _plate(8, 8)
    ten, sixty_four = (make_reference(pipeline, [_frame(part, 0)], with_sites=False) for part in (small, large))
    references = {copies * len(ten.bolts): _tiled(ten, small.extent, copies) for copies in (1, 100, 1000)}
    cases = {f"{bolts:,}": (reference, _frame(small, 1)) for bolts, reference in references.items()}
    yield _compared("A frame of 10 bolts, by the bolts in its reference", pipeline, cases)

    lids = tuple(box(40, 40, 20, 22).at(each.T_part_seat) for each in large.fasteners[::2])
    covers = {"none": large, "half, by lids": replace(large, body=large.body + lids)}
    cases = {name: (sixty_four, _frame(part, 1)) for name, part in covers.items()}
    yield _compared("A frame of 64 bolts, by how many are covered", pipeline, cases)

    rows = [[bolts, _seconds_to_load(reference, pipeline)] for bolts, reference in references.items()]
    yield table("Loading a reference", ["bolts", "seconds"], rows)


def _compared(title: str, pipeline: Pipeline, cases: dict[str, tuple[Reference, Frame]]) -> str:
    done = {name: list[FrameDone]() for name in cases}
    whole = race(*(_feeding(pipeline, *case, done[name]) for name, case in cases.items()), runs=15)
    stage = [np.median([each.examined.result.timings_ms["inspection"] for each in runs[1:]]) for runs in done.values()]
    verdicts = [Counter(each.verdict for each in runs[-1].examined.result.inspection or ()) for runs in done.values()]
    rows = [
        [name, ms, ms / whole[0], own, own / stage[0], ", ".join(f"{n} {word}" for word, n in said.most_common())]
        for name, ms, own, said in zip(cases, whole, stage, verdicts, strict=True)
    ]
    return table(title, ["", "whole frame, ms", "ratio", "after the search, ms", "ratio", "verdicts"], rows)


def _feeding(pipeline: Pipeline, reference: Reference, frame: Frame, done: list[FrameDone]) -> Callable[[], None]:
    """Each call takes the frame through a station, as one more of the same pass."""
    station = Station(Engine(pipeline, {None: reference}), Config())

    def feed() -> None:
        station.arrive(Arrival(frame, 0))
        done.extend(event for event in station.collect() if isinstance(event, FrameDone))

    return feed


def _plate(columns: int, rows: int) -> Part:
    rng, extent = np.random.default_rng(0), (columns * _STEP_MM, rows * _STEP_MM)
    usual = random_fastener(rng, "hex_head", "M12")
    seats = (np.mgrid[:columns, :rows].reshape(2, -1).T + 0.5) * _STEP_MM - np.divide(extent, 2)
    fasteners = [replace(usual, T_part_seat=pose(*seat), angle_deg=rng.uniform(0, 60)) for seat in seats]
    return Part("plate", (box(*extent, -10, 0),), tuple(fasteners), (), extent, usual.width)


def _frame(part: Part, seed: int) -> Frame:
    points = scan(part, Scanner(pitch=(0.5, 0.6), heading_deg=2 * seed), np.random.default_rng(seed)).points
    return Frame(points + np.float32([7, -5, 3]) * seed, "mm", header={"pass": "A"})


def _tiled(one: Reference, extent: tuple[float, float], copies: int) -> Reference:
    """The plate amid copies that differ only in their bolts' angles, so that the pattern alone fits everywhere."""
    rng, middle = np.random.default_rng(0), copies // 2 + min(copies - 1, _ABREAST // 2)
    places = np.array([divmod(copy, _ABREAST)[::-1] for copy in range(copies)])
    shifts, bolts = np.c_[(places - places[middle]) * extent, np.zeros(copies)], []
    for copy, shift in enumerate(shifts):
        for bolt in one.bolts:
            head = bolt.head
            if copy != middle:
                corner = rotation_by(rng.uniform(0, np.pi) * head.axis) @ head.corner
                head = replace(
                    head, center=head.center + shift, corner=corner, patch=Packed.of(head.patch.unpacked()[::_THINNED])
                )
            bolts.append(replace(bolt, id=f"{copy}-{bolt.id}", head=head))
    points = (np.concatenate(list(one.surface.pieces())) + shifts[:, None]).reshape(-1, 3).astype(np.float32)
    return replace(one, surface=TiledSurface().with_points(points), bolts=bolts)


def _seconds_to_load(reference: Reference, pipeline: Pipeline) -> float:
    with tempfile.TemporaryDirectory() as folder:
        save_reference(reference, path := Path(folder, "reference.yaml"))
        start = time.perf_counter()
        load_reference(path, pipeline)
        return time.perf_counter() - start
