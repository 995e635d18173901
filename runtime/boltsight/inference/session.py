"""ONNX Runtime sessions that own no threads, and running one on the CPU."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort

from boltsight.threads import parallel_map

Arrays = Mapping[str, np.ndarray]

CPU = "CPUExecutionProvider"
FATAL_ONLY = 4
UP_TO = "_to_"


def session_options() -> ort.SessionOptions:
    """One thread, the caller's: all parallel work goes through `boltsight.threads`, so nothing spins or competes."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Errors are raised, so logging them too would only repeat them.
    options.log_severity_level = FATAL_ONLY
    return options


def open_session(
    graph: bytes, providers: Sequence[Any] = (CPU,), options: ort.SessionOptions | None = None
) -> ort.InferenceSession:
    """A session that never changes provider behind the caller's back."""
    return ort.InferenceSession(graph, options or session_options(), providers=providers, enable_fallback=0)


def cause(error: Exception) -> str:
    """An error of ONNX Runtime in one line. Hundreds of characters of C++ signatures precede one from CUDA."""
    text = " ".join(str(error).split())
    found = re.search(r"\b(?:CU[A-Z]+|NCCL) (?:failure|error).*?(?= ; |$)", text)
    return (found[0] if found else text)[:300]


def largest_shape(port: ort.NodeArg) -> list[Any]:
    """Of one item. A length that may vary has its limit in its name, as `rows_to_192`. None for one that has not."""
    names = (str(length).rpartition(UP_TO)[2] for length in port.shape[1:])
    return [int(name) if name.isdecimal() else None for name in names]


def blank_arrays(ports: Sequence[ort.NodeArg], count: int) -> dict[str, np.ndarray]:
    """A batch of zeros for each of a session's inputs or outputs."""
    dtypes = {port.name: port.type.removeprefix("tensor(").removesuffix(")") for port in ports}
    return {
        port.name: np.zeros(
            (count, *largest_shape(port)), "float32" if dtypes[port.name] == "float" else dtypes[port.name]
        )
        for port in ports
    }


class CpuRunner:
    """Runs each item alone: its working set stays in cache, and its output cannot depend on the rest of the batch."""

    def __init__(self, session: ort.InferenceSession) -> None:
        self._session = session
        self._names = [port.name for port in session.get_outputs()]

    def __call__(self, inputs: Arrays, count: int) -> dict[str, np.ndarray]:
        def run(item: int) -> dict[str, np.ndarray]:
            return self.together({name: array[item : item + 1] for name, array in inputs.items()})

        if count == 1:
            return self.together(inputs)
        items = parallel_map(run, range(count))
        return {name: np.concatenate([item[name] for item in items]) for name in self._names}

    def together(self, inputs: Arrays) -> dict[str, np.ndarray]:
        """One run for a whole batch."""
        return dict(zip(self._names, self._session.run(self._names, inputs), strict=True))
