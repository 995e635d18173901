"""These need an NVIDIA GPU. Where the driver offers one, a provider that does not load is a failure."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from boltsight.errors import InputError
from boltsight.inference import Backend, Model, shipped_model
from boltsight.inference.driver import NoGpu, first_card
from boltsight.inference.graph import disagreement
from boltsight.inference.session import open_session, session_options
from boltsight.pipeline import Pipeline
from boltsight.stream.demo import sound_scan

try:
    first_card()
except NoGpu as reason:
    pytestmark = pytest.mark.skip(reason=f"needs a GPU: {reason}")

both_tasks = pytest.mark.parametrize("task", ["bolts", "objects"])


@both_tasks
@pytest.mark.parametrize(("fp16", "tolerance"), [(False, 1e-3), (True, 5e-2)])
def test_cuda_gives_the_cpus_output_at_every_batch_size_from_several_threads(task, fp16, tolerance):
    on_gpu, on_cpu = Model(None, task, Backend("cuda", fp16=fp16)), Model(None, task, Backend("cpu"))
    on_gpu.warm_up()
    assert on_gpu.provider == "cuda"
    batches = [on_cpu.probe(count) for count in (1, 3, 8, 20, 40)]
    with ThreadPoolExecutor(4) as pool:
        for inputs, outputs in zip(batches, pool.map(on_gpu.run, batches), strict=True):
            assert disagreement(outputs, on_cpu.run(inputs)) < tolerance


@both_tasks
def test_only_shape_arithmetic_is_left_to_the_cpu(task, tmp_path):
    probe = Model(None, task, Backend("cuda")).probe(2)
    options = session_options()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = open_session(shipped_model(task).read_bytes(), ["CUDAExecutionProvider"], options)
    session.run(None, probe)
    nodes = [event["args"] for event in json.loads((tmp_path / session.end_profiling()).read_text())]
    sizes = {"CPUExecutionProvider": [], "CUDAExecutionProvider": []}
    for node in filter(lambda node: "output_size" in node, nodes):
        sizes[node["provider"]].append(int(node["output_size"]))
    assert sizes["CUDAExecutionProvider"]
    assert max(sizes["CPUExecutionProvider"], default=0) <= 64


@pytest.mark.parametrize("fp16", [False, True])
def test_a_frame_has_the_same_bolts_on_the_gpu_and_again(fp16):
    points, on_gpu = sound_scan().points, Pipeline(device=Backend("cuda", fp16=fp16))
    first, again = on_gpu.detect(points, "mm"), on_gpu.detect(points, "mm")
    expected = Pipeline(device="cpu").detect(points, "mm")
    assert first.bolts == again.bolts
    assert len(first.bolts) == len(expected.bolts) > 0
    for bolt in expected.bolts:
        assert min(np.linalg.norm(np.subtract(bolt.center, other.center)) for other in first.bolts) < 0.05


@both_tasks
def test_tensorrt_gives_the_cpus_output_and_keeps_its_engine(task, tmp_path):
    try:
        model = Model(None, task, Backend("cuda", tensorrt=True, cache_dir=tmp_path))
    except InputError as error:
        if "install TensorRT" not in str(error):
            raise
        pytest.skip(f"needs TensorRT: {error}")
    assert model.provider == "tensorrt"
    assert disagreement(model.run(model.probe(5)), Model(None, task, Backend("cpu")).run(model.probe(5))) < 1e-2
    assert list(tmp_path.rglob("*.engine"))
