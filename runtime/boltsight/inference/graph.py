"""One graph, on the CPU or on a GPU."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from boltsight.errors import InputError
from boltsight.inference.backend import Backend, Provider
from boltsight.inference.batching import Batcher, Runner
from boltsight.inference.driver import NoGpu
from boltsight.inference.gpu import BATCH_SIZES, BoundRunner, open_gpu_session
from boltsight.inference.session import Arrays, CpuRunner, blank_arrays, cause, largest_shape, open_session
from boltsight.threads import free_threads, parallel_map

Item = TypeVar("Item")
Prepared = TypeVar("Prepared")
Outcome = TypeVar("Outcome")

# How far a GPU may stray from the CPU, as a share of the largest output.
_FP32_TOLERANCE, _FP16_TOLERANCE = 1e-2, 1e-1
# Items are cut into at least this many batches, so that a few items still keep all threads at work.
_FEWEST_CPU_BATCHES = 8


def disagreement(outputs: Arrays, expected: Arrays) -> float:
    """The largest difference between two runs, as a share of the largest expected value. NaN if either has one."""
    gaps = [np.abs(outputs[name] - want).max() / max(np.abs(want).max(), 1e-6) for name, want in expected.items()]
    return float(np.max(gaps))


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)


class Graph:
    """It starts on the CPU. `source` names it in errors. Calls may overlap across threads."""

    def __init__(self, graph: bytes, source: object) -> None:
        try:
            session = open_session(graph)
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise InputError(f"{source}: not a usable ONNX model ({cause(error)})") from error
        if any(None in largest_shape(port) for port in session.get_inputs() + session.get_outputs()):
            raise InputError(f"{source}: its shapes must be fixed but for the batch")
        self.entries: dict[str, str] = session.get_modelmeta().custom_metadata_map
        self.sha256 = hashlib.sha256(graph).hexdigest()
        self.provider: Provider = "cpu"
        #: Why `auto` did not get the GPU, or did not get TensorRT.
        self.fallback: str | None = None
        self._graph, self._source = graph, source
        self._inputs = blank_arrays(session.get_inputs(), 0)
        self._outputs = blank_arrays(session.get_outputs(), 0)
        self._has_free_lengths = any(isinstance(n, str) for port in session.get_inputs() for n in port.shape[1:])
        self._cpu = CpuRunner(session)
        self._runner: Runner = self._cpu

    @property
    def takes_smaller(self) -> bool:
        """Whether items may be smaller than the largest. Not on a GPU, which would plan anew for each shape."""
        return self._has_free_lengths and self.provider == "cpu"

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

    def run(self, inputs: Arrays, *, together: bool = False) -> dict[str, np.ndarray]:
        """The outputs, by name, for a batch of any size. A CPU runs each item alone, unless they are `together`."""
        given = {name: array.shape[1:] for name, array in inputs.items()}
        wanted = {name: array.shape[1:] for name, array in self._inputs.items()}
        if given != wanted and not (self.takes_smaller and given.keys() == wanted.keys()):
            raise InputError(f"{self._source}: takes items of {wanted}, not {given}")
        (count,) = {len(array) for array in inputs.values()}
        if count == 0:
            return dict(self._outputs)
        inputs = {name: np.ascontiguousarray(array, self._inputs[name].dtype) for name, array in inputs.items()}
        return self._cpu.together(inputs) if together and self.provider == "cpu" else self._runner(inputs, count)

    def run_each(
        self,
        items: Sequence[Item],
        prepare: Callable[[Item], tuple[Arrays, Prepared] | None],
        read: Callable[[Prepared, Arrays], Outcome],
        *,
        cpu_batch: int = 1,
    ) -> list[Outcome | None]:
        """Prepare each item's inputs, run them, and read its outputs. None for an item that `prepare` gives up.

        A thread does all three for a few items, so that on a GPU one thread's batch runs beside the others' kernels.
        On a CPU they are at most `cpu_batch`, and which items share a batch does not depend on the thread count.
        """

        def run(some: Sequence[Item]) -> list[Outcome | None]:
            prepared = list(map(prepare, some))
            if not (inputs := [each[0] for each in prepared if each]):
                return [None] * len(some)
            said = self.run({name: _stacked([each[name] for each in inputs]) for name in inputs[0]}, together=True)
            outputs = (dict(zip(said, row, strict=True)) for row in zip(*said.values(), strict=True))
            return [read(each[1], next(outputs)) if each else None for each in prepared]

        if self.provider == "cpu":
            size = min(max(1, len(items) // _FEWEST_CPU_BATCHES), cpu_batch)
        else:
            size = min(max(1, len(items) // free_threads()), BATCH_SIZES[1])
        groups = parallel_map(run, (items[start : start + size] for start in range(0, len(items), size)))
        return [outcome for group in groups for outcome in group]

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
        self._runner, self.provider = Batcher(runner), "tensorrt" if backend.tensorrt else "cuda"
