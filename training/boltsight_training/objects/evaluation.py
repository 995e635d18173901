"""The scores of an exported model, through the runtime's own classifier."""

from pathlib import Path
from typing import Any

import numpy as np

from boltsight.errors import InputError
from boltsight.inference import Backend
from boltsight.objects import ObjectClassifier
from boltsight_training.objects.shapes import load_shapes

POINT_COUNTS = (1024, 512, 256, 128, 64)


def evaluate_model(model: Path | None, data: Path, backend: Backend) -> dict[str, Any]:
    """Mean loss, overall and class-mean accuracy, and accuracy at any heading, by class and by point count."""
    classifier = ObjectClassifier(model, backend)
    shapes = load_shapes(data, "test", classifier.layout)
    if strange := set(shapes.classes) - set(classifier.classes):
        raise InputError(f"{data}: the model has no class {', '.join(sorted(strange))}")
    truth = np.array([classifier.classes.index(name) for name in shapes.classes])[shapes.labels]

    def accuracy(clouds: list[np.ndarray]) -> float:
        return float(np.mean(classifier.probabilities(clouds).argmax(1) == truth))

    probabilities = classifier.probabilities(shapes.clouds)
    hits, rng = probabilities.argmax(1) == truth, np.random.default_rng(0)
    by_class = {classifier.classes[label]: float(hits[truth == label].mean()) for label in np.unique(truth)}
    fewer = [count for count in POINT_COUNTS if count < classifier.layout.points]
    return {
        "shapes": len(truth),
        "loss": float(-np.log(probabilities[np.arange(len(truth)), truth].clip(1e-12)).mean()),
        "accuracy": float(hits.mean()),
        "class_mean": float(np.mean(list(by_class.values()))),
        "any_heading": accuracy([_turned(cloud, rng.uniform(0, 2 * np.pi)) for cloud in shapes.clouds]),
        "by_points": {str(classifier.layout.points): float(hits.mean())}
        | {str(count): accuracy([cloud[:count] for cloud in shapes.clouds]) for count in fewer},
        "by_class": by_class,
    }


def _turned(cloud: np.ndarray, angle: float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return cloud @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
