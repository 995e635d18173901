"""Models on the CPU, and the GPU's code paths as far as they run without one."""

import base64
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import parser

from boltsight import Pipeline
from boltsight.errors import InputError
from boltsight.inference import Backend, Metadata, Model, gpu, shipped_model
from boltsight.inference.batching import Batcher
from boltsight.inference.driver import Card
from boltsight.inference.graph import disagreement
from boltsight.inference.model import part_graphs
from boltsight.inference.session import open_session
from boltsight.threads import parallel_map
from boltsight_training.simulator import Scanner, random_part, scan

GRAPH = """
<ir_version: 10, opset_import: ["" : 18]>
toy (float[batch, 5, 3] points, int32[batch, 5] indices) => (float[batch, 5, 2] logits)
<float[3, 2] weights = {1, 2, 3, 4, 5, 6}, float[5, 2] table = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}>
{
    mixed = MatMul(points, weights)
    looked_up = Gather(table, indices)
    logits = Add(mixed, looked_up)
}
"""
METADATA = Metadata("objects", ("a", "b"), {"points": 5})


def write(path, metadata=METADATA.to_json(), graph=GRAPH):  # noqa: B008
    model = parser.parse_model(graph)
    onnx.helper.set_model_props(model, {"boltsight": metadata} if metadata else {})
    onnx.save(model, path)
    return path


def batch(count):
    rng = np.random.default_rng(count)
    return {"points": rng.normal(size=(count, 5, 3)).astype("f4"), "indices": rng.integers(0, 5, (count, 5), "i4")}


def by_hand(inputs):
    return inputs["points"] @ np.arange(1.0, 7).reshape(3, 2) + np.arange(10.0).reshape(5, 2)[inputs["indices"]]


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "toy.onnx")


@pytest.fixture
def pretend_gpu(monkeypatch):
    """The driver answers, and whatever session is put in the returned list runs on bound host buffers."""
    sessions = []
    monkeypatch.setattr("boltsight.inference.graph.open_gpu_session", lambda *_: sessions[0])
    monkeypatch.setattr("boltsight.inference.graph.BoundRunner", lambda session: gpu.BoundRunner(session, "cpu"))
    return sessions


@pytest.mark.parametrize("count", [0, 1, 7])
def test_any_batch_size_and_dtype(path, count):
    inputs = batch(count)
    wide = {"points": inputs["points"].astype("f8")[::-1][::-1], "indices": inputs["indices"].astype("i8")}
    logits = Model(path, "objects", Backend("cpu")).run(wide)["logits"]
    assert logits.shape == (count, 5, 2)
    np.testing.assert_allclose(logits, by_hand(inputs), atol=1e-5)


@pytest.mark.parametrize("task", ["bolts", "objects"])
def test_an_item_of_a_shipped_model_does_not_depend_on_its_batch_or_thread(task):
    model = Model(None, task, Backend("cpu"))
    inputs = model.probe(3)
    together = model.run(inputs)
    alone = parallel_map(lambda i: model.run({name: array[i : i + 1] for name, array in inputs.items()}), range(3))
    for name, array in together.items():
        np.testing.assert_array_equal(array, np.concatenate([outputs[name] for outputs in alone]))


def test_shipped_models_are_small_and_use_only_operators_that_cuda_has():
    from boltsight_export.operators import check_operators

    paths = [shipped_model("bolts"), shipped_model("objects")]
    assert sum(path.stat().st_size for path in paths) < 25e6
    for path in paths:
        model = onnx.load(path)
        parts = part_graphs({entry.key: entry.value for entry in model.metadata_props}, path)
        for graph in (model, *map(onnx.load_from_string, parts.values())):
            check_operators(graph)


def test_a_damaged_part_is_named(tmp_path):
    model = onnx.load(shipped_model("bolts"))
    (entry,) = (each for each in model.metadata_props if each.key.endswith("search"))
    for text, complaint in ((entry.value[:4000], r"\(search\): not a usable"), ("*", "one of its networks is damaged")):
        entry.value = text
        onnx.save(model, tmp_path / "cut.onnx")
        with pytest.raises(InputError, match=complaint):
            Model(tmp_path / "cut.onnx", "bolts")


def test_a_session_starts_no_thread_that_could_spin(path):
    psutil = pytest.importorskip("psutil")
    before = {thread.id for thread in psutil.Process().threads()}
    session = open_session(path.read_bytes())
    session.run(None, batch(2))
    time.sleep(0.01)
    assert {thread.id for thread in psutil.Process().threads()} <= before


def test_metadata_comes_back(path):
    assert Model(path, "objects").metadata == METADATA


@pytest.mark.parametrize(
    ("metadata", "complaint"),
    [
        (None, "has no boltsight metadata"),
        ("{", "damaged"),
        ('{"format": 1}', "damaged"),
        (json.dumps({"format": 4}), "format 4 is newer"),
        (Metadata("bolts", (), {}).to_json(), "is a model for bolts, not for objects"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(tmp_path, metadata, complaint):
    with pytest.raises(InputError, match=complaint):
        Model(write(tmp_path / "toy.onnx", metadata), "objects")


def test_bad_files_and_inputs_are_named(tmp_path, path):
    with pytest.raises(InputError, match=r"absent\.onnx: No such file"):
        Model(tmp_path / "absent.onnx", "objects")
    (tmp_path / "cut.onnx").write_bytes(path.read_bytes()[:80])
    with pytest.raises(InputError, match=r"cut\.onnx: not a usable ONNX model"):
        Model(tmp_path / "cut.onnx", "objects")
    with pytest.raises(InputError, match="fixed but for the batch"):
        Model(write(tmp_path / "free.onnx", graph=GRAPH.replace("batch, 5", "batch, n")), "objects")
    with pytest.raises(InputError, match="takes items of"):
        Model(path, "objects").run({"points": np.zeros((1, 6, 3))})
    with pytest.raises(InputError, match="device must be"):
        Backend("gpu")


def test_without_a_gpu_auto_says_why_and_cuda_refuses(path, monkeypatch):
    def absent():
        raise gpu.NoGpu("no NVIDIA driver is installed")

    monkeypatch.setattr(gpu, "first_card", absent)
    model = Model(path, "objects")
    assert (model.provider, model.fallback) == ("cpu", "no NVIDIA driver is installed")
    with pytest.raises(InputError, match="device is 'cuda', but no NVIDIA driver"):
        Model(path, "objects", Backend("cuda"))


def test_a_provider_that_is_listed_but_does_not_load_is_not_taken_for_a_gpu(path, monkeypatch, capfd):
    if Model(path, "objects").provider != "cpu":
        pytest.skip("the CUDA provider loads here")
    monkeypatch.setattr(gpu, "first_card", lambda: Card("a GPU without its libraries", (8, 6), (13, 0)))
    with pytest.raises(InputError, match="device is 'cuda', but"):
        Model(path, "objects", Backend("cuda"))
    with pytest.raises(InputError, match="install TensorRT 10"):
        Model(path, "objects", Backend("cuda", tensorrt=True, cache_dir=path.parent))
    assert Model(path, "objects").provider == "cpu"
    assert os.environ["NVIDIA_TF32_OVERRIDE"] == "0"
    assert tuple(capfd.readouterr()) == ("", "")


def test_without_tensorrt_auto_takes_cuda(path, pretend_gpu, monkeypatch):
    def only_cuda(graph, sha256, inputs, backend):
        if backend.tensorrt:
            raise gpu.NoGpu("no TensorRT")
        return open_session(graph)

    monkeypatch.setattr("boltsight.inference.graph.open_gpu_session", only_cuda)
    model = Model(path, "objects", Backend(tensorrt=True))
    assert (model.provider, model.fallback) == ("cuda", "no TensorRT")


def test_a_gpu_that_gives_wrong_answers_is_not_used(path, tmp_path, pretend_gpu):
    wrong = write(tmp_path / "wrong.onnx", graph=GRAPH.replace("Add(", "Sub("))
    pretend_gpu.append(open_session(wrong.read_bytes()))
    model = Model(path, "objects")
    assert model.provider == "cpu"
    assert "differs from the CPU's" in model.fallback


def test_bound_buffers_pad_split_and_can_be_shared_by_threads(path, pretend_gpu):
    pretend_gpu.append(open_session(path.read_bytes()))
    model = Model(path, "objects", Backend("cuda"))
    model.warm_up()
    assert model.provider == "cuda"
    batches = [batch(count) for count in (1, 2, 8, 9, 32, 33, 70) * 5]
    with ThreadPoolExecutor(4) as pool:
        for inputs, outputs in zip(batches, list(pool.map(model.run, batches)), strict=True):
            np.testing.assert_allclose(outputs["logits"], by_hand(inputs), atol=1e-5)


def test_the_half_precision_graph_keeps_its_interface(path):
    half = gpu.to_half(path.read_bytes())
    assert {tensor.data_type for tensor in onnx.load_from_string(half).graph.initializer} == {onnx.TensorProto.FLOAT16}
    (logits,) = open_session(half).run(None, batch(4))
    assert logits.dtype == np.float32
    assert disagreement({"logits": logits}, {"logits": by_hand(batch(4))}) < 5e-3


def test_tensorrt_engines_are_kept_apart_by_model_gpu_and_precision(tmp_path):
    full, half = Backend(tensorrt=True, cache_dir=tmp_path), Backend(tensorrt=True, fp16=True, cache_dir=tmp_path)
    keys = [(full, "a" * 64, "H100"), (full, "b" * 64, "H100"), (full, "a" * 64, "Orin/NX"), (half, "a" * 64, "H100")]
    folders = {gpu.engine_cache(*key) for key in keys}
    assert len(folders) == 4
    assert {folder.parent for folder in folders} == {tmp_path / "tensorrt"}
    options = gpu.tensorrt_options(batch(0), False, tmp_path)
    assert options["trt_profile_max_shapes"] == "points:32x5x3,indices:32x5"


def test_callers_that_wait_for_the_device_share_its_next_batch():
    busy, free, counts = threading.Event(), threading.Event(), []

    def device(inputs, count):
        counts.append(count)
        busy.set()
        assert free.wait(10)
        return {"doubled": 2 * inputs["given"]}

    batcher = Batcher(device)
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(batcher, {"given": np.array([9])}, 1)]
        assert busy.wait(10)
        calls += [pool.submit(batcher, {"given": np.full(count, count)}, count) for count in (1, 2, 3)]
        while len(batcher._waiting) < 3:
            time.sleep(0.001)
        free.set()
    assert [call.result()["doubled"].tolist() for call in calls] == [[18], [2], [4, 4], [6, 6, 6]]
    assert counts == [1, 6]


def test_a_failed_batch_leaves_the_device_free():
    batcher = Batcher(lambda inputs, count: {"first": inputs["given"][:, 0]})
    with pytest.raises(IndexError):
        batcher({"given": np.zeros(1)}, 1)
    assert batcher({"given": np.ones((1, 2))}, 1)["first"] == [1]


def test_frames_that_share_a_devices_batches_give_the_bolts_that_each_gives_on_the_cpu(monkeypatch):
    """The device is the CPU behind a GPU's fixed shapes, padded batches and bound buffers."""
    parts = [random_part(np.random.default_rng(seed), "cover", "hex_head", "M12") for seed in range(3)]
    frames = [scan(part, Scanner(pitch=(0.5, 0.6)), np.random.default_rng(0)).points for part in parts]
    on_cpu = Pipeline("bolts", device="cpu")
    monkeypatch.setattr("boltsight.inference.graph.open_gpu_session", lambda graph, *_: open_session(graph))
    monkeypatch.setattr("boltsight.inference.graph.BoundRunner", lambda session: gpu.BoundRunner(session, "cpu"))
    batched = Pipeline("bolts", device="cuda")
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda points: batched.detect(points, "mm"), frames))
    for points, result in zip(frames, results, strict=True):
        got, want = (np.array([bolt.center for bolt in each.bolts]) for each in (result, on_cpu.detect(points, "mm")))
        assert len(got) == len(want) > 3
        assert np.linalg.norm(got[:, None] - want, axis=2).min(axis=0).max() < 0.05


def test_a_bolt_model_of_format_2_searches_with_its_fixed_shapes(tmp_path):
    model = onnx.load(shipped_model("bolts"))
    entries = {entry.key: entry.value for entry in model.metadata_props}
    search = onnx.load_from_string(part_graphs(entries, "")["search"])
    for port in (*search.graph.input, *search.graph.output):
        for length in port.type.tensor_type.shape.dim[-2:]:
            length.dim_value = int(length.dim_param.rpartition("_")[2])
    entries["boltsight.part.search"] = base64.b64encode(search.SerializeToString()).decode()
    entries["boltsight"] = json.dumps(json.loads(entries["boltsight"]) | {"format": 2})
    onnx.helper.set_model_props(model, entries)
    onnx.save(model, tmp_path / "old.onnx")
    rng = np.random.default_rng(0)
    seen = scan(random_part(rng, "cover", "hex_head", "M12"), Scanner(pitch=(0.5, 0.6)), rng)
    assert len(
        Pipeline("bolts", device="cpu", bolt_model=tmp_path / "old.onnx").detect(seen.points, "mm").bolts
    ) == len(seen.bolts)
