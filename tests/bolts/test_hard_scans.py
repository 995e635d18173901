"""The smoothing camera, the hard families, and fasteners that are set into real scans."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from boltsight import InputError
from boltsight.bolts.propose.search import SearchSettings
from boltsight.formats.ply import write_ply
from boltsight_training import loop
from boltsight_training.bolts import study
from boltsight_training.bolts.backgrounds import split_backgrounds
from boltsight_training.bolts.job import DataSection
from boltsight_training.bolts.networks.identify import IdentifyNetwork
from boltsight_training.bolts.simulated import marked
from boltsight_training.bolts.stages.search import SearchStage
from boltsight_training.checkpoint import Checkpoint
from boltsight_training.recipe import load_recipe
from boltsight_training.simulator import HELD_OUT_FAMILIES, Camera, Part, Scanner, hard_scan, pose, scan
from boltsight_training.simulator.camera import SPACING_IN_VOXELS
from boltsight_training.simulator.fasteners import random_fastener
from boltsight_training.simulator.hard import hard_part
from boltsight_training.simulator.hard_bodies import HARD_FAMILIES
from boltsight_training.simulator.heads import Form
from boltsight_training.simulator.rare import rare_scan
from boltsight_training.simulator.solids import box, cylinder

PERFECT = Scanner(
    pitch=(0.4, 0.4), tilt_deg=0, triangulation_deg=0, distance=1e5, noise=0, dropout=0, glare=0, strays=0
)
SHARP = Camera(voxel=1, rounding=0)
GROUND = box(100, 100, -20, 0)


def photographed(solid, camera, **changes):
    part = Part("test", (GROUND, solid), (), (), (40, 40), 10)
    return scan(part, replace(PERFECT, **changes), np.random.default_rng(0), camera).points


@pytest.mark.parametrize(("camera", "least", "most"), [(None, 0.4, 0.5), (SHARP, 0.75, 1.1)])
def test_voxels_give_a_steep_wall_nearly_as_many_points_as_a_top(camera, least, most):
    x, y, z = photographed(box(20, 20, 0, 20), camera, tilt_deg=25, toward_deg=0, field=(70, 70)).T
    on_top = np.count_nonzero((z > 19.9) & (abs(x) < 8) & (abs(y) < 8))
    on_wall = np.count_nonzero((abs(x - 10) < 0.1) & (abs(z - 10) < 8) & (abs(y) < 8))
    assert least < on_wall / on_top < most


@pytest.mark.parametrize(("step", "is_slope"), [(2, True), (6, False)])
def test_a_low_step_becomes_a_slope_and_a_high_one_stays(step, is_slope):
    z = photographed(box(20, 20, 0, step), Camera(voxel=1, rounding=0.6, bridged=3))[:, 2] / step
    assert (np.count_nonzero((z > 0.2) & (z < 0.8)) > 50) == is_slope
    assert z.max() == pytest.approx(1, abs=0.01)


def test_filling_raises_a_recess_and_lowers_nothing():
    recess = cylinder(4, -3, 1).hollow()
    assert photographed(recess, SHARP)[:, 2].min() == pytest.approx(-3, abs=0.02)
    x, y, z = photographed(recess, replace(SHARP, filling=1)).T
    assert -2.5 < z.min() < -1
    assert abs(z[np.hypot(x, y) > 3]).max() < 0.02


def test_a_recess_without_light_returns_nothing():
    x, y, z = photographed(cylinder(4, -4, 1).hollow(), replace(SHARP, lightless=0.5)).T
    assert z.min() > -0.02
    assert 1.8 < np.hypot(x, y).min() < 3


def test_frayed_edges_and_dim_patches_lose_points():
    block = box(20, 20, 0, 6)
    whole = len(photographed(block, SHARP))
    assert 0.9 * whole < len(photographed(block, replace(SHARP, frayed=1))) < whole - 20
    assert 0.5 * whole < len(photographed(block, replace(SHARP, dim=0.25))) < 0.97 * whole


@pytest.mark.parametrize("family", HARD_FAMILIES)
def test_a_seed_gives_one_hard_scan(family):
    first, again = (hard_scan(np.random.default_rng(3), family, 30_000)[3] for _ in range(2))
    assert len(first.points) == len(first.instance) > 500
    assert np.isfinite(first.points).all()
    np.testing.assert_array_equal(first.points, again.points)


def test_hard_parts_are_of_no_held_out_family():
    rng = np.random.default_rng(0)
    families = {hard_part(rng).family for _ in range(150)}
    assert families >= set(HARD_FAMILIES)
    assert not families & set(HELD_OUT_FAMILIES)


def test_rare_scans_show_several_fasteners_to_a_stereo_camera_or_have_bare_heads():
    scans = [rare_scan(np.random.default_rng(seed), 30_000) for seed in range(30)]
    stereo = [seen for _, scanner, seen in scans if scanner.ragged]
    others = [fastener for part, scanner, _ in scans if not scanner.ragged for fastener in part.fasteners]
    assert sum(bolt.seen > 0.5 for seen in stereo for bolt in seen.bolts) > len(stereo) > 20
    assert {each.form.bare for each in others} == {True}
    assert not {part.family for part, _, _ in scans} & set(HELD_OUT_FAMILIES)


def test_a_bare_head_has_a_flat_top_out_to_its_corners():
    rng = np.random.default_rng(0)
    head = replace(random_fastener(rng, "hex_head", "M12", plain=True), form=Form(bare=True))
    part = Part("test", (GROUND,), (head,), (), (50, 50), head.width)
    x, y, z = scan(part, PERFECT, rng).points.T
    on_top = abs(z - head.height) < 0.02
    assert on_top[np.hypot(x, y) < head.width / 2].all()
    assert np.hypot(x, y)[on_top].max() > 0.56 * head.width


@pytest.mark.parametrize("is_pocketed", [False, True])
def test_a_square_head_is_taught_only_where_a_spanner_could_grip_it(is_pocketed):
    rng = np.random.default_rng(0)
    head = replace(random_fastener(rng, "square_head", "M12", plain=True), washer_thickness=0, angle_deg=45)
    depth = head.head * is_pocketed
    pocket = box(1.1 * head.width, 1.1 * head.width, -depth, 1).hollow()
    part = Part("test", (GROUND, pocket), (replace(head, T_part_seat=pose(z=-depth)),), (), (50, 50), head.width)
    assert marked(part, PERFECT, None, scan(part, PERFECT, rng)).marks["clear"].tolist() == [not is_pocketed]


@pytest.mark.parametrize(("across", "kind"), [(6.5, "none"), (12, "socket_cap")])
def test_a_head_that_is_too_small_for_the_camera_is_taught_as_no_fastener(across, kind):
    rng = np.random.default_rng(0)
    head = random_fastener(rng, "socket_cap", "M12", plain=True)
    part = Part("test", (GROUND,), (head,), (), (50, 50), head.width)
    camera = Camera(voxel=head.width / across / SPACING_IN_VOXELS)
    (mark,) = marked(part, PERFECT, camera, scan(part, PERFECT, rng, camera)).marks
    assert (mark["kind"], mark["clear"]) == (kind, True)


@pytest.mark.parametrize("is_overhung", [False, True])
def test_the_search_is_not_taught_a_fastener_that_its_image_does_not_show(is_overhung):
    rng = np.random.default_rng(0)
    head = random_fastener(rng, "hex_head", "M12", plain=True)
    roof = box(36, 36, 60, 63).at(pose(0 if is_overhung else -45))
    part = Part("test", (GROUND, roof), (head,), (), (50, 50), head.width)
    aslant = replace(PERFECT, tilt_deg=40, toward_deg=0, field=(200, 100))
    seen = marked(part, aslant, None, scan(part, aslant, rng))
    along_axis, *_ = SearchStage(SearchSettings()).records(rng, seen)
    assert seen.marks["clear"].all()
    assert along_axis["spots"]["wanted"].tolist() == [not is_overhung]


@pytest.mark.parametrize("family", ["spool", "channel"])
def test_overhung_fasteners_are_scanned_from_where_they_show(family):
    scans = [marked(*hard_scan(np.random.default_rng(seed), family, 30_000)) for seed in range(24)]
    assert sum(each.fasteners["clear"].any() for each in scans) >= 12


def test_the_study_counts_each_fastener_under_one_sensor(capsys):
    study.hard(scans=6)
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    bolts = {name: int(count) for name, count, *_ in rows}
    assert bolts["all"] == bolts["smoothing camera"] + bolts["other sensors"] > 0


@pytest.fixture
def backgrounds(tmp_path):
    """Five views of a wavy sheet, from a camera at the origin."""
    (tmp_path / "backgrounds").mkdir()
    x, y = np.mgrid[-50:50:0.8, -50:50:0.8].reshape(2, -1)
    for number in range(5):
        points = np.column_stack([x, y, 300 + 0.1 * number * x + 3 * np.sin(y / 15)])
        write_ply(tmp_path / f"backgrounds/{number}.ply", points.astype(np.float32))
    return tmp_path / "backgrounds"


def test_planted_fasteners_are_where_their_marks_say_and_hide_what_is_under_them(backgrounds):
    taught, held = split_backgrounds(backgrounds, "mm", 0.2)
    assert [path.stem for path in held.paths] == ["4"]
    assert len(taught.paths) == 4
    scans = [taught(np.random.default_rng(seed)) for seed in range(10)]
    assert any(not len(each.marks) and not each.is_bolt.any() for each in scans)
    planted = [(each, mark) for each in scans for mark in each.fasteners if mark["clear"]]
    assert len(planted) > 5
    for each, mark in planted:
        offsets = (each.points - mark["center"]) / mark["radius"]
        along = offsets @ mark["axis"]
        within = np.linalg.norm(offsets, axis=1) ** 2 - along**2 < 0.8**2
        assert mark["axis"] @ each.toward > 0.3
        assert each.is_bolt[within & (abs(along) < 3)].mean() > 0.85


def test_the_cache_of_backgrounds_is_named_by_their_contents(backgrounds):
    section = DataSection(backgrounds=backgrounds, units="mm")
    before = section.corpora(0)[0][0].seed
    (backgrounds / "0.ply").write_bytes((backgrounds / "1.ply").read_bytes())
    assert section.corpora(0)[0][0].seed != before


def test_backgrounds_that_cannot_be_used_are_refused(backgrounds):
    with pytest.raises(InputError, match="units"):
        split_backgrounds(backgrounds, None, 0.2)
    about_origin = np.random.default_rng(0).normal(0, 30, (2000, 3)).astype(np.float32)
    write_ply(backgrounds / "5.ply", about_origin)
    with pytest.raises(InputError, match=r"5\.ply.*camera"):
        split_backgrounds(backgrounds, "mm", 0.2)


def test_a_recipe_trains_on_hard_scans_rare_scans_and_backgrounds(backgrounds, tmp_path):
    data = {"backgrounds": str(backgrounds), "units": "mm", "cache": str(tmp_path / "cache"), "miner": "none"}
    data |= {"simulated_scans": 0, "hard_scans": 1, "rare_scans": 1, "background_scans": 1, "validation_scans": 1}
    settings = {"steps": 1, "batch_size": 2, "validations": 1, "learning_rate": 1e-6}
    settings |= {f"data.{key}": value for key, value in data.items()}
    best = loop.train(load_recipe("bolts-sensors", settings), tmp_path / "run", "cpu")
    assert Checkpoint.load(best).metadata.scores["validation"]["patch_recall"] > 0.75
    assert len(list((tmp_path / "cache").iterdir())) == 7


def test_the_identifying_network_has_the_same_gradients_in_training_as_in_use():
    torch.manual_seed(0)
    network = IdentifyNetwork(["none", "nut"]).double()
    rings = torch.rand(2, 2, 40, 48, dtype=torch.float64)
    gradients = []
    for is_training in (False, True):
        network.train(is_training).zero_grad()
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.eval()
        sum(each.square().sum() for each in network(rings, rings[:, 0, 0, :2]).values()).backward()
        gradients.append([each.grad.clone() for each in network.parameters()])
    torch.testing.assert_close(*gradients)
