"""ONNX Runtime sessions, and what a model file says about itself."""

from boltsight.inference.backend import Backend, Device, Provider
from boltsight.inference.graph import Graph
from boltsight.inference.metadata import Metadata, ModelTask
from boltsight.inference.model import Model, shipped_model

__all__ = ["Backend", "Device", "Graph", "Metadata", "Model", "ModelTask", "Provider", "shipped_model"]
