"""Heads that only a scanner which stands aslant can see."""

from dataclasses import replace

import numpy as np
import pytest

from boltsight import Pipeline
from boltsight.bolts.propose.views import find_views
from boltsight.geometry.survey import Survey
from boltsight_training.bolts.scoring import match
from boltsight_training.simulator import Part, Scanner, pose, random_pose, scan
from boltsight_training.simulator.fasteners import random_fastener
from boltsight_training.simulator.solids import box

ASLANT = Scanner(pitch=(0.6, 0.6), tilt_deg=38, toward_deg=0, field=(220, 140), triangulation_deg=5)
FLANGE = box(120, 120, -10, 0)
WEB = box(20, 120, 0, 70).at(pose(-30))
ROOF = box(70, 120, 70, 78).at(pose(-5))


def scanned(*solids, kind="hex_head"):
    rng = np.random.default_rng(0)
    head = random_fastener(rng, kind, "M12", plain=True)
    heads = tuple(replace(head, T_part_seat=pose(5, y)) for y in (-25, 25))
    part = Part("test", solids, heads, (), (120, 120), head.width)
    return scan(part, ASLANT, rng).moved(random_pose(rng))


@pytest.mark.parametrize("has_viewpoint", [False, True])
@pytest.mark.parametrize("kind", ["hex_head", "socket_cap"])
def test_heads_under_a_roof_are_found(kind, has_viewpoint):
    seen = scanned(FLANGE, WEB, ROOF, kind=kind)
    viewpoint = seen.viewpoint if has_viewpoint else None
    result = Pipeline("bolts", device="cpu").detect(seen.points, "mm", viewpoint=viewpoint)
    outcomes = list(match(seen.bolts, result.bolts))
    assert [each.truth and each.said and each.said.kind for each in outcomes] == [kind, kind]


def test_only_an_overhang_adds_a_view_and_that_is_near_the_scanners():
    assert len(find_views(Survey(scanned(FLANGE, WEB).points))) == 2
    seen = scanned(FLANGE, WEB, ROOF)
    _, _, aslant = find_views(Survey(seen.points))
    toward = seen.T_scan_part[:3, :3] @ ASLANT.T_part_scanner[:3, 2]
    assert abs(aslant.axis @ toward) > np.cos(np.radians(15))


def test_a_closed_part_gets_no_view_aslant():
    x, y = np.mgrid[-30:30:0.5, -30:30:0.5].reshape(2, -1)
    faces = [np.roll([x, y, np.full_like(x, side)], shift, axis=0).T for side in (-30, 30) for shift in range(3)]
    assert len(find_views(Survey(np.vstack(faces).astype(np.float32, order="C")))) == 3


def test_a_far_outlier_does_not_change_the_view():
    points = scanned(FLANGE, WEB, ROOF).points
    with_outlier = np.vstack([points, np.float32([[9e5, -9e5, 9e5]])])
    plain, disturbed = (find_views(Survey(each))[-1].axis for each in (points, with_outlier))
    assert abs(plain @ disturbed) > np.cos(np.radians(8))
