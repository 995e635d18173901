"""Things that stand on surfaces: parting them from each other, and naming them."""

from boltsight.objects.classifier import ObjectClassifier
from boltsight.objects.detector import ObjectDetector

__all__ = ["ObjectClassifier", "ObjectDetector"]
