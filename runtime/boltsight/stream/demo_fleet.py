"""A small simulated fleet behind a real daemon and its console. Its passes are made from two of the demo's scans."""

import time
from collections.abc import Callable, Iterator
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from boltsight.console.server import url_of
from boltsight.formats.wire.results import PASS
from boltsight.inspection import make_reference
from boltsight.reference import Reference, save_reference
from boltsight.stream.demo import (
    SCALE,
    VAN,
    DemoStation,
    blocks_of,
    demo_config,
    load_scans,
    sound_scan,
    with_new_noise,
)

_PART, _PASSES = "coach", 7
# In each pass, one bolt rises by this much more.
_CREEP_MM = 0.035
_BLOCK_S, _PAUSE_S = 1.0, 10.0


def run_fleet(address: str, device: str | None, going: Callable[[], bool], when_ready: Callable[[str], None]) -> None:
    """It sends each vehicle's past at once. Then sound passes roll by slowly, for as long as it is `going`."""
    with TemporaryDirectory() as folder:
        path = Path(folder, f"{_PART}.yaml")
        config = demo_config(Path(folder), device, {"parts": {_PART: path}}, console={"address": address})
        save_reference(reference := make_reference(config.pipeline(), [sound_scan()], path.name), path)
        numbers, rng = count(1), np.random.default_rng(0)
        with DemoStation(config) as station:

            def roll(vehicle: str, heights: np.ndarray, pause_s: float) -> None:
                noisy = with_new_noise(heights, rng)
                for block in blocks_of(noisy, {"pass": next(numbers), "part": _PART, "vehicle": vehicle}):
                    station.send(block)
                    _wait(pause_s, going)
                station.next(PASS)

            for vehicle, heights in _past(reference):
                if going():
                    roll(vehicle, heights, 0.0)
            when_ready(url_of(config))
            for vehicle in cycle(("car 103", "car 104")):
                if not going():
                    return
                roll(vehicle, load_scans(VAN).sound[0], _BLOCK_S)
                _wait(_PAUSE_S, going)


def _past(reference: Reference) -> Iterator[tuple[str, np.ndarray]]:
    """One vehicle gets the demo's faults. Another has a bolt that creeps, and one that stays hidden."""
    van = load_scans(VAN)
    sound, worn = van.sound[0], van.worn
    y, x = np.indices(sound.shape) * np.reshape(SCALE[1::-1], (2, 1, 1))
    heads = [bolt.head for bolt in reference.bolts if bolt.head.shape.middle != "stud" and bolt.head.height]
    creeper, hidden = (
        np.hypot(*(np.array([x, y]) - np.reshape(reference.to_input(head.center)[:2], (2, 1, 1)))) / head.radius
        for head in (max(heads, key=lambda head: head.radius), heads[0])
    )
    for number in range(_PASSES):
        yield "car 101", worn if number == _PASSES - 1 else sound
        crept = sound + (creeper < 1.2) * (sound > 0) * round(number * _CREEP_MM / SCALE[2])
        yield "car 102", crept * ((hidden > 1.8) | (number < 2))
    yield from [("car 103", sound)] * 2


def _wait(seconds: float, going: Callable[[], bool]) -> None:
    end = time.monotonic() + seconds
    while going() and time.monotonic() < end:
        time.sleep(0.05)
