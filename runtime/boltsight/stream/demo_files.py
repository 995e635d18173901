"""The demo's train as files, so that the guides can be followed without a scanner."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.formats.ply import write_ply
from boltsight.formats.recording import Recorder
from boltsight.stream.demo import COACH, VAN, DemoScanner, load_scans, sound_scan, with_new_noise

# Of the coach and the van.
_TAGS = ("car 101", "car 102")
_DAY_NS = 24 * 3600 * 10**9


def write_samples(folder: Path) -> list[Path]:
    """A scan of the van, and a recording of the train for each day. On the last day it has faults."""
    coach, van = load_scans(COACH), load_scans(VAN)
    trains = {
        "monday": (coach.sound[0], van.sound[0]),
        "tuesday": (coach.sound[1], van.sound[0]),
        "wednesday": (coach.sound[1], van.sound[0]),
        "thursday": (coach.worn, van.worn),
    }
    cloud, recordings = folder / f"{VAN}.ply", [folder / f"{day}.mcap" for day in trains]
    for path in (cloud, *recordings):
        if path.exists():
            raise InputError(f"{path}: already exists; delete it, or name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    write_ply(cloud, sound_scan().points)
    rng, start_ns = np.random.default_rng(0), time.time_ns() - len(trains) * _DAY_NS
    for path, scans in zip(recordings, trains.values(), strict=True):
        _record(path, [with_new_noise(each, rng) for each in scans], start_ns)
        start_ns += _DAY_NS
    return [cloud, *recordings]


def _record(path: Path, scans: Sequence[np.ndarray], start_ns: int) -> None:
    """The pass is named after its file, so that a guide can name it."""
    scanner = DemoScanner(start_ns)
    with Recorder(path) as recorder:
        for parts in scanner.train(scans, _TAGS, path.stem):
            recorder.write(parts, scanner.now_ns)
