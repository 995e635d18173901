"""Heads that only a scanner which stands aslant can see."""

from dataclasses import replace

import numpy as np
import pytest

from boltsight import Pipeline
from boltsight.bolts.classify.patches import cut_patch
from boltsight.bolts.propose.overhangs import view_under_overhangs
from boltsight.bolts.propose.views import find_views
from boltsight.geometry.poses import Pose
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


@pytest.mark.parametrize("roof_z", [30, 50, 65])
def test_a_roof_does_not_take_a_heads_seat_out_of_its_patch(roof_z):
    x, y = np.mgrid[-30:30:0.5, -30:30:0.5].reshape(2, -1)
    seat = np.column_stack([x, y, np.where(np.hypot(x, y) < 10, 0, -8)])
    points = np.vstack([seat, np.column_stack([x, y, np.full_like(x, roof_z)])]).astype(np.float32)
    head = Pose(np.zeros(3), np.array([0, 0, 1.0]), 10.0)
    alone, roofed = (cut_patch(Survey(each), head) for each in (points[: len(seat)], points))
    assert np.count_nonzero(roofed[:, 2] < -0.5) == pytest.approx(np.count_nonzero(alone[:, 2] < -0.5), rel=0.05)


def toward_scanner(seen):
    return seen.T_scan_part[:3, :3] @ ASLANT.T_part_scanner[:3, 2]


def aslant_view(points, toward):
    survey = Survey(points)
    return view_under_overhangs(survey, [view.facing(toward) for view in find_views(survey)])


def test_only_an_overhang_adds_a_view_and_that_is_near_the_scanners():
    seen = scanned(FLANGE, WEB)
    assert aslant_view(seen.points, toward_scanner(seen)) is None
    seen = scanned(FLANGE, WEB, ROOF)
    assert aslant_view(seen.points, toward_scanner(seen)).axis @ toward_scanner(seen) > np.cos(np.radians(15))


def test_a_slope_with_the_floor_behind_it_is_no_overhang():
    x, y = np.mgrid[0:300:0.8, 0:200:0.8].reshape(2, -1)
    ridges = np.maximum(0, 40 - 1.5 * (x % 100 - 30)) * (x % 100 > 30)
    points = np.column_stack([x, y, ridges]).astype(np.float32)
    assert len(find_views(Survey(points))) == 2
    assert aslant_view(points, np.array([0, 0, 1.0])) is None


def test_a_closed_part_gets_no_view_aslant():
    x, y = np.mgrid[-30:30:0.5, -30:30:0.5].reshape(2, -1)
    faces = [np.roll([x, y, np.full_like(x, side)], shift, axis=0).T for side in (-30, 30) for shift in range(3)]
    assert aslant_view(np.vstack(faces).astype(np.float32, order="C"), np.ones(3)) is None


def test_a_far_outlier_does_not_change_the_view():
    seen = scanned(FLANGE, WEB, ROOF)
    with_outlier = np.vstack([seen.points, np.float32([[9e5, -9e5, 9e5]])])
    plain, disturbed = (aslant_view(each, toward_scanner(seen)).axis for each in (seen.points, with_outlier))
    assert plain @ disturbed > np.cos(np.radians(8))
