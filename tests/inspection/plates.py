"""Plain simulated plates, whose every change is known."""

from dataclasses import replace
from itertools import count

import numpy as np

from boltsight.fasteners import KINDS, SIZES
from boltsight.frame import Frame
from boltsight.inspection import inspect
from boltsight_training.simulator import Fastener, Part, Scanner, pose, scan
from boltsight_training.simulator.heads import Form
from boltsight_training.simulator.solids import box

SCATTERED = [(-62, -30), (-55, 32), (-4, -36), (3, 27), (58, -24), (66, 35)]
AWAY = pose(31, -27, 22, yaw=8, pitch=4, roll=-4)

_RESCANS = count()


def plate(places=SCATTERED, kind="hex_head", size="M12", extent=(190, 120), seed=0):
    nominal, rng = SIZES[size], np.random.default_rng(seed)
    height, washer = nominal.height(kind), nominal.washer_thickness * (kind not in ("countersunk", "button_head"))
    usual = Fastener(kind, nominal, nominal.widths(kind)[0], height, nominal.washer_diameter, washer)
    usual = replace(usual, stud=(KINDS[kind].middle == "stud") * (washer + height + 5), form=Form.usual(kind))
    fasteners = [
        replace(usual, T_part_seat=pose(*place), angle_deg=rng.uniform(0, 60), finish=number)
        for number, place in enumerate(places)
    ]
    return Part("plate", (box(*extent, -10, 0),), tuple(fasteners), (), extent, usual.width)


def changed(part, changes):
    """By index: None removes a fastener, and a pair is a turn and a lift."""
    for index, change in changes.items():
        fastener = part.fasteners[index]
        part = part.with_fastener(index, fastener.loosened(*change) if change else fastener.removed())
    return part


def points_of(part, seed, **settings):
    scanner = Scanner(**{"pitch": (0.5, 0.6), "glare": 0.0, "heading_deg": 3 * seed} | settings)
    return scan(part, scanner, np.random.default_rng(seed)).points


def rescanned(points):
    """With a trace of new noise, as the very same scan in pass after pass is that of a frozen scanner."""
    again = points.copy()
    again[:, -1] += np.random.default_rng(next(_RESCANS)).uniform(-1e-3, 1e-3, len(points))
    return again


def moved(points, transform=AWAY):
    return points @ transform[:3, :3].T + transform[:3, 3]


def without(points, place, radius=22):
    return points[np.linalg.norm(points[:, :2] - place, axis=1) > radius]


def inspected(pipeline, reference, points, units="mm", **header):
    prepared = pipeline.prepare(Frame(points, units, header=header))
    return inspect(pipeline, prepared, pipeline.search(prepared), reference)


def by_place(findings, places=SCATTERED, scale=1):
    """The findings in the order of `places`."""
    centers = np.array([finding.center[:2] for finding in findings]) * scale
    gaps = np.linalg.norm(centers - np.array(places)[:, None], axis=2)
    assert gaps.min(axis=1).max() < 2
    return [findings[i] for i in gaps.argmin(axis=1)]


def verdicts(findings, places=SCATTERED):
    assert len(findings) == len(places)
    return [finding.verdict for finding in by_place(findings, places)]
