"""Simulated scans for training, made once and kept on disk."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from boltsight.threads import set_thread_count, thread_count
from boltsight_training.bolts.marked import MarkedScan
from boltsight_training.bolts.simulated import simulate

Arrays = dict[str, np.ndarray]

#: Raise it after a change to the simulator, so that no cache is taken for the new one's.
FORMAT = 5

_SCANS_A_SHARD = 8
_FEWEST_POINTS = 500


@dataclass(frozen=True)
class Corpus:
    """About `scans` scans, from the `first` on, of the endless row that `seed` stands for."""

    cache: Path
    seed: tuple[int, ...]
    scans: int
    first: int = 0
    #: What makes a scan. Its name is no part of the cache's, so each source needs seeds of its own.
    source: Callable[[Generator], MarkedScan] = simulate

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
            scans = (self.source(np.random.default_rng([*self.seed, number, i])) for i in range(_SCANS_A_SHARD))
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
