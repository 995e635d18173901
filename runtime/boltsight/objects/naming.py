"""From the classifier's output and a thing's real size to a label."""

from collections.abc import Sequence

import numpy as np

from boltsight.errors import InputError
from boltsight.objects.classifier import ObjectClassifier, softmax

UNKNOWN = "unknown"
LEAST_SCORE = 0.5

# What a class that is ruled out keeps of its weight. At 0, a thing would take the one name left, however unlike it.
_RULED_OUT = 0.15
# Training's simulated views have about this many points, so a denser one would be new to the model.
VIEW_POINTS = 400


class Namer:
    """`classes` narrows the names that are given; None is all of the model's."""

    def __init__(self, classifier: ObjectClassifier, classes: Sequence[str] | None) -> None:
        self._classifier, known = classifier, classifier.classes
        if strange := [name for name in classes or () if name not in known]:
            raise InputError(f"the object model has no class {strange[0]!r}; it has {', '.join(known)}")
        self._wanted = np.array([classes is None or name in classes for name in known])
        sizes_m = classifier.model.metadata.preprocessing.get("sizes_m", {})
        try:
            limits = [sizes_m.get(name, [0, np.inf, 0, np.inf, np.inf]) for name in known]
            self._limits_mm = 1000 * np.array(limits, float).reshape(len(known), 5).T
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"{classifier.model.path}: its class sizes are damaged ({error!r})") from error

    def fitting(self, extent_mm: np.ndarray, top_mm: float) -> np.ndarray:
        """Which classes can have this length, width and height. A half-hidden thing's height is that of its top."""
        (length, width, height), (low, high, short, long, wide) = extent_mm, self._limits_mm
        tall_enough = (low <= height) | ((low <= top_mm) & (top_mm <= high) & (top_mm < 3 * height))
        return tall_enough & (height <= high) & (short <= length) & (length <= long) & (width <= wide)

    def probabilities(self, clouds: Sequence[np.ndarray], fitting: Sequence[np.ndarray]) -> np.ndarray:
        """By class, then for "none of these". The model only sees the clouds that some class fits."""
        asked = [place for place, fits in enumerate(fitting) if fits.any()]
        probabilities = np.zeros((len(clouds), len(self._wanted) + 1))
        probabilities[:, -1] = 1
        views = [self._classifier.layout.sample(clouds[place])[:VIEW_POINTS] for place in asked]
        probabilities[asked] = softmax(self._classifier.logits(views))
        return probabilities

    def name(
        self, probabilities: np.ndarray, fitting: np.ndarray, *, narrowed: bool = True, least: float = LEAST_SCORE
    ) -> tuple[str, float]:
        """A label and its score. The score of `unknown` is what the best class falls short of 1."""
        allowed = np.append(fitting & self._wanted if narrowed else fitting, False)
        weights = probabilities * np.append(np.where(allowed[:-1], 1, _RULED_OUT), 1)
        scores = allowed * weights / weights.sum()
        best = int(scores.argmax())
        if scores[best] < least:
            return UNKNOWN, float(1 - scores[best])
        return self._classifier.classes[best], float(scores[best])
