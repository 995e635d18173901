from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from training.toy import ToyJob, ToyNetwork, toy_recipe

from boltsight.cli.main import main
from boltsight.errors import InputError
from boltsight.inference import Model
from boltsight_export import export_model
from boltsight_training import loop
from boltsight_training.checkpoint import Checkpoint, load_start
from boltsight_training.job import job_type

TWISTS = {
    "differs from PyTorch": lambda logits: logits + (0.5 if torch.compiler.is_exporting() else 0.0),
    "uses Atan": torch.atan,
}


def test_one_file_with_metadata_the_same_answers_and_every_weight(tmp_path, toy):
    best = loop.train(toy_recipe(data={"path": str(tmp_path / "private" / "scans")}), tmp_path / "run")
    path = tmp_path / "out" / "toy.onnx"
    assert main(["export", str(best), "-o", str(path)]) == 0
    assert list(path.parent.iterdir()) == [path]
    assert b"private" not in path.read_bytes()
    assert b"toy.py" not in path.read_bytes()
    onnx.checker.check_model(path)

    model, checkpoint = Model(path, "objects"), Checkpoint.load(best)
    assert (model.metadata.classes, model.metadata.preprocessing) == (("flat", "round"), {"points": 32})
    assert model.metadata.scores == checkpoint.metadata.scores
    unseen = ToyJob(toy_recipe(), "cpu").batch(np.random.default_rng(1234))
    labels = unseen.pop("labels")
    assert np.mean(model.run(unseen)["logits"].argmax(axis=1) == labels) > 0.9

    recovered = load_start(str(path), "objects").weights
    assert recovered.keys() == checkpoint.weights.keys()
    assert all(torch.equal(recovered[name], tensor) for name, tensor in checkpoint.weights.items())
    tuned = loop.train(toy_recipe(start_from=str(path), steps=1, learning_rate=1e-6), tmp_path / "tuned")
    assert Checkpoint.load(tuned).metadata.scores["validation"]["accuracy"] > 0.9


def test_checkpoints_are_averaged_and_stored_in_half_the_bytes(tmp_path, toy):
    runs = [loop.train(toy_recipe(steps=steps), tmp_path / str(steps)) for steps in (1, 9)]
    assert main(["export", *map(str, runs), "--half", "-o", str(tmp_path / "mean.onnx")]) == 0
    first, second = (Checkpoint.load(run).weights for run in runs)
    stored = load_start(str(tmp_path / "mean.onnx"), "objects").weights
    for name in (name for name, weights in stored.items() if weights.ndim > 1):
        assert torch.equal(stored[name], ((first[name] + second[name]) / 2).half())
    replace(Checkpoint.load(runs[0]), weights={}).save(runs[0])
    with pytest.raises(InputError, match="another network"):
        export_model(runs, tmp_path / "mean.onnx")


@pytest.mark.parametrize("complaint", TWISTS)
def test_a_model_that_differs_or_would_leave_the_gpu_is_not_written(tmp_path, toy, monkeypatch, complaint):
    best, forward = loop.train(toy_recipe(steps=1), tmp_path), ToyNetwork.forward
    monkeypatch.setattr(ToyNetwork, "forward", lambda self, **inputs: TWISTS[complaint](forward(self, **inputs)))
    (tmp_path / "toy.onnx").write_text("the deployed model")
    with pytest.raises(InputError, match=complaint):
        export_model(best, tmp_path / "toy.onnx")
    assert (tmp_path / "toy.onnx").read_text() == "the deployed model"


@pytest.mark.parametrize("task", ["bolts", "objects"])
def test_a_shipped_model_holds_all_that_fine_tuning_needs(task):
    start = load_start("shipped", task)
    network = job_type(task).build_network(start.metadata.recipe["network"], start.metadata.classes)
    assert start.copy_into(network) == []
    model = Model(None, task)
    inputs = model.probe(2)
    with torch.no_grad():
        outputs = network.eval()(**{name: torch.tensor(array) for name, array in inputs.items()})
    for name, array in model.run(inputs).items():
        expected = outputs[name] if isinstance(outputs, dict) else outputs
        np.testing.assert_allclose(array, expected, atol=2e-3 * np.abs(array).max())
