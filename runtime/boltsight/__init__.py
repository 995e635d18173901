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
    "Inspected": "api",
    "ObjectClassifier": "objects",
    "PassSummary": "station",
    "Pipeline": "pipeline",
    "Result": "result",
    "from_grid": "api",
    "inspect": "api",
    "read": "api",
}
__all__ = [*_HOMES, "geometry"]


def __getattr__(name: str) -> Any:
    if name == "geometry":
        return importlib.import_module("boltsight.geometry")
    if name in _HOMES:
        return getattr(importlib.import_module(f"boltsight.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'boltsight' has no attribute {name!r}")
