import json
import subprocess
import sys

import pytest
import torch
from training.toy import toy_recipe

from boltsight.cli.main import main
from boltsight.errors import InputError
from boltsight_training import loop
from boltsight_training.checkpoint import Checkpoint
from boltsight_training.optimizers import build_optimizer
from boltsight_training.recipe import SHIPPED, load_recipe

pytestmark = pytest.mark.usefixtures("toy")


class Killed(Exception):
    pass


def weights(folder, name="last.pt"):
    return Checkpoint.load(folder / name).weights


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(("precision", "optimizer"), [("fp32", "adamw"), ("bf16", "adamw"), ("fp32", "muon")])
def test_it_learns(tmp_path, precision, optimizer):
    best = Checkpoint.load(loop.train(toy_recipe(precision=precision, optimizer=optimizer), tmp_path))
    assert best.metadata.scores["validation"]["accuracy"] > 0.95
    assert best.run is None
    assert [line["step"] for line in log(tmp_path)] == [10, 20, 30, 40]


def test_muon_steps_alike_in_every_direction_and_goes_on_from_its_state():
    def stepped(state=None):
        torch.manual_seed(0)
        layer = torch.nn.Linear(48, 32)
        optimizer, before = build_optimizer(layer, "muon", 0.0), layer.weight.detach().clone()
        if state:
            optimizer.load_state_dict(state)
        layer(torch.randn(256, 48) * torch.linspace(0.2, 3, 48)).square().sum().backward()
        optimizer.step()
        return layer.weight.detach() - before, optimizer.state_dict()

    step, state = stepped()
    sizes, momentum = (
        torch.linalg.svdvals(step),
        next(s["momentum"] for s in state["state"].values() if "momentum" in s).clone(),
    )
    assert sizes.max() < 2 * sizes.min()
    (later,) = (each["momentum"] for each in stepped(state)[1]["state"].values() if "momentum" in each)
    assert torch.allclose(later, 1.95 * momentum, rtol=1e-4)


def test_the_seed_decides_the_weights(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        loop.train(toy_recipe(seed=seed), tmp_path / name, "cpu")
    assert same(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert not same(weights(tmp_path / "a"), weights(tmp_path / "c"))


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path):
    def kill(news):
        if not isinstance(news, str) and news.step >= 20:
            raise Killed

    loop.train(toy_recipe(), tmp_path / "whole", "cpu")
    with pytest.raises(Killed):
        loop.train(toy_recipe(), tmp_path / "broken", "cpu", report=kill)
    with pytest.raises(InputError, match="already holds a run"):
        loop.train(toy_recipe(), tmp_path / "broken")
    with pytest.raises(InputError, match="another learning_rate"):
        loop.train(toy_recipe(learning_rate=0.1), tmp_path / "broken", resume=True)
    loop.train(toy_recipe(), tmp_path / "broken", "cpu", resume=True)
    assert same(weights(tmp_path / "whole"), weights(tmp_path / "broken"))
    assert len(log(tmp_path / "broken")) == 4


def test_the_best_checkpoint_is_chosen_by_validation(tmp_path, toy, monkeypatch):
    scores = iter([0.2, 0.9, 0.5, float("nan")])
    monkeypatch.setattr(toy, "validate", lambda job, network: {"first": next(scores), "second": 0.0})
    assert Checkpoint.load(loop.train(toy_recipe(), tmp_path)).metadata.scores["step"] == 20
    assert not same(weights(tmp_path, "best.pt"), weights(tmp_path))


def test_a_time_limit_compresses_the_schedule(tmp_path, monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(clock))}))
    loop.train(toy_recipe(steps=10**6, max_minutes=1), tmp_path)
    assert [line["step"] for line in log(tmp_path)] == [15, 30, 45, 60]
    assert Checkpoint.load(tmp_path / "last.pt").run["optimizer"]["param_groups"][0]["lr"] < 0.05 / 100


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path, toy, monkeypatch):
    loss = toy.loss
    monkeypatch.setattr(toy, "loss", lambda *arguments: loss(*arguments) * float("inf"))
    with pytest.raises(InputError, match="lower learning_rate"):
        loop.train(toy_recipe(), tmp_path)
    assert not (tmp_path / "best.pt").exists()


def test_fine_tuning_inherits_the_network_and_renews_a_head_that_does_not_fit(tmp_path):
    start = loop.train(toy_recipe(network={"width": 12}), tmp_path / "first")
    news = []
    recipe = toy_recipe(start_from=str(start), data={"classes": ["a", "b", "c"]}, steps=1, learning_rate=1e-9)
    tuned = Checkpoint.load(loop.train(recipe, tmp_path / "second", report=news.append))
    torch.testing.assert_close(tuned.weights["lift.weight"], Checkpoint.load(start).weights["lift.weight"])
    assert tuned.weights["head.weight"].shape == (3, 12)
    assert "head.weight" in news[0]
    with pytest.raises(InputError, match="tensors fit"):
        loop.train(toy_recipe(start_from=str(start), network={"width": 5}), tmp_path / "third")


def test_bad_checkpoints_are_refused(tmp_path):
    best = loop.train(toy_recipe(steps=1), tmp_path)
    torch.save({**torch.load(best), "format": 2}, tmp_path / "newer.pt")
    with pytest.raises(InputError, match="format 2 is newer"):
        Checkpoint.load(tmp_path / "newer.pt")
    for content in (best.read_bytes()[:900], b"", b"task: bolts"):
        (tmp_path / "bad.pt").write_bytes(content)
        with pytest.raises(InputError, match="not a boltsight checkpoint"):
            Checkpoint.load(tmp_path / "bad.pt")


@pytest.mark.parametrize("name", [path.stem for path in SHIPPED.glob("*.yaml")])
def test_shipped_recipes_load_by_name(name):
    assert load_recipe(name, {"steps": 3}).steps == 3


def test_an_override_of_null_restores_the_default():
    recipe = load_recipe("objects", {"clip_norm": None, "data.views": None, "network.widths": [8, 8, 8]})
    assert (recipe.clip_norm, "views" in recipe.data, recipe.network["widths"]) == (None, False, [8, 8, 8])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("task: bolts\nsteps: 5\nstepz: 1", "line 3: stepz.*did you mean steps"),
        ("task: bolts\nsteps: 5\nsteps: 6", "steps is set twice"),
        ("task: bolts\nsteps: 0", "steps.*greater than 0"),
        ("version: 2\nnovelty: 1", "newer than this release"),
        ("[", "line"),
    ],
)
def test_bad_recipes_are_refused(tmp_path, text, complaint):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(InputError, match=complaint):
        load_recipe(tmp_path / "recipe.yaml")


def test_the_command_applies_flags_and_shows_progress(tmp_path, capsys):
    (tmp_path / "toy.yaml").write_text("task: objects\nsteps: 500\nlearning_rate: 1e-2\nnetwork: {width: 4}")
    words = ["train", str(tmp_path / "toy.yaml"), "-o", str(tmp_path / "run"), "--steps", "10"]
    assert main([*words, "--set", "network.width=6", "--data", "scans"]) == 0
    assert "accuracy" in capsys.readouterr().err
    recipe = Checkpoint.load(tmp_path / "run" / "best.pt").metadata.recipe
    assert (recipe["steps"], recipe["learning_rate"], recipe["network"]) == (10, 0.01, {"width": 6})
    assert recipe["data"] == {"path": "scans"}
    assert main([*words, "--set", "width"]) == 2


def test_without_torch_the_commands_say_how_to_get_it():
    code = """if True:
        import sys
        sys.modules["torch"] = None
        from boltsight.cli.main import main
        commands = ("train bolts -o run", "export best.pt -o model.onnx")
        print([main(command.split()) for command in commands])
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "[2, 2]"
    assert done.stderr.count("pip install '.[train]'") == 2
