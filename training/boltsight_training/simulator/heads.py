"""The solids of each kind of head and nut, with the top at z = 0 and a corner on the x axis."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.random import Generator

from boltsight.fasteners import KINDS, Size
from boltsight_training.simulator.solids import Solid, box, cylinder, dome, ellipsoid, frustum, pose, prism

Drive = Literal["hexagon", "torx", "cross", "slot"]


@dataclass(frozen=True)
class Form:
    """What sets one make of a kind apart from another."""

    style: Literal["plain", "nylon", "double", "pan"] = "plain"
    drive: Drive = "hexagon"
    #: The recess's width as a share of the head's. 0 takes a socket cap's from its size.
    recess: float = 0.0
    #: The flange's diameter in widths, or 0.
    flange: float = 0.0
    #: The share of the head's height that a dome, a collar or a castle's crown takes.
    crown: float = 0.0
    #: By how much a round head narrows from its base to its shoulder, as a share of its width.
    draft: float = 0.0
    #: A head that is a perfect prism, with no chamfer, wear or marks.
    bare: bool = False

    @classmethod
    def usual(cls, kind: str) -> Self:
        crown = {"button_head": 0.8, "castle_nut": 0.33, "cap_nut": 0.55}.get(kind, 0.0)
        recess = {"button_head": 0.35, "countersunk": 0.32}.get(kind, 0.0)
        return cls(recess=recess, flange=1.5 * (kind == "twelve_point"), crown=crown)

    @classmethod
    def random(cls, rng: Generator, kind: str) -> Self:
        form, draw = cls.usual(kind), rng.random()
        form = replace(form, crown=form.crown * rng.uniform(0.75, 1.24))
        if kind == "socket_cap":
            recess = rng.uniform(0.42, 0.62) * (rng.random() < 0.5)
            draft = rng.uniform(0.02, 0.11) * (rng.random() < (0.5 if draw < 0.22 else 0.12))
            return replace(form, drive="torx" if draw < 0.22 else "hexagon", recess=recess, draft=draft)
        if KINDS[kind].middle == "recess":
            drives: tuple[Drive, ...] = ("hexagon", "torx", "cross", "slot")
            drive, widest = drives[rng.choice(4, p=[0.55, 0.28, 0.13, 0.04])], 0.37 if kind == "countersunk" else 0.42
            form = replace(form, drive=drive, recess=rng.uniform(0.28, widest + 0.04 * (drive != "hexagon")))
            pan = kind == "button_head" and draw < 0.5
            draft = rng.uniform(0.02, 0.1) * rng.integers(2)
            return replace(form, style="pan", crown=rng.uniform(0.2, 0.5), draft=draft) if pan else form
        if kind == "twelve_point":
            return replace(form, flange=rng.uniform(1.3, 1.9))
        if kind == "nut" and draw < 0.38:
            form = replace(form, style="nylon", crown=rng.uniform(0.18, 0.42)) if draw < 0.26 else cls(style="double")
        flanged = kind in ("hex_head", "nut") and form.style != "double" and rng.random() < 0.18
        return replace(form, flange=rng.uniform(1.25, 1.65)) if flanged else form


def head_solids(rng: Generator, kind: str, size: Size, width: float, height: float, form: Form) -> list[Solid]:
    shape = KINDS[kind]
    if shape.middle == "recess":
        solids = _round_head(rng, kind, width, height, form)
        flats = form.recess * width or size.socket_flats * rng.uniform(1.0, 1.03)
        depth = width * rng.uniform(0.14, 0.3) if kind == "countersunk" else height * rng.uniform(0.45, 0.7)
        return solids + drive_recess(rng, form.drive, flats, depth, width)
    if form.bare:
        return [prism(shape.sides, width, -height, 0)]
    solids = _flats(rng, shape.sides, width, height, form)
    if kind == "cap_nut":
        solids += _cap(rng, width, form.crown * height)
    elif shape.middle == "stud":
        solids += _crown(rng, kind, size.diameter, width, form.crown * height)
        solids += _bore(rng, size.diameter, height)
    else:
        solids += _marks(rng, kind, width, height)
    if form.flange:
        rim, outer = min(0.3 * height, width * rng.uniform(0.06, 0.13)), form.flange * width
        cone = min(0.25 * height, (outer - width) / 2 * rng.uniform(0.05, 0.6))
        solids += [cylinder(outer, -height, rim - height), frustum(outer, width, rim - height, rim + cone - height)]
    return solids


def drive_recess(rng: Generator, drive: Drive, flats: float, depth: float, width: float) -> list[Solid]:
    if drive == "slot":
        return [box(1.3 * width, width * rng.uniform(0.1, 0.16), -0.7 * depth, 1).hollow()]
    if drive == "cross":
        taper = frustum(0.4 * flats, 1.5 * flats, -depth, 0.01)
        arm = replace(box(2 * flats, flats * rng.uniform(0.2, 0.32), -depth, 0.01), profiles=taper.profiles)
        middle = frustum(0.1 * flats, 0.8 * flats, -depth, 0.01)
        return [arm.hollow(), arm.at(pose(yaw=90)).hollow(), middle.hollow()]
    if drive == "torx":
        points, core = flats * rng.uniform(1.05, 1.2), rng.uniform(0.66, 0.74)
        lobe = box(points, points * rng.uniform(0.14, 0.24), -depth, 1)
        lobe = replace(lobe, profiles=cylinder(points, 0, 1).profiles)
        lobes = [lobe.at(pose(yaw=turn)) for turn in (0, 60, 120)]
        roots = [prism(3, 0.52 * points, -depth, 1).at(pose(yaw=turn)) for turn in (0, 60)]
        return [each.hollow() for each in (cylinder(core * points, -depth, 1), *lobes, *roots)]
    cavities = [prism(6, flats, -depth, 1)]
    if rng.random() < 0.5:  # the drill's point
        cavities.append(frustum(0.01, flats, -depth - rng.uniform(0.15, 0.35) * flats, -depth + 0.01))
    if rng.random() < 0.25:
        cavities.append(frustum(flats, 1.16 * flats, -0.06 * flats, 0.01))
    return [each.hollow() for each in cavities]


def threaded_stud(rng: Generator, diameter: float, pitch: float, length: float) -> list[Solid]:
    """A stud that stands on z = 0, smooth or with rings for the thread near its tip."""
    core, style = diameter - 1.1 * pitch, rng.random()
    if style < 0.2:
        return [cylinder(diameter * rng.uniform(0.85, 1), 0, length)]
    if style < 0.65:
        return [cylinder(diameter, 0, length).chamfered(core / 2 * rng.uniform(0.95, 1.15), 45)]
    crests = np.arange(length - pitch, max(0.0, length - 8 * pitch), -pitch)
    solids = [cylinder(core, 0, length), cylinder(diameter - pitch / 2, 0, max(0.01, length - 8 * pitch))]
    return solids + [frustum(diameter, core, crest, crest + 0.6 * pitch) for crest in crests]


def lettering(rng: Generator, reach: float, height: float) -> list[Solid]:
    """Strokes that stand on z = 0, within `reach` of the axis."""
    return [
        box(reach * rng.uniform(0.25, 0.6), reach * rng.uniform(0.08, 0.16), -0.1, height).at(
            pose(*rng.uniform(-0.55, 0.55, 2) * reach, yaw=rng.uniform(0, 180))
        )
        for _ in range(rng.integers(3, 9))
    ]


def _flats(rng: Generator, sides: int, width: float, height: float, form: Form) -> list[Solid]:
    """What the spanner grips."""
    top = -form.crown * height
    if sides == 12:
        return [prism(6, width, -height, top).at(pose(yaw=turn)) for turn in (0, 30)]
    parted = -height * rng.uniform(0.33, 0.62) if form.style == "double" else -height
    solid = prism(sides, width, parted, top)
    if rng.random() < 0.2:  # worn corners
        solid = replace(solid, profiles=cylinder(2 * solid.reach * rng.uniform(0.96, 1), 0, 1).profiles)
    if rng.random() < (0.8 if sides == 6 else 0.55):
        solid = solid.chamfered(width * rng.uniform(0.45, 0.5), rng.uniform(15, 32))
    if form.style != "double":
        return [solid]
    return [solid, prism(6, width, -height, parted).chamfered(0.48 * width).at(pose(yaw=rng.uniform(0, 60)))]


def _marks(rng: Generator, kind: str, width: float, height: float) -> list[Solid]:
    style = rng.random()
    if style < 0.4:
        return lettering(rng, 0.4 * width, rng.uniform(0.1, 0.45))
    if kind == "twelve_point" and style > 0.7:  # hollowed for lightness
        return [cylinder(width * rng.uniform(0.4, 0.65), -height * rng.uniform(0.1, 0.5), 1).hollow()]
    return [cylinder(width * rng.uniform(0.4, 0.7), -rng.uniform(0.2, 0.6), 1).hollow()] if style < 0.48 else []


def _cap(rng: Generator, width: float, rise: float) -> list[Solid]:
    diameter = width * rng.uniform(0.82, 0.99)
    round_part = min(rise, diameter / 2 * rng.uniform(0.8, 1))
    return [ellipsoid(diameter, round_part).at(pose(z=-round_part)), cylinder(diameter, -rise - 0.1, -round_part)]


def _crown(rng: Generator, kind: str, diameter: float, width: float, rise: float) -> list[Solid]:
    """A castle's slotted crown, or the collar about a nylon ring."""
    if not rise:
        return []
    collar = cylinder(width * rng.uniform(0.86, 1.0), -rise - 0.1, 0)
    if kind == "castle_nut":
        slot = box(1.3 * width, diameter * rng.uniform(0.2, 0.32), -rise * rng.uniform(0.85, 1.1), 1).hollow()
        first = rng.choice([0, 30], p=[0.25, 0.75])
        crown = collar if rng.random() < 0.75 else prism(6, width, -rise - 0.1, 0)
        return [crown, *(slot.at(pose(yaw=first + turn)) for turn in (0, 60, 120))]
    ring = cylinder(diameter * rng.uniform(1.08, 1.25), -rise * rng.uniform(0.1, 0.4), 1).hollow()
    return [collar.chamfered(collar.reach * rng.uniform(0.8, 0.98), rng.uniform(30, 55)), ring][
        : 1 + (rng.random() < 0.7)
    ]


def _bore(rng: Generator, diameter: float, height: float) -> list[Solid]:
    cavities = [cylinder(diameter * rng.uniform(0.84, 1.03), -height, 1)]
    if rng.random() < 0.5:
        cavities.append(frustum(0.85 * diameter, 1.1 * diameter, -0.12 * diameter, 0.01))
    return [each.hollow() for each in cavities]


def _round_head(rng: Generator, kind: str, width: float, height: float, form: Form) -> list[Solid]:
    if kind == "countersunk":
        rim = width * rng.uniform(0.001, 0.03)
        return [cylinder(width, -rim, 0), frustum(0.01, width, -rim - width / 2, -rim)]
    upper = width * (1 - form.draft)
    if kind == "socket_cap":
        head = frustum(width, upper, -height, 0)
        return [head.chamfered(upper * rng.uniform(0.43, 0.49), rng.uniform(30, 45)) if rng.random() < 0.65 else head]
    rise = form.crown * height
    flat = width * form.recess * rng.uniform(0.9, 1.5)
    crown = dome(upper, flat, -rise, 0, bulge=rng.uniform(0, 1 if form.style == "pan" else 0.6))
    return [crown, frustum(width, upper, -height, -rise)]
