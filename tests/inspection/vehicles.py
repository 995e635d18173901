"""A short simulated vehicle whose every fault is known, and its passes as frames and as messages."""

import json
from dataclasses import replace

import numpy as np

from boltsight.formats.recording import Recorder
from boltsight.inspection import inspect, make_reference
from boltsight.reference import save_reference
from boltsight_training.simulator import Scanner
from boltsight_training.simulator.rolling import Motion, Roll
from boltsight_training.simulator.vehicles import random_vehicle
from boltsight_training.vehicle_study import ids_of

SCANNER = Scanner((0.55, 0.55), triangulation_deg=14, noise=0.03, glare=0.0)


def vehicle(length=800, **options):
    """By default four units: nuts, caps, wired hex heads, and caps again."""
    kinds = {"hex_head": 0.6, "nut": 0.2, "socket_cap": 0.2}
    return random_vehicle(np.random.default_rng(3), length, 220, **{"kinds": kinds, "sizes": ("M12", "M16")} | options)


def worn(sound):
    """The vehicle with faults, each fastener's verdict, and what came and went where."""
    nuts, caps, wired, last = sound.units
    held, lid = next(iter(wired.locks)), caps.things[0].T_part_solid[:3, 3]
    nuts = nuts.with_fastener(1, nuts.fasteners[1].loosened(35)).with_fastener(4, nuts.fasteners[4].removed())
    caps = replace(caps.with_fastener(2, caps.fasteners[2].loosened(0, 0.5)), ride=4.0, things=())
    units = [nuts, caps, wired.without_lock(held).with_stone(np.random.default_rng(0)), last]
    verdicts, first = ["ok"] * len(sound.fasteners), len(nuts.fasteners) + len(caps.fasteners)
    verdicts[1], verdicts[4], verdicts[len(nuts.fasteners) + 2] = "loose", "missing", "loose"
    verdicts[first + held[0]] = verdicts[first + held[1]] = "unlocked"
    return replace(sound, units=units), verdicts, {"added": wired.free_spot, "removed": lid}


def roll(vehicle, seed=0, scanner=SCANNER, **motion):
    return Roll(vehicle, Motion(**motion), scanner, np.random.default_rng(seed))


def stored(pipeline, vehicle, folder):
    """The file of its reference, from a pass at the nominal speed."""
    save_reference(make_reference(pipeline, [roll(vehicle).frame()], with_sites=False), folder / "car.yaml")
    return folder / "car.yaml"


def inspected(pipeline, reference, rolled):
    return inspect(pipeline, pipeline.prepare(rolled.frame()), None, reference)


def by_fastener(vehicle, reference, findings):
    """In the vehicle's order, for a reference that was made at the nominal speed."""
    by_id = {each.id: each for each in findings}
    return [by_id[name] for name in ids_of(vehicle, roll(vehicle), reference)]


def messages(heights, rolled, rows=200, first=0, **header):
    """Blocks of profiles, numbered from `first`. The last one ends its pass."""
    for seq, row in enumerate(range(0, len(heights), rows), first):
        block = np.ascontiguousarray(heights[row : row + rows])
        described = {"dtype": "float32", "shape": block.shape, "units": "mm", "seq": seq, "content": "profiles"}
        told = {"scale": rolled.scale, "offset": rolled.offset, "pass": "A", "pass_end": row + rows >= len(heights)}
        yield [b"underside", json.dumps(described | told | header).encode(), block.tobytes()]


def heights_of(rolled):
    return np.concatenate(list(rolled.blocks()))


def record(path, messages):
    with Recorder(path) as recorder:
        for place, parts in enumerate(messages):
            recorder.write(parts, 10**18 + place)
        recorder.close(10**18 + 60 * 10**9)
    return path
