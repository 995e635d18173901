"""Simulated scans for training, made once and kept on disk."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from boltsight.fasteners import KINDS
from boltsight.threads import set_thread_count, thread_count
from boltsight_training.bolts.marked import MARK, NONE, MarkedScan
from boltsight_training.simulator import Fastener, Scanner, TrueBolt, random_scan

Arrays = dict[str, np.ndarray]

#: Raise it after a change to the simulator, so that no cache is taken for the new one's.
FORMAT = 2

_SCANS_A_SHARD = 8
_RAYS_A_SCAN = 56_000
_FEWEST_POINTS = 500
# A fastener is taught where this share of its top was seen, at so many points across its head and its recess.
_CLEAR_SHARE, _CLEAR_HEAD, _CLEAR_RECESS, _CLEAR_FLUSH_RECESS = 0.4, 9.0, 4.3, 6.5
# A square that is stretched by more than this is any block.
_CLEAR_STRETCH = 0.1
# Of twelve about a cap nut.
_CLEAR_SECTORS = 7


@dataclass(frozen=True)
class Corpus:
    """About `scans` scans, from the `first` on, of the endless row that `seed` stands for."""

    cache: Path
    seed: tuple[int, ...]
    scans: int
    first: int = 0

    def derived(self, name: str, derive: Callable[[Generator, MarkedScan], list[Arrays]]) -> Iterator[list[Arrays]]:
        """What `derive` makes of each scan, a few scans at a time. It is kept too, under `name`."""
        start = self.first // _SCANS_A_SHARD
        shards = range(start, start - (-self.scans // _SCANS_A_SHARD))
        make = partial(self._derive, name, derive)
        # The first shard compiles the kernels here, and not once in every worker.
        yield from map(_load, map(make, shards[:1]))
        with ProcessPoolExecutor(thread_count(), multiprocessing.get_context("spawn"), set_thread_count, (1,)) as pool:
            yield from map(_load, pool.map(make, shards[1:]))

    def shard(self, number: int) -> list[MarkedScan]:
        path = self._path("scans", number)
        if not path.exists():
            scans = (simulate(np.random.default_rng([*self.seed, number, i])) for i in range(_SCANS_A_SHARD))
            usable = [each for each in scans if len(each.points) >= _FEWEST_POINTS]
            _save(path, [{entry.name: getattr(each, entry.name) for entry in fields(each)} for each in usable])
        return [MarkedScan(**arrays) for arrays in _load(path)]

    def _derive(self, name: str, derive: Callable[[Generator, MarkedScan], list[Arrays]], number: int) -> Path:
        path, rng = self._path(name, number), np.random.default_rng([*self.seed, number, _SCANS_A_SHARD])
        if not path.exists():
            _save(path, [each for scan in self.shard(number) for each in derive(rng, scan)])
        return path

    def _path(self, name: str, number: int) -> Path:
        return self.cache / f"v{FORMAT}-{'-'.join(map(str, self.seed))}" / name / f"{number:05}.npz"


def simulate(rng: Generator) -> MarkedScan:
    part, scanner, scan = random_scan(rng, most_rays=_RAYS_A_SCAN)
    marks = [
        _mark(bolt, scanner, part.rust, scan.points[scan.instance == place]) for place, bolt in enumerate(scan.bolts, 1)
    ]
    for each in part.lookalikes:
        top = scan.T_scan_part @ each.T_part_top
        marks.append((NONE, top[:3, 3], _unit(top[:3, 2]), each.width / 2, np.nan, np.nan, True, False))
    toward = _unit(scan.T_scan_part[:3, :3] @ scanner.T_part_scanner[:3, 2])
    return MarkedScan(scan.points, scan.instance > 0, np.array(marks, MARK), toward)


def _mark(bolt: TrueBolt, scanner: Scanner, rust: float, points: np.ndarray) -> tuple[object, ...]:
    fastener = bolt.fastener
    clear = bolt.seen >= _CLEAR_SHARE and _shows(fastener, scanner, rust)
    if clear and fastener.kind == "cap_nut":  # without its hexagon it is any ball
        x, y, z = ((points - bolt.center) @ bolt.T_scan_top[:3, :3]).T
        on_flats = (z < -0.95 * fastener.shoulder) & (z > -0.95 * fastener.head)
        clear = len(np.unique(np.arctan2(y, x)[on_flats] // (np.pi / 6))) >= _CLEAR_SECTORS
    radius = fastener.width / 2 * np.sqrt(scanner.stretch)
    return fastener.kind, bolt.center, bolt.axis, radius, fastener.height, fastener.shoulder, clear, True


def _shows(fastener: Fastener, scanner: Scanner, rust: float) -> bool:
    """Whether the scan can tell it from a look-alike. To teach one that it cannot would be to teach guessing."""
    shape, pitch = KINDS[fastener.kind], float(np.sqrt(np.prod(scanner.pitch)))
    blur = max(pitch, 2.5 * scanner.ragged, 1.5 * float(np.linalg.norm([scanner.noise, scanner.ripple, rust])))
    if shape.sides == 4 and abs(np.log(scanner.stretch)) > _CLEAR_STRETCH:
        return False
    if shape.middle != "recess":
        return fastener.width >= _CLEAR_HEAD * pitch
    recess = fastener.form.recess * fastener.width or fastener.size.socket_flats
    return recess >= (_CLEAR_FLUSH_RECESS if fastener.kind == "countersunk" else _CLEAR_RECESS) * blur


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def _save(path: Path, records: list[Arrays]) -> None:
    """Each field's arrays are laid end to end, as a file with thousands of entries is slow to read."""
    arrays = {"count": np.array(len(records))}
    for name in records[0] if records else ():
        arrays[f"{name}.values"] = np.concatenate([each[name].ravel() for each in records])
        arrays[f"{name}.shapes"] = np.array([each[name].shape for each in records], np.int64)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".part").open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    path.with_suffix(".part").replace(path)


def _load(path: Path) -> list[Arrays]:
    with np.load(path) as arrays:
        records = [Arrays() for _ in range(arrays["count"])]
        for name in (key.removesuffix(".values") for key in arrays if key.endswith(".values")):
            shapes = arrays[f"{name}.shapes"]
            pieces = np.split(arrays[f"{name}.values"], np.cumsum(shapes.prod(axis=1)))
            for record, piece, shape in zip(records, pieces, shapes, strict=False):
                record[name] = piece.reshape(shape)
    return records
