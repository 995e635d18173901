"""One ONNX file, loaded."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.inference.backend import Backend, Provider
from boltsight.inference.driver import NoGpu
from boltsight.inference.gpu import BATCH_SIZES, BoundRunner, open_gpu_session
from boltsight.inference.metadata import KEY, Metadata, ModelTask
from boltsight.inference.session import Arrays, CpuRunner, blank_arrays, cause, open_session

# How far a GPU may stray from the CPU, as a share of the largest output.
_FP32_TOLERANCE, _FP16_TOLERANCE = 1e-2, 1e-1


def shipped_model(task: ModelTask) -> Path:
    return Path(__file__).parent / "models" / f"{task}.onnx"


def disagreement(outputs: Arrays, expected: Arrays) -> float:
    """The largest difference between two runs, as a share of the largest expected value. NaN if either has one."""
    gaps = [np.abs(outputs[name] - want).max() / max(np.abs(want).max(), 1e-6) for name, want in expected.items()]
    return float(np.max(gaps))


class Model:
    """A network and its metadata. With no `path`, the shipped one for `task`. Calls may overlap across threads."""

    def __init__(self, path: Path | None, task: ModelTask, backend: Backend | None = None) -> None:
        self.path = shipped_model(task) if path is None else Path(path)
        try:
            graph = self.path.read_bytes()
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from error
        try:
            session = open_session(graph)
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise InputError(f"{self.path}: not a usable ONNX model ({cause(error)})") from error
        self.metadata = Metadata.from_json(session.get_modelmeta().custom_metadata_map.get(KEY), self.path)
        if self.metadata.task != task:
            raise InputError(f"{self.path}: is a model for {self.metadata.task}, not for {task}")
        if not all(isinstance(n, int) for port in session.get_inputs() + session.get_outputs() for n in port.shape[1:]):
            raise InputError(f"{self.path}: its shapes must be fixed but for the batch")
        self.sha256 = hashlib.sha256(graph).hexdigest()
        self.provider: Provider = "cpu"
        #: Why `auto` did not get the GPU, or did not get TensorRT.
        self.fallback: str | None = None
        self._inputs = blank_arrays(session.get_inputs(), 0)
        self._outputs = blank_arrays(session.get_outputs(), 0)
        self._runner: Callable[[Arrays, int], dict[str, np.ndarray]] = CpuRunner(session)
        self._try_gpu(graph, backend or Backend())

    def run(self, inputs: Arrays) -> dict[str, np.ndarray]:
        """The outputs, by name, for a batch of any size."""
        given = {name: array.shape[1:] for name, array in inputs.items()}
        wanted = {name: array.shape[1:] for name, array in self._inputs.items()}
        if given != wanted:
            raise InputError(f"{self.path}: takes items of {wanted}, not {given}")
        (count,) = {len(array) for array in inputs.values()}
        if count == 0:
            return dict(self._outputs)
        return self._runner({n: np.ascontiguousarray(a, self._inputs[n].dtype) for n, a in inputs.items()}, count)

    def warm_up(self) -> None:
        """Run every shape that a live frame can meet."""
        for count in (1,) if self.provider == "cpu" else BATCH_SIZES:
            self.run(self.probe(count))

    def probe(self, count: int) -> dict[str, np.ndarray]:
        """A seeded batch of valid but meaningless inputs: small numbers, and indices of 0 or 1."""
        rng = np.random.default_rng(0)
        return {
            name: rng.uniform(-1 if blank.dtype.kind == "f" else 0.5, 1.5, (count, *blank.shape[1:])).astype(
                blank.dtype
            )
            for name, blank in self._inputs.items()
        }

    def _try_gpu(self, graph: bytes, backend: Backend) -> None:
        if backend.device == "cpu":
            return
        try:
            self._move_to_gpu(graph, backend)
        except Exception as error:
            self.fallback = cause(error)
            if backend.device == "cuda":
                raise InputError(f"device is 'cuda', but {self.fallback}") from error
            if backend.tensorrt:
                self._try_gpu(graph, replace(backend, tensorrt=False))

    def _move_to_gpu(self, graph: bytes, backend: Backend) -> None:
        """A GPU counts as working once it has given the CPU's answer."""
        runner = BoundRunner(open_gpu_session(graph, self.sha256, self._inputs, backend))
        probe = self.probe(1)
        gap = disagreement(runner(probe, 1), self._runner(probe, 1))
        if not gap <= (_FP16_TOLERANCE if backend.fp16 else _FP32_TOLERANCE):
            raise NoGpu(f"the GPU's output differs from the CPU's by {gap:.1%}")
        self._runner, self.provider = runner, "tensorrt" if backend.tensorrt else "cuda"
