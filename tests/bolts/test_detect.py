from dataclasses import replace

import numpy as np
import pytest

from boltsight import Frame, Pipeline
from boltsight.bolts.classify.identify import Identifier, Identity
from boltsight.bolts.classify.patches import turn_about_z
from boltsight.bolts.finder import Finder, with_same_size_prior
from boltsight.bolts.propose.proposals import Proposals
from boltsight.fasteners import KINDS
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey
from boltsight.inference import Backend, Model
from boltsight.jit import watch_compiles
from boltsight_training.bolts.scoring import match, point_scores
from boltsight_training.simulator import Camera, Part, Scanner, pose, random_part, random_pose, scan
from boltsight_training.simulator.fittings import sunk
from boltsight_training.simulator.solids import box, frustum, prism

SCANNER = Scanner(pitch=(0.5, 0.6), tilt_deg=12)


@pytest.fixture(scope="module")
def pipeline():
    return Pipeline("bolts", device="cpu")


def scanned(family, kind=None, size="M12", seed=0, **changes):
    rng = np.random.default_rng(seed)
    return scan(random_part(rng, family, kind, size), replace(SCANNER, **changes), rng)


@pytest.fixture(scope="module")
def cover():
    return scanned("cover", "hex_head")


def centers(result):
    return np.array([bolt.center for bolt in result.bolts])


def assert_same_places(got, want, within):
    assert len(got) == len(want)
    assert np.linalg.norm(got[:, None] - want, axis=2).min(axis=0).max() < within


@pytest.mark.parametrize("kind", ["hex_head", "nut", "socket_cap"])
@pytest.mark.parametrize("family", ["crowd", "cover", "housing", "gearbox"])
def test_every_bolt_is_found_and_measured(pipeline, family, kind):
    seen = scanned(family, kind).moved(random_pose(np.random.default_rng(1)))
    outcomes = list(match(seen.bolts, pipeline.detect(seen.points, "mm").bolts))
    assert outcomes
    for outcome in outcomes:
        assert outcome.truth and outcome.said
        assert (outcome.said.kind, outcome.said.size) == (kind, "M12")
        limits = {"center_mm": 0.4, "height_mm": 0.15, "width_mm": 0.6, "axis_deg": 1, "angle_deg": 4}
        errors = outcome.errors()
        if family == "housing" and errors["height_mm"] is None:  # a washer on a boss may leave the seat in doubt
            del limits["height_mm"]
        if family == "crowd" and errors["width_mm"] is None:  # a neighbour shades its edge
            del limits["width_mm"]
        assert all(errors[name] < limit for name, limit in limits.items()), errors


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_named_and_sized(pipeline, kind):
    seen = scanned("flange", kind, "M16").moved(random_pose(np.random.default_rng(2)))
    outcomes = list(match(seen.bolts, pipeline.detect(seen.points, "mm").bolts))
    assert outcomes
    assert all(each.truth and each.said and each.said.kind == kind for each in outcomes)
    # The wider button head of an M16 is 32 mm, and the narrower one of an M18 31.5.
    sizes = {"M16", "M18"} if kind == "button_head" else {"M16"}
    assert np.mean([each.said.size in sizes for each in outcomes]) > 0.7
    assert all(0 <= (each.said.angle_deg or 0) < 360 / KINDS[kind].symmetry for each in outcomes)


@pytest.mark.parametrize("kind", ["socket_cap", "nut"])
def test_heads_that_are_flush_or_sunk(pipeline, kind):
    rng = np.random.default_rng(3)
    part = random_part(rng, "flange", kind, "M12")
    fasteners, cuts = zip(*(sunk(rng, each, 3) for each in part.fasteners), strict=True)
    seen = scan(replace(part, fasteners=fasteners, body=(*part.body, *(s for cut in cuts for s in cut))), SCANNER, rng)
    outcomes = list(match(seen.bolts, pipeline.detect(seen.points, "mm").bolts))
    assert len(outcomes) > 1
    assert all(each.truth and each.said and each.said.kind == kind for each in outcomes)


@pytest.mark.parametrize("seed", range(3))
def test_no_recess_is_taken_for_a_head_from_behind(pipeline, seed):
    seen = scanned("cover", "socket_cap", "M24", seed).moved(random_pose(np.random.default_rng(seed)))
    bolts = pipeline.detect(seen.points, "mm").bolts
    assert len(bolts) == len(seen.bolts)
    assert all(bolt.axis @ seen.bolts[0].axis > 0.99 for bolt in bolts)


def test_hexagonal_mesh_holds_no_bolt(pipeline):
    cells = [pose(22 * (i + j % 2 / 2), 19 * j, yaw=30) for i in range(-4, 4) for j in range(-4, 5)]
    holes = [prism(6, 17, -7, 1).hollow().at(cell) for cell in cells]
    part = Part("mesh", (box(200, 200, -20, 0), *holes), (), (), (200, 200), 17)
    assert pipeline.detect(scan(part, SCANNER, np.random.default_rng(0)).points, "mm").bolts == []


@pytest.mark.parametrize("camera", [None, Camera()])
@pytest.mark.parametrize("gap", [1.5, 3])
def test_tiles_that_no_spanner_could_grip_are_not_heads(pipeline, gap, camera):
    tiles = [box(18, 18, 0, 8).at(pose((18 + gap) * i, (18 + gap) * j)) for i in (-1, 0, 1) for j in (-1, 0, 1)]
    part = Part("tiles", (box(110, 110, -10, 0), *tiles), (), (), (110, 110), 18)
    assert pipeline.detect(scan(part, SCANNER, np.random.default_rng(0), camera).points, "mm").bolts == []


def test_a_merged_cloud_of_both_faces_and_a_side(pipeline, cover):
    views = [cover, cover.moved(pose(z=-150, pitch=180)), cover.moved(pose(250, 0, -75, pitch=90))]
    found = pipeline.detect(np.vstack([each.points for each in views]), "mm").bolts
    assert all(each.truth and each.said for each in match([bolt for view in views for bolt in view.bolts], found))


@pytest.mark.parametrize("thickness", [4, 10])
def test_a_plate_with_bolts_on_both_faces(pipeline, thickness):
    fasteners = random_part(np.random.default_rng(0), "crowd", "hex_head", "M16").fasteners[:1]
    fasteners = tuple(replace(fasteners[0], T_part_seat=pose(x, 20)) for x in (-40, 40))
    part = Part("plate", (box(160, 90, -thickness, 0),), fasteners, (), (160, 90), 24)
    top = scan(part, replace(SCANNER, tilt_deg=0, triangulation_deg=2), np.random.default_rng(0))
    faces = top, top.moved(pose(z=-thickness, roll=180))
    found = pipeline.detect(np.vstack([each.points for each in faces]), "mm").bolts
    outcomes = list(match([bolt for face in faces for bolt in face.bolts], found))
    assert len(outcomes) == 4
    assert all(each.truth and each.said and each.errors()["height_mm"] < 0.1 for each in outcomes)


@pytest.mark.parametrize("stretch", [1 / 1.3, 1.3])
def test_travel_at_the_wrong_speed_loses_no_bolt_and_adds_none(pipeline, stretch):
    seen = scanned("cover", "hex_head", stretch=stretch)
    assert all(each.truth and each.said for each in match(seen.bolts, pipeline.detect(seen.points, "mm").bolts))


def test_only_a_sure_fastener_of_the_same_make_raises_a_doubtful_one():
    def found(logit, kind="nut", radius=9.0):
        return Identity(Pose(np.zeros(3), np.array([0, 0, 1.0]), radius), logit, kind, 8, 0, 0.1, 0.1, 0.1)

    others = [found(-1), found(-1, "hex_head"), found(-1, radius=12.0), found(-1, radius=12.0)]
    assert [each.logit for each in with_same_size_prior([found(5), *others], 3)] == [5, 2, -1, -1, -1]


def test_a_rough_proposal_settles_on_its_bolt(cover):
    bolt, identifier = cover.bolts[0], Finder(Model(None, "bolts", Backend("cpu"))).identifier
    rough = Pose(bolt.center + np.array([4.0, -3, 1]), np.array([0.2, 0, 0.98]), 0.7 * bolt.fastener.width)
    (settled,) = identifier.identify(Survey(cover.points), [rough])
    assert (settled.kind, settled.logit > 0) == ("hex_head", True)
    assert np.linalg.norm(settled.pose.center - bolt.center) < 0.6


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_step_on_a_turned_patch_leads_to_the_bolt_too(cover, mirrored):
    bolt = cover.bolts[0]
    identifier = Finder(Model(None, "bolts", Backend("cpu"))).identifier
    rough = Pose(bolt.center + np.array([2.0, -1.5, 0]), np.array([0.14, 0, 0.99]), bolt.fastener.width / 2)
    (estimate,) = identifier.step(Survey(cover.points), [rough], turn_about_z(2.0, mirrored=mirrored)).values()
    assert np.linalg.norm(estimate.pose.center - bolt.center) < 0.6
    assert np.linalg.norm(estimate.pose.axis - bolt.axis) < 0.05


@pytest.mark.parametrize(("first_logit", "is_found"), [(-1.0, True), (-9.0, False)])
def test_further_looks_decide_only_what_is_doubtful(monkeypatch, cover, first_logit, is_found):
    identify = Identifier.identify

    def doubted(*args, **options):
        return [replace(each, logit=first_logit) for each in identify(*args, **options)]

    monkeypatch.setattr(Identifier, "identify", doubted)
    found = Finder(Model(None, "bolts", Backend("cpu"))).find(Survey(cover.points), None)
    assert len(found) == (len(cover.bolts) if is_found else 0)


def test_further_looks_reject_a_bare_surface_and_leave_out_an_empty_place():
    x, y = np.mgrid[-30:30:0.5, -30:30:0.5].reshape(2, -1)
    survey = Survey(np.column_stack([x, y, 0 * x]).astype(np.float32))
    on_plane, in_air = (
        Identity(Pose(np.array([at, 0, 0]), np.array([0, 0, 1.0]), 9.0), 1.0, "nut", 8, 0, 0.1, 0.1, 0.1)
        for at in (0.0, 500.0)
    )
    settled = Finder(Model(None, "bolts", Backend("cpu"))).identifier.look_again(survey, [on_plane, in_air])
    assert list(settled) == [on_plane]
    assert settled[on_plane].logit < 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", ["bare", "heap"])
def test_lookalikes_are_not_bolts(pipeline, family, seed):
    assert pipeline.detect(scanned(family, seed=seed).points, "mm").bolts == []


@pytest.mark.parametrize("top", [9, 13, 18])
def test_cut_cones_are_not_bolts(pipeline, top):
    cones = [frustum(top * (1.5 + i / 4), top, 0, top).at(pose(50 * i - 75)) for i in range(4)]
    part = Part("cones", (box(220, 70, -10, 0), *cones), (), (), (220, 70), top)
    assert pipeline.detect(scan(part, SCANNER, np.random.default_rng(0)).points, "mm").bolts == []


def test_labels_follow_the_truth_and_the_input_rows(pipeline, cover):
    result = pipeline.detect(np.vstack([np.full((9, 3), np.nan), cover.points]), "mm")
    labels = result.labels()["bolt"]
    assert np.bincount(labels)[1:].tolist() == [bolt.points for bolt in result.bolts]
    assert point_scores(np.bincount(2 * (cover.instance > 0) + (labels[9:] > 0)))["bolt_iou"] > 0.95


def test_order_pose_units_and_junk_change_nothing(pipeline, cover):
    rng, want = np.random.default_rng(0), centers(pipeline.detect(cover.points, "mm"))
    points, turn, shift = cover.points.astype(float), random_pose(rng)[:3, :3], np.array([500_000, 5_400_000, 0])
    junk = np.vstack([np.full((900, 3), np.nan), np.zeros((300_000, 3)), [[1e9, 0, 0]]])
    assert len(want) == len(cover.bolts)
    assert_same_places(centers(pipeline.detect(rng.permutation(points), "mm")), want, 0.15)
    assert_same_places(centers(pipeline.detect(points @ turn.T, "mm")) @ turn, want, 0.15)
    assert_same_places(centers(pipeline.detect(points + shift, "mm")) - shift, want, 0.15)
    assert_same_places((centers(pipeline.detect(points / 1000 + shift, "m")) - shift) * 1000, want, 0.15)
    assert_same_places(centers(pipeline.detect(np.vstack([junk, points]), "mm")), want, 0.15)


def test_the_same_frame_gives_the_same_result(pipeline, cover):
    assert pipeline.detect(cover.points, "mm").bolts == pipeline.detect(cover.points, "mm").bolts


def test_a_frame_in_pieces_that_face_different_ways(pipeline, cover):
    other = scanned("crowd", "nut").moved(pose(900, 0, 300, pitch=130))
    found = pipeline.detect(np.vstack([cover.points, other.points]), "mm").bolts
    assert all(each.truth and each.said for each in match(cover.bolts + other.bolts, found))


def test_a_viewpoint_rules_out_the_far_side(pipeline, cover):
    assert len(pipeline.detect(cover.points, "mm", viewpoint=(0, 0, 600)).bolts) == len(cover.bolts)
    assert pipeline.detect(cover.points, "mm", viewpoint=(0, 0, -600)).bolts == []


def test_a_bolt_cut_by_the_edge_of_the_frame(pipeline, cover):
    bolt = cover.bolts[0]
    near = np.linalg.norm(cover.points - bolt.center, axis=1) < 30
    (found,) = pipeline.detect(cover.points[near & (cover.points[:, 0] < bolt.center[0] + 3)], "mm").bolts
    assert np.linalg.norm(found.center - bolt.center) < 0.5


@pytest.mark.parametrize("kind", ["nut", "socket_cap"])
@pytest.mark.parametrize("heading", range(0, 360, 90))
def test_a_ring_of_which_the_edge_leaves_two_thirds(pipeline, kind, heading):
    seen = scanned("cover", kind, "M20", tilt_deg=0, triangulation_deg=2, distance=3000)  # no shadow on the rest
    bolt, along = seen.bolts[0], pose(yaw=heading)[:3, 0]
    offsets = seen.points - bolt.center
    (found,) = pipeline.detect(seen.points[(np.linalg.norm(offsets, axis=1) < 50) & (offsets @ along < 7)], "mm").bolts
    assert np.linalg.norm(found.center - bolt.center) < 0.5


def test_a_head_without_its_seat_has_no_height(pipeline, cover):
    bolt = cover.bolts[0]
    on_head_or_washer = (cover.instance == 1) & (np.linalg.norm((cover.points - bolt.center)[:, :2], axis=1) < 12)
    prepared = pipeline.prepare(Frame(cover.points[on_head_or_washer], "mm"))
    found = pipeline.measure(prepared, Pose(prepared.cloud.from_input(bolt.center + 1), bolt.axis, 8.5))
    assert (found.size, found.height_mm) == ("M12", None)


def test_what_was_too_coarse_is_said(pipeline):
    assert pipeline.detect(scanned("plate").points, "mm").smallest_bolt == "M6"
    assert pipeline.detect(scanned("plate", size="M24", pitch=(2, 2)).points, "mm").smallest_bolt in ("M14", "M16")
    for pitch in ((7, 7), (0.3, 9)):
        result = pipeline.detect(scanned("plate", size="M36", pitch=pitch).points, "mm")
        assert result.bolts is None
        assert "mm apart" in result.skipped["bolts"]


@pytest.mark.parametrize("points", [np.empty((0, 3)), np.ones((5, 3)), np.ones((5000, 3)), np.full((500, 3), np.nan)])
def test_nothing_to_see_is_never_an_empty_list(pipeline, points):
    result = pipeline.detect(points, "mm")
    assert result.bolts is None
    assert result.skipped["bolts"]


def test_no_frame_compiles_after_the_warm_up(pipeline):
    frames = [scanned("cover", kind, size).points for kind, size in (("nut", "M24"), ("socket_cap", "M8"))]
    pipeline.warm_up()
    with watch_compiles(pytest.fail):
        assert all(pipeline.detect(points, "mm").bolts for points in frames)


def test_a_weak_proposal_is_classified_only_beside_a_fastener_of_its_width(cover, monkeypatch):
    finder, survey = Finder(Model(None, "bolts", Backend("cpu"))), Survey(cover.points)
    poses = [Pose(bolt.center, bolt.axis, bolt.fastener.width / 2) for bolt in cover.bolts]
    weak = [-1.2] * len(poses)
    for logits, count in ((weak, 0), ([2, *weak[1:]], len(poses))):
        monkeypatch.setattr(finder.search, "propose", lambda *_, logits=logits: Proposals.of(poses, logits))
        assert len(finder.find(survey, None)) == count
