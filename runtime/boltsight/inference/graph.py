"""One graph, on the CPU or on a GPU."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from boltsight.errors import InputError
from boltsight.inference.backend import Backend, Provider
from boltsight.inference.driver import NoGpu
from boltsight.inference.gpu import BATCH_SIZES, BoundRunner, open_gpu_session
from boltsight.inference.session import Arrays, CpuRunner, blank_arrays, cause, open_session

# How far a GPU may stray from the CPU, as a share of the largest output.
_FP32_TOLERANCE, _FP16_TOLERANCE = 1e-2, 1e-1


def disagreement(outputs: Arrays, expected: Arrays) -> float:
    """The largest difference between two runs, as a share of the largest expected value. NaN if either has one."""
    gaps = [np.abs(outputs[name] - want).max() / max(np.abs(want).max(), 1e-6) for name, want in expected.items()]
    return float(np.max(gaps))


class Graph:
    """It starts on the CPU. `source` names it in errors. Calls may overlap across threads."""

    def __init__(self, graph: bytes, source: object) -> None:
        try:
            session = open_session(graph)
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise InputError(f"{source}: not a usable ONNX model ({cause(error)})") from error
        if not all(isinstance(n, int) for port in session.get_inputs() + session.get_outputs() for n in port.shape[1:]):
            raise InputError(f"{source}: its shapes must be fixed but for the batch")
        self.entries: dict[str, str] = session.get_modelmeta().custom_metadata_map
        self.sha256 = hashlib.sha256(graph).hexdigest()
        self.provider: Provider = "cpu"
        #: Why `auto` did not get the GPU, or did not get TensorRT.
        self.fallback: str | None = None
        self._graph, self._source = graph, source
        self._inputs = blank_arrays(session.get_inputs(), 0)
        self._outputs = blank_arrays(session.get_outputs(), 0)
        self._runner: Callable[[Arrays, int], dict[str, np.ndarray]] = CpuRunner(session)

    def move_to(self, backend: Backend) -> None:
        if backend.device == "cpu":
            return
        try:
            self._move_to_gpu(backend)
        except Exception as error:
            self.fallback = cause(error)
            if backend.device == "cuda":
                raise InputError(f"device is 'cuda', but {self.fallback}") from error
            if backend.tensorrt:
                self.move_to(replace(backend, tensorrt=False))

    def run(self, inputs: Arrays) -> dict[str, np.ndarray]:
        """The outputs, by name, for a batch of any size."""
        given = {name: array.shape[1:] for name, array in inputs.items()}
        wanted = {name: array.shape[1:] for name, array in self._inputs.items()}
        if given != wanted:
            raise InputError(f"{self._source}: takes items of {wanted}, not {given}")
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

    def _move_to_gpu(self, backend: Backend) -> None:
        """A GPU counts as working once it has given the CPU's answer."""
        runner = BoundRunner(open_gpu_session(self._graph, self.sha256, self._inputs, backend))
        probe = self.probe(1)
        gap = disagreement(runner(probe, 1), self._runner(probe, 1))
        if not gap <= (_FP16_TOLERANCE if backend.fp16 else _FP32_TOLERANCE):
            raise NoGpu(f"the GPU's output differs from the CPU's by {gap:.1%}")
        self._runner, self.provider = runner, "tensorrt" if backend.tensorrt else "cuda"
