import json
import subprocess
import sys

import numpy as np
from inspection.plates import plate

from boltsight.formats.labelled import write_labelled
from boltsight.formats.ply import write_ply
from boltsight.inference import shipped_model
from boltsight_training.simulator import Scanner, scan

WITHOUT_THE_TRAIN_EXTRA = """
import sys
sys.modules.update(torch=None, onnx=None, onnxscript=None, scipy=None)  # which makes each import of them fail
from boltsight.cli.main import main
sys.exit(main())
"""


def evaluate(data, task, *flags):
    words = ["evaluate", data, "--task", task, "--model", shipped_model(task), "--device", "cpu", "--json", *flags]
    done = subprocess.run([sys.executable, "-c", WITHOUT_THE_TRAIN_EXTRA, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_bolt_model_is_scored_without_torch(tmp_path):
    seen = scan(plate(), Scanner(pitch=(0.7, 0.7)), np.random.default_rng(0))
    write_labelled(tmp_path / "plate.ply", seen.points, seen.instance > 0)
    scores = evaluate(tmp_path, "bolts", "--units", "mm")
    assert (scores["found"], scores["missed"], scores["false"]) == (6, 0, 0)


def test_an_object_model_is_scored_without_torch(tmp_path):
    height, angle = np.random.default_rng(0).random((2, 2000)) * [[1], [2 * np.pi]]
    radius = np.sqrt(height) / 2
    (tmp_path / "cone").mkdir()
    write_ply(tmp_path / "cone/0.ply", np.c_[radius * np.cos(angle), radius * np.sin(angle), -3 * radius])
    scores = evaluate(tmp_path, "objects")
    assert (scores["shapes"], scores["by_class"]) == (1, {"cone": 1})
