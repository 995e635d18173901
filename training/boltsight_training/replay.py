"""Running a step as one CUDA graph. Launched one by one, a small network's kernels leave a GPU mostly idle."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

Step = Callable[[Mapping[str, Tensor]], Tensor]

# Libraries allocate and compile during the first calls, which a graph cannot hold.
_PLAIN_CALLS = 3


class Replayed:
    """`step`, recorded after a few calls. The gradients that it leaves stay in the same tensors from then on."""

    def __init__(self, step: Step) -> None:
        self._step, self._calls = step, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, batch: Mapping[str, Tensor]) -> Tensor:
        self._calls += 1
        if self._calls <= _PLAIN_CALLS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                loss = self._step(batch)
            torch.cuda.synchronize()
            return loss
        if self._calls == _PLAIN_CALLS + 1:
            self._batch = {name: tensor.clone() for name, tensor in batch.items()}
            # Other threads are pinning the next batches meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._loss = self._step(self._batch)
        for name, tensor in batch.items():
            self._batch[name].copy_(tensor)
        self._graph.replay()
        return self._loss.clone()
