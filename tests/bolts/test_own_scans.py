from dataclasses import replace

import numpy as np
import pytest
import torch

from boltsight import InputError, Pipeline
from boltsight.bolts.segment.crops import Preprocessing
from boltsight.formats.labelled import write_labelled
from boltsight.formats.ply import write_ply
from boltsight.inference import Backend, Model
from boltsight_export import export_model
from boltsight_training import loop
from boltsight_training.bolts import ablation
from boltsight_training.bolts.evaluation import evaluate_scans
from boltsight_training.bolts.job import BoltJob
from boltsight_training.bolts.labelled import labelled_scans
from boltsight_training.bolts.raw_crops import RawCropStage, raw_crop
from boltsight_training.recipe import load_recipe
from boltsight_training.simulator import Part, Scanner, pose, random_part, scan
from boltsight_training.simulator.solids import box, cylinder, ellipsoid, placed


@pytest.fixture(scope="module")
def scans():
    rngs = map(np.random.default_rng, range(3))
    return [scan(random_part(rng, "cover", "hex_head", "M12"), Scanner(pitch=(0.7, 0.7)), rng) for rng in rngs]


@pytest.fixture
def folder(scans, tmp_path):
    """One scan in the paper's text rows, and the others as PLY."""
    first, *others = scans
    (tmp_path / "scans").mkdir()
    np.savetxt(tmp_path / "scans/0.txt", np.c_[first.points, np.zeros_like(first.points), first.instance == 0], "%.3f")
    for number, seen in enumerate(others, 1):
        write_labelled(tmp_path / f"scans/{number}.ply", seen.points, seen.instance > 0)
    return tmp_path / "scans"


def test_own_scans_lead_to_a_model_that_the_runtime_uses(scans, folder, tmp_path):
    settings = {"data.path": str(folder), "data.units": "mm", "data.simulated_scans": 0, "steps": 3, "validations": 1}
    best = loop.train(
        load_recipe("bolts-own", {**settings, "batch_size": 4, "learning_rate": 1e-5}), tmp_path / "run", "cpu"
    )
    export_model(best, tmp_path / "own.onnx")
    own = Pipeline("bolts", device="cpu", bolt_model=tmp_path / "own.onnx")
    assert own.models["bolts"].metadata.scores["validation"]["miou"] > 0.9
    assert len(own.detect(scans[0].points, "mm").bolts) == len(scans[0].bolts)


def wing_nuts(seed):
    """A scan of six wing nuts, which the simulator does not have; their middles; and each point's label."""
    rng = np.random.default_rng(seed)
    wings = [ellipsoid(11, 1.6).at(pose(side * 8, 0, 9, roll=90)) for side in (-1, 1)]
    places = [
        pose(*rng.uniform(-5, 5, 2)) @ pose(x, y) @ pose(yaw=rng.uniform(0, 180))
        for x in (-50, 0, 50)
        for y in (-25, 25)
    ]
    solids = [replace(each, instance=1) for place in places for each in placed([cylinder(12, 0, 8), *wings], place)]
    part = Part("wings", (box(170, 120, -10, 0), *solids), (), (), (170, 120), 27)
    seen = scan(part, Scanner(pitch=(0.6, 0.6), toward_deg=rng.uniform(0, 360), heading_deg=rng.uniform(0, 360)), rng)
    return seen.points, np.array([place[:2, 3] for place in places]), 1.0 + seen.instance


def test_labelled_scans_teach_a_kind_that_the_shipped_model_does_not_know(scans, tmp_path):
    (tmp_path / "scans").mkdir()
    for seed in range(4):
        points, _, labels = wing_nuts(seed)
        write_ply(tmp_path / f"scans/{seed}.ply", points, scalar_label=labels.astype(np.float32))
    data = {"path": str(tmp_path / "scans"), "units": "mm", "kinds": {"wing_nut": 2}, "cache": str(tmp_path / "cache")}
    data |= {"simulated_scans": 24}
    recipe = load_recipe("bolts-own", {"data": data, "steps": 100, "batch_size": 4, "validations": 1})
    export_model(loop.train(recipe, tmp_path / "run", "cpu"), tmp_path / "own.onnx")

    points, middles, labels = wing_nuts(99)
    assert Pipeline("bolts", device="cpu").detect(points, "mm").bolts == []
    own = Pipeline("bolts", device="cpu", bolt_model=tmp_path / "own.onnx")
    result = own.detect(points, "mm")
    assert [(bolt.kind, bolt.size) for bolt in result.bolts] == [("wing_nut", None)] * 6
    centers = np.array([bolt.center[:2] for bolt in result.bolts])
    assert np.linalg.norm(centers[:, None] - middles, axis=2).min(axis=0).max() < 3
    assert np.mean((result.labels()["bolt"] > 0)[labels == 2]) > 0.9
    assert [bolt.kind for bolt in own.detect(scans[0].points, "mm").bolts].count("hex_head") == len(scans[0].bolts)


def test_a_kind_whose_label_is_in_no_scan_is_refused(folder):
    with pytest.raises(InputError, match="label 5, which stands for rivet"):
        labelled_scans(folder, "mm", {"rivet": 5}, 0.2, 0)


def test_evaluate_counts_found_missed_and_false(scans, tmp_path):
    seen = scans[0]
    # The labels deny one real bolt, and claim one on the bare floor.
    floor = np.linalg.norm(seen.points - seen.points[seen.points[:, 2].argsort()[2000]], axis=1) < 9
    write_labelled(tmp_path / "scan.ply", seen.points, (seen.instance > 1) | floor)
    scores = evaluate_scans(None, tmp_path, Backend("cpu"), "mm")
    assert (scores["found"], scores["missed"], scores["false"]) == (len(seen.bolts) - 1, 1, 1)
    assert 0.5 < scores["bolt_iou"] < 0.9 < scores["oa"]


def test_labels_the_wrong_way_round_are_refused(scans, tmp_path):
    for number, seen in enumerate(scans):
        write_labelled(tmp_path / f"{number}.ply", seen.points, seen.instance == 0)
    with pytest.raises(InputError, match="label 0"):
        labelled_scans(tmp_path, "mm", {}, 0.2, 0)


def test_units_are_not_guessed(folder):
    with pytest.raises(InputError, match="units"):
        evaluate_scans(None, folder, Backend("cpu"), None)


def test_the_network_ignores_the_sign_of_normals():
    inputs = {name: torch.tensor(array) for name, array in Model(None, "bolts").probe(2).items()}
    network = BoltJob.build_network({}, ["none"]).eval()
    signs = torch.randint(2, (*inputs["normals"].shape[:2], 1)).mul(2).sub(1)
    flipped = inputs | {"normals": inputs["normals"] * signs}
    torch.testing.assert_close(network(**flipped), network(**inputs))


def test_a_raw_crop_is_neither_centred_nor_upright_and_comes_without_its_seat():
    stage = RawCropStage(Preprocessing())
    crops = [stage.records(rng, raw_crop(rng))[0] for rng in map(np.random.default_rng, range(12))]
    middles = np.array([crop["points"][crop["labels"] == 1, :2].mean(axis=0) for crop in crops])
    leans_deg = [np.degrees(np.arccos(np.median(crop["normals"][:, 2]))) for crop in crops]
    assert np.linalg.norm(middles, axis=1).mean() > 0.4
    assert 15 < np.mean(leans_deg) < 50
    assert all("evidence" not in crop for crop in crops)


def test_a_raw_crop_is_scored_on_all_its_points_too():
    stage = RawCropStage(Preprocessing())
    seen = max(map(raw_crop, map(np.random.default_rng, range(3))), key=lambda each: len(each.points))
    batch = {name: torch.from_numpy(each).long() for name, each in stage.records(None, seen)[0].items()}
    assert stage.scores({"labels": batch["labels"]}, batch)["miou_of_all"] > 0.9
    all_bolt = stage.scores({"labels": torch.ones(2048)}, batch)
    assert all_bolt["miou_of_all"] == pytest.approx(seen.is_bolt.mean() / 2)


def test_the_ablation_trains_on_raw_crops_and_makes_its_table(tmp_path, monkeypatch):
    monkeypatch.setattr(ablation, "VARIANTS", {"PointNet": ablation.VARIANTS["PointNet"] | {"width": 4}})
    small = {"steps": 30, "batch_size": 4, "data.training_crops": 1, "data.test_crops": 1}
    header, _, row = ablation.table(tmp_path, range(2), small)
    name, *scores = row.strip("| ").split(" | ")
    assert (name, len(scores)) == ("PointNet", header.count("|") - 2)
    mean, spread = map(float, scores[0].split(" ± "))
    assert 0 < spread < mean < 100
