"""The frames of chosen vehicles, to make a reference from."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from boltsight.commissioning.passes import passes_in
from boltsight.commissioning.vehicles import RecordedVehicle, hole_in, vehicles_of
from boltsight.config import Config
from boltsight.errors import InputError
from boltsight.formats.wire.header import STACKED
from boltsight.formats.wire.profiles import Stack
from boltsight.frame import MM_PER_UNIT, Frame
from boltsight.station import Engine

_METRES = r"-?[0-9]{1,6}(?:\.[0-9]+)?"
_CHOICE = re.compile(rf"(.+):([0-9]{{1,9}})(?:@({_METRES})\.\.({_METRES}))?", re.DOTALL)


@dataclass(frozen=True)
class Choice:
    """One vehicle of one pass."""

    pass_id: str
    position: int
    #: Along the travel, where only a stretch of it is meant.
    stretch_m: tuple[float, float] | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _CHOICE.fullmatch(text)):
            raise InputError(f"a vehicle is PASS:POSITION or PASS:POSITION@FROM..TO, not {text!r:.80}")
        return cls(match[1], int(match[2]), (float(match[3]), float(match[4])) if match[3] else None)

    def __str__(self) -> str:
        return f"{self.pass_id}:{self.position}"


def frames_of(
    choices: Sequence[Choice], files: Sequence[Path], config: Config, engine: Engine | None = None
) -> Iterator[Frame]:
    """Each vehicle as a pass of its own, in the order of choice. `engine` has the types by which they were listed."""
    engine = engine or Engine.load(config.for_bolts)
    chosen = {choice: pass_of(choice, files, config, engine) for choice in choices}
    for frames in chosen.values():
        yield from (frame.with_points for frame in frames)


def pass_of(choice: Choice, files: Sequence[Path], config: Config, engine: Engine) -> list[Frame]:
    """One vehicle as a pass of its own. Its profiles stay as small as they came, until `with_points`."""
    frames, name = _frames_of(choice, files, config, engine), str(choice)
    # Their numbers count the messages, so they would show gaps.
    return [replace(frame, source=name, seq=None, header={**frame.header, "pass": name}) for frame in frames]


def _frames_of(choice: Choice, files: Sequence[Path], config: Config, engine: Engine) -> Sequence[Frame]:
    near, middles_ns = dict[int, RecordedVehicle](), dict[int, int]()
    for vehicle in _vehicles_in(choice.pass_id, files, config, engine):  # to its end, which may be cut off
        middles_ns[vehicle.position] = vehicle.middle_ns
        if abs(vehicle.position - choice.position) <= 1:
            near[vehicle.position] = vehicle
    if (chosen := near.get(choice.position)) is None:
        raise InputError(f"the recordings have no vehicle {choice}; `boltsight passes` lists those that they have")
    if choice.stretch_m:
        chosen = replace(chosen, frames=_within(choice, chosen.frames, engine))
    elif engine.types and chosen.scans and len(near) > 1:
        # A vehicle that is much longer than a type which it resembles is listed in pieces, all of no known type.
        by_couplings = _vehicles_in(choice.pass_id, files, config, replace(engine, references={}))
        whole = next((each for each in by_couplings if each.was_passing_at(middles_ns[choice.position])), chosen)
        pieces = [near.get(position) for position, time_ns in middles_ns.items() if whole.was_passing_at(time_ns)]
        if len(pieces) > 1 and all(each and not each.recognised(engine).part for each in pieces):
            chosen = whole
    if hole_mm := hole_in(chosen.frames):
        raise InputError(f"{hole_mm:,.0f} mm of the vehicle {choice} are missing, so choose another pass of it")
    return chosen.frames


def _vehicles_in(pass_id: str, files: Sequence[Path], config: Config, engine: Engine) -> Iterator[RecordedVehicle]:
    for number, own in enumerate(each for each in passes_in(files, config) if each.id == pass_id):
        if number:
            raise InputError(f"several passes have the id {pass_id!r}: name only the file of the one that is meant")
        yield from vehicles_of(own, engine)
        if own.cuts:
            raise InputError(f"the pass {pass_id} is not whole, so choose another: {own.cuts[0]}")


def _within(choice: Choice, frames: Sequence[Frame], engine: Engine) -> list[Frame]:
    assert choice.stretch_m
    (low, high), pieces, begun = sorted(choice.stretch_m), list[Frame](), set[str | None]()
    for frame in (each for each in frames if isinstance(each, Stack)):
        pose = frame.pose(engine.poses)
        ys = np.array(frame.ys) if pose is None else np.multiply(frame.ys, pose[1, 1]) + pose[1, 3]
        ys_m = ys * MM_PER_UNIT[frame.units or "mm"] / 1000
        inside = np.flatnonzero((low <= ys_m) & (ys_m <= high))
        stacked = frame.header[STACKED]
        # Its new profiles are its last.
        if len(inside) and (new := int(np.count_nonzero(inside >= len(ys) - stacked["count"]))):
            first = stacked["first"] or frame.tags.sensor not in begun
            begun.add(frame.tags.sensor)
            header = {**frame.header, STACKED: stacked | {"count": new, "first": first}}
            pieces.append(replace(frame.of_rows(slice(inside[0], inside[-1] + 1)), header=header))
    if not pieces:
        raise InputError(f"the vehicle {choice} has nothing between {low:g} and {high:g} m")
    return pieces
