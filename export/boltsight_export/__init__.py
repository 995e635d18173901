"""Checkpoints to ONNX models."""
