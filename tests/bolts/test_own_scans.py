import numpy as np
import pytest
import torch

from boltsight import InputError, Pipeline
from boltsight.bolts.crops import Preprocessing
from boltsight.formats.labelled import write_labelled
from boltsight.inference import Backend
from boltsight_export import export_model
from boltsight_training import loop
from boltsight_training.bolts import ablation
from boltsight_training.bolts.evaluation import evaluate_scans
from boltsight_training.bolts.examples import ANSWERS, stack
from boltsight_training.bolts.job import BoltJob
from boltsight_training.bolts.labelled import labelled_shards
from boltsight_training.bolts.simulated import scan_examples
from boltsight_training.recipe import load_recipe
from boltsight_training.simulator import Scanner, random_part, scan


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
    best = loop.train(load_recipe("bolts-own", {**settings, "batch_size": 4}), tmp_path / "run", "cpu")
    export_model(best, tmp_path / "own.onnx")
    own = Pipeline("bolts", device="cpu", bolt_model=tmp_path / "own.onnx")
    assert own.models["bolts"].metadata.scores["validation"]["miou"] > 0.9
    assert len(own.detect(scans[0].points, "mm").bolts) == len(scans[0].bolts)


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
        labelled_shards(tmp_path, "mm", 0.2, Preprocessing(), 0)


def test_units_are_not_guessed(folder):
    with pytest.raises(InputError, match="units"):
        evaluate_scans(None, folder, Backend("cpu"), None)


def test_the_network_ignores_the_sign_of_normals():
    crops = stack(scan_examples(np.random.default_rng(2), Preprocessing())[-2:])
    inputs = {name: torch.from_numpy(array) for name, array in crops.items() if name not in ANSWERS}
    inputs = {name: each.float() if each.is_floating_point() else each.int() for name, each in inputs.items()}
    network = BoltJob.build_network({}, BoltJob.classes).eval()
    flipped = inputs | {"normals": inputs["normals"] * torch.randint(2, (2, 2048, 1)).mul(2).sub(1)}
    torch.testing.assert_close(network(**flipped), network(**inputs))


def test_the_ablation_trains_on_simulated_crops_and_makes_its_table(tmp_path, monkeypatch):
    monkeypatch.setattr(ablation, "VARIANTS", {"PointNet": ablation.VARIANTS["PointNet"] | {"width": 4}})
    small = {"steps": 2, "batch_size": 4, "data.simulated_scans": 1, "data.validation_scans": 1}
    header, _, row = ablation.table(tmp_path, small)
    name, *scores = row.strip("| ").split(" | ")
    assert (name, len(scores)) == ("PointNet", header.count("|") - 2)
    assert 0 < float(scores[0]) < 100
