"""Models, recipes and checkpoints from before the search was learnt."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from boltsight import Pipeline
from boltsight.bolts.finder import Finder
from boltsight.inference import Backend, Model
from boltsight_export import export_model
from boltsight_training import loop
from boltsight_training.bolts.scoring import match
from boltsight_training.checkpoint import Checkpoint, load_start
from boltsight_training.recipe import load_recipe
from boltsight_training.simulator import Scanner, random_part, scan

MODEL, RECIPE = Path(__file__).parents[1] / "released/bolts.onnx", Path(__file__).with_name("version-1.yaml")


def scanned(kind):
    rng = np.random.default_rng(0)
    return scan(random_part(rng, "cover", kind, "M12"), Scanner(pitch=(0.5, 0.6)), rng)


def kinds_found(model, seen):
    bolts = Pipeline("bolts", device="cpu", bolt_model=model).detect(seen.points, "mm").bolts
    return [each.said and each.said.kind for each in match(seen.bolts, bolts)]


@pytest.mark.parametrize("kind", ["hex_head", "nut", "socket_cap"])
def test_a_model_still_finds_its_kinds(kind):
    seen = scanned(kind)
    assert kinds_found(MODEL, seen) == [kind] * len(seen.bolts)


@pytest.mark.parametrize(("shipped_logit", "kind"), [(-5, "nut"), (-25, None)])
def test_it_overrules_the_shipped_models_doubt_but_not_its_certainty(monkeypatch, shipped_logit, kind):
    find = Finder.find

    def doubted(*args, **options):
        return [replace(each, logit=shipped_logit) for each in find(*args, **options) if each.logit > 0]

    monkeypatch.setattr(Finder, "find", doubted)
    assert set(kinds_found(MODEL, scanned("nut"))) == {kind}


def test_a_checkpoint_exports_and_its_own_judgement_counts(tmp_path):
    """This one was fine-tuned to call nothing a bolt."""
    start = load_start(str(MODEL), "bolts")
    weights = {name: each for name, each in start.weights.items() if not name.startswith("parts.")}
    weights["heads.kind.3.bias"] = torch.tensor([100.0, 0, 0, 0])
    examples = {name: torch.tensor(each) for name, each in Model(MODEL, "bolts", Backend("cpu")).probe(2).items()}
    Checkpoint(start.metadata, weights, examples).save(tmp_path / "best.pt")
    export_model(tmp_path / "best.pt", tmp_path / "own.onnx")
    assert Model(tmp_path / "own.onnx", "bolts").metadata.format == 1
    assert set(kinds_found(tmp_path / "own.onnx", scanned("nut"))) == {None}


def test_a_recipe_trains_on_from_such_a_model_with_the_shipped_search(tmp_path):
    small = {"data.simulated_scans": 1, "data.validation_scans": 1, "data.cache": str(tmp_path / "cache")}
    settings = {"start_from": str(MODEL), "steps": 1, "batch_size": 4, "validations": 1, "learning_rate": 1e-6}
    best = loop.train(load_recipe(RECIPE, small | settings), tmp_path / "run", "cpu")
    scores = Checkpoint.load(best).metadata.scores["validation"]
    assert min(scores["proposed"], scores["patch_recall"], scores["miou"]) > 0.75
