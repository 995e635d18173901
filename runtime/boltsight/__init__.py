"""Finds, measures and inspects bolts, and recognises objects, in laser scans."""

import importlib
import os
from typing import Any

# ONNX Runtime reads this once, when it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Loaded on first use, so that `boltsight --help` does not wait for Numba.
_HOMES = {
    "Bolt": "result",
    "DetectedObject": "result",
    "Frame": "frame",
    "InputError": "errors",
    "ObjectClassifier": "objects",
    "Pipeline": "pipeline",
    "Result": "result",
}
__all__ = ["Bolt", "DetectedObject", "Frame", "InputError", "ObjectClassifier", "Pipeline", "Result", "geometry"]


def __getattr__(name: str) -> Any:
    if name == "geometry":
        return importlib.import_module("boltsight.geometry")
    if name in _HOMES:
        return getattr(importlib.import_module(f"boltsight.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'boltsight' has no attribute {name!r}")
