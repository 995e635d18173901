from dataclasses import replace

import numpy as np
import pytest
import trimesh
from objects.scenery import box, lathe, table

from boltsight import ObjectClassifier
from boltsight.cli.main import main
from boltsight.cloud import admit
from boltsight.errors import InputError
from boltsight.formats.ply import write_ply
from boltsight.inference import Backend
from boltsight.objects import ObjectDetector
from boltsight.objects.shapes import ShapeLayout
from boltsight_export import export_model
from boltsight_training.checkpoint import Checkpoint
from boltsight_training.loop import train
from boltsight_training.objects.evaluation import evaluate_model
from boltsight_training.objects.shapes import load_shapes
from boltsight_training.recipe import load_recipe

LAYOUT = ShapeLayout(128)
SMALL = {"points": 128, "centres": [48, 16, 8], "neighbours": 8, "widths": [16, 16, 32], "blocks": [0, 1, 0]}
QUICK = {"validations": 1, "precision": "fp32", "data.generated_shapes": 5}


def write_off(path, triangles):
    """As some of ModelNet's files are: no line break after OFF."""
    path.parent.mkdir(parents=True, exist_ok=True)
    corners = [" ".join(map(str, corner)) for corner in triangles.reshape(-1, 3)]
    faces = [f"3 {3 * i} {3 * i + 1} {3 * i + 2}" for i in range(len(triangles))]
    path.write_text("\n".join([f"OFF{len(corners)} {len(faces)} 0", *corners, *faces]) + "\n")


@pytest.fixture(scope="module")
def meshes(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("meshes"), np.random.default_rng(0)
    for split, count in (("train", 6), ("test", 3)):
        for i, scale in enumerate(rng.uniform(0.9, 1.1, count)):
            write_off(root / "slab" / split / f"{i}.off", scale * box((0.25, 0.15, 0.04)))
            write_off(root / "peg" / split / f"{i}.off", scale * lathe([0.03, 0.03], [0, 0.22]))
    return root


def trained(recipe, folder, settings):
    export_model(train(load_recipe(recipe, QUICK | settings), folder, "cpu"), folder / "model.onnx")
    return folder / "model.onnx"


def test_from_a_folder_for_each_class_to_names_in_a_scene(meshes, tmp_path):
    settings = {"start_from": None, "network": SMALL, "steps": 120, "batch_size": 12, "learning_rate": 0.004}
    model = trained(
        "objects-own", tmp_path, settings | {"data.path": str(meshes), "data.units": "m", "data.clutter": 0}
    )
    scores = evaluate_model(model, meshes, Backend("cpu"))
    assert (scores["shapes"], scores["by_class"], list(scores["by_points"])) == (
        6,
        {"peg": 1, "slab": 1},
        ["128", "64"],
    )
    points, _, _ = table(box((0.25, 0.15, 0.04), (-0.1, 0, 0), 20), lathe([0.03, 0.03], [0, 0.22], (0.2, 0, 0)))
    detector = ObjectDetector(model)
    assert [one.label for one in detector.detect(admit(points, "m"))] == ["slab", "peg"]
    assert [one.label for one in detector.detect(admit(3 * points, "m"))] == ["unknown", "unknown"]


def test_the_shipped_model_is_a_start_for_other_classes(meshes, tmp_path):
    news, recipe = [], load_recipe("objects-own", QUICK | {"steps": 1, "batch_size": 3, "data.path": str(meshes)})
    train(recipe, tmp_path, "cpu", report=news.append)
    assert news[0].endswith("differ: head.1.4.weight, head.1.4.bias")


def test_a_pupil_learns_from_its_teacher_and_only_from_one_with_its_inputs(meshes, tmp_path):
    settings = QUICK | {"start_from": None, "network": SMALL, "steps": 60, "batch_size": 12, "data.path": str(meshes)}
    settings |= {"learning_rate": 0.004, "data.views": 0, "data.sparse": 0}
    teacher = Checkpoint.load(path := train(load_recipe("objects-own", settings), tmp_path / "teacher", "cpu"))
    swapped = {name: teacher.weights[name][[1, 0, 2]] for name in ("head.1.4.weight", "head.1.4.bias")}
    replace(teacher, weights={**teacher.weights, **swapped}).save(path)
    settings |= {"data.teachers": [str(path)], "data.taught": 1}
    assert evaluate_model(trained("objects-own", tmp_path, settings), meshes, Backend("cpu"))["accuracy"] == 0
    with pytest.raises(InputError, match="a teacher must have its pupil's"):
        train(load_recipe("objects-own", settings | {"network": SMALL | {"neighbours": 6}}), tmp_path / "other", "cpu")


def test_the_papers_network_runs_in_the_runtime(meshes, tmp_path):
    settings = {"steps": 2, "batch_size": 4, "network.points": 64, "data.path": str(meshes)}
    classifier = ObjectClassifier(trained("objects-pointnet", tmp_path, settings))
    assert classifier.probabilities([np.eye(3)] * 3).sum(1) == pytest.approx([1, 1, 1])


def test_clusters_that_detect_saves_are_upright_training_shapes(tmp_path):
    write_ply(tmp_path / "scan.ply", table(box((0.2, 0.1, 0.15), heading=30))[0])
    saved = tmp_path / "classes" / "carton"
    assert (
        main(["detect", str(tmp_path / "scan.ply"), "--units", "m", "--task", "objects", "--clusters", str(saved)]) == 0
    )
    shapes = load_shapes(saved.parent, "train", LAYOUT, "m")
    np.testing.assert_allclose(shapes.extents_m, [[0.2, 0.1, 0.15]], atol=0.012)


@pytest.mark.parametrize("suffix", ["stl", "obj", "ply", "OFF"])
def test_mesh_formats_and_files_that_are_no_shapes(tmp_path, suffix):
    (tmp_path / "crate").mkdir()
    trimesh.creation.box((300, 200, 100)).export(tmp_path / "crate" / f"a.{suffix}")
    for litter in (".DS_Store", "._a.stl", "notes.md"):
        (tmp_path / "crate" / litter).write_text("?")
    np.testing.assert_allclose(load_shapes(tmp_path, "train", LAYOUT, "mm").extents_m, [[0.3, 0.2, 0.1]], atol=0.005)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a/x.off", "OFF\n3 1 0\n0 0 0\n", r"x\.off: not a readable mesh"),
        ("a/x.off", "OFF\n3 1 0\n0 0 0\n0 0 0\n0 0 0\n3 0 1 2\n", "has no surface"),
        ("a/x.xyz", "1 2 3\n4 5 6\n", "has 2 valid points"),
        ("a/x.md", "", "holds no mesh or cloud"),
        ("unknown/x.xyz", "", "label of things of no class"),
        ("x.xyz", "", "nor a folder for each class"),
        ("train.npz", "no archive", "expected an .npz"),
    ],
)
def test_bad_data_names_its_file_and_cause(tmp_path, name, text, cause):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        load_shapes(tmp_path, "train", LAYOUT)


def test_validation_holds_back_some_of_each_class(meshes):
    shapes = load_shapes(meshes, "train", LAYOUT)
    assert len(shapes.labels) == 12
    assert shapes.labels[shapes.validation_rows(0.01)].tolist() == [0, 1]
    assert len(shapes.validation_rows(0.99)) == 10
