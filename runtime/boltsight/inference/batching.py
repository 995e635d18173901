"""One batch for all the threads, and so all the frames, that wait for a device."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from boltsight.inference.session import Arrays

Runner = Callable[[Arrays, int], dict[str, np.ndarray]]


@dataclass(frozen=True, eq=False)
class _Request:
    inputs: Arrays
    count: int
    outputs: Future[dict[str, np.ndarray]] = field(default_factory=Future)


class Batcher:
    """Whoever finds the device free runs all that waits. Nobody waits for a batch to fill."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._changed = runner, threading.Condition()
        self._waiting, self._is_busy = list[_Request](), False

    def __call__(self, inputs: Arrays, count: int) -> dict[str, np.ndarray]:
        with self._changed:
            self._waiting.append(own := _Request(inputs, count))
            self._changed.wait_for(lambda: own.outputs.done() or not self._is_busy)
            if own.outputs.done():
                return own.outputs.result()
            taken, self._waiting, self._is_busy = self._waiting, [], True
        try:
            self._run(taken)
        except BaseException as error:
            for request in taken:
                request.outputs.set_exception(error)
        finally:
            with self._changed:
                self._is_busy = False
                self._changed.notify_all()
        return own.outputs.result()

    def _run(self, requests: list[_Request]) -> None:
        inputs = {name: np.concatenate([each.inputs[name] for each in requests]) for name in requests[0].inputs}
        ends = np.cumsum([each.count for each in requests]).tolist()
        outputs = self._runner(inputs, ends[-1])
        for request, end in zip(requests, ends, strict=True):
            request.outputs.set_result({name: array[end - request.count : end] for name, array in outputs.items()})
