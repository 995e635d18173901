"""Running a model on an NVIDIA GPU."""

import contextlib
import functools
import io
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from boltsight.inference.backend import Backend
from boltsight.inference.driver import NoGpu, first_card
from boltsight.inference.session import FATAL_ONLY, Arrays, blank_arrays, open_session, session_options

#: Every batch is padded to one of these, so that no live frame meets a shape for the first time.
BATCH_SIZES = (1, 8, 32)

_CUDA, _TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"


def open_gpu_session(graph: bytes, sha256: str, inputs: Arrays, backend: Backend) -> ort.InferenceSession:
    """A session on the provider that `backend` asks for, or NoGpu. `inputs` gives the shapes."""
    card = first_card()
    if card.too_old:
        raise NoGpu(card.too_old)
    wanted = _TENSORRT if backend.tensorrt else _CUDA
    if wanted not in ort.get_available_providers():
        raise NoGpu(f"this build of ONNX Runtime has no {wanted}")
    missing = _load_libraries()
    providers: list[tuple[str, dict[str, Any]]] = [(_CUDA, {"use_tf32": 0})]
    if backend.tensorrt:
        cache = engine_cache(backend, sha256, card.name)
        cache.mkdir(parents=True, exist_ok=True)
        providers.insert(0, (_TENSORRT, tensorrt_options(inputs, backend.fp16, cache)))
    elif backend.fp16:
        graph = to_half(graph)
    remedy = "install TensorRT 10 on LD_LIBRARY_PATH" if backend.tensorrt else "install the `cuda` extra"
    try:
        session = open_session(graph, providers)
    except RuntimeError as error:
        if not (backend.tensorrt and "TensorRT libraries" in str(error)):
            raise
        raise NoGpu(f"{wanted} did not load: {remedy}") from error
    # ONNX Runtime leaves out a CUDA provider that does not load, and raises nothing.
    if session.get_providers()[0] != wanted:
        raise NoGpu(f"{wanted} did not load: {remedy}{f' ({missing})' if missing else ''}")
    return session


def engine_cache(backend: Backend, sha256: str, gpu: str) -> Path:
    """The folder for TensorRT's engines. An engine is stale for any other model, GPU, runtime or precision."""
    root = backend.cache_dir or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "boltsight")
    key = f"{sha256[:16]}-{gpu}-ort{ort.__version__}-{'fp16' if backend.fp16 else 'fp32'}"
    return root / "tensorrt" / re.sub(r"[^\w.-]+", "_", key)


def tensorrt_options(inputs: Arrays, fp16: bool, cache: Path) -> dict[str, Any]:
    def shapes(count: int) -> str:
        return ",".join(f"{name}:{'x'.join(map(str, (count, *array.shape[1:])))}" for name, array in inputs.items())

    return {
        "trt_fp16_enable": fp16,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(cache),
        "trt_profile_min_shapes": shapes(BATCH_SIZES[0]),
        "trt_profile_opt_shapes": shapes(BATCH_SIZES[1]),
        "trt_profile_max_shapes": shapes(BATCH_SIZES[-1]),
    }


def to_half(graph: bytes) -> bytes:
    """The same graph in float16, with float32 inputs and outputs."""
    try:
        from onnxruntime.transformers.float16 import convert_float_to_float16
    except ImportError as error:
        raise NoGpu("fp16 needs the `cuda` extra") from error
    with tempfile.TemporaryDirectory() as folder:
        # Arithmetic on the weights is folded first, while it is still in float32.
        options = session_options()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        open_session(graph, options=options)
        return convert_float_to_float16(options.optimized_model_filepath, keep_io_types=True).SerializeToString()


@functools.cache
def _load_libraries() -> str:
    """What ONNX Runtime says of the first of NVIDIA's libraries that is not there."""
    # TF32 would round every product to 10 bits, and results would depend on the card. TensorRT heeds only this.
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    # Providers log as plain text, outside any session. What matters of it is raised.
    ort.set_default_logger_severity(FATAL_ONLY)
    with contextlib.redirect_stdout(io.StringIO()) as report:
        ort.preload_dlls()
    return next((line for line in report.getvalue().splitlines() if line.startswith("Failed")), "")


class BoundRunner:
    """Runs batches through buffers on the device, one set for each batch size. For one thread at a time."""

    def __init__(self, session: ort.InferenceSession, device: str = "cuda") -> None:
        self._slots = {size: _Slot(session, size, device) for size in BATCH_SIZES}

    def __call__(self, inputs: Arrays, count: int) -> dict[str, np.ndarray]:
        parts = []
        for start in range(0, count, BATCH_SIZES[-1]):
            used = min(count - start, BATCH_SIZES[-1])
            slot = self._slots[next(size for size in BATCH_SIZES if size >= used)]
            parts.append(slot.run({name: array[start : start + used] for name, array in inputs.items()}, used))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class _Slot:
    def __init__(self, session: ort.InferenceSession, size: int, device: str) -> None:
        self._session, self._binding = session, session.io_binding()
        self._staged = blank_arrays(session.get_inputs(), size)
        self._inputs = _on_device(blank_arrays(session.get_inputs(), size), device)
        self._outputs = _on_device(blank_arrays(session.get_outputs(), size), device)
        for name, value in self._inputs.items():
            self._binding.bind_ortvalue_input(name, value)
        for name, value in self._outputs.items():
            self._binding.bind_ortvalue_output(name, value)

    def run(self, inputs: Arrays, used: int) -> dict[str, np.ndarray]:
        for name, array in inputs.items():
            self._staged[name][:used] = array
            self._staged[name][used:] = 0
            self._inputs[name].update_inplace(self._staged[name])
        self._binding.synchronize_inputs()
        self._session.run_with_iobinding(self._binding)
        self._binding.synchronize_outputs()
        return {name: value.numpy()[:used].copy() for name, value in self._outputs.items()}


def _on_device(arrays: Arrays, device: str) -> dict[str, ort.OrtValue]:
    return {name: ort.OrtValue.ortvalue_from_numpy(array, device, 0) for name, array in arrays.items()}
