"""Names upright shapes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from boltsight.errors import InputError
from boltsight.inference import Backend, Model
from boltsight.objects.shapes import ShapeLayout
from boltsight.threads import parallel_map

_BATCH = 64
# A shape that is turned to its main axis can still lie four ways. Their logits are averaged.
_MIRRORS = np.array([[1, 1, 1], [-1, -1, 1], [-1, 1, 1], [1, -1, 1]], np.float32)


class ObjectClassifier:
    """A model of None is the shipped one. Calls may overlap across threads."""

    def __init__(self, model: Path | None = None, backend: Backend | None = None) -> None:
        self.model = Model(model, "objects", backend)
        self.classes = list(self.model.metadata.classes)
        settings = self.model.metadata.preprocessing
        try:
            sizes = int(settings["points"]), tuple(settings["centres"]), int(settings["neighbours"])
            self.layout = ShapeLayout(*sizes, int(settings.get("mirrors", len(_MIRRORS))))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.model.path}: its preprocessing settings are damaged ({error!r})") from error

    def probabilities(self, clouds: Sequence[np.ndarray]) -> np.ndarray:
        """(len(clouds), len(classes)) for (n, 3) clouds with z up, at any scale, place and heading. Rows sum to 1."""
        return softmax(self.logits(clouds)[:, : len(self.classes)])

    def logits(self, clouds: Sequence[np.ndarray]) -> np.ndarray:
        """A column for each class, then one for "none of these", which is -inf if the model has no such output."""
        logits = np.full((len(clouds), len(self.classes) + 1), -np.inf, np.float32)
        for start in range(0, len(clouds), _BATCH):
            shapes = parallel_map(self._inputs, clouds[start : start + _BATCH])
            inputs = {name: np.stack([shape[name] for shape in shapes]) for name in shapes[0]}
            mirrors = _MIRRORS[: self.layout.mirrors if self.layout.centres else 1]
            views = (inputs | {"points": inputs["points"] * signs} for signs in mirrors)
            batch = np.mean([self.model.run(view)["logits"] for view in views], axis=0)
            logits[start : start + _BATCH, : batch.shape[1]] = batch
        return logits

    def _inputs(self, cloud: np.ndarray) -> dict[str, np.ndarray]:
        points = np.asarray(cloud)
        if points.ndim != 2 or points.shape[1] != 3 or not len(points) or points.dtype.kind not in "fiu":
            raise InputError(f"a shape must be (n, 3) numbers with n >= 1, not {points.dtype} of shape {points.shape}")
        if not np.isfinite(points).all():
            raise InputError("a shape's points must be finite")
        return self.layout.arrange(self.layout.sample(points))


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)
