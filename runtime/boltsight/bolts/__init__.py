"""A frame's points in, measured bolts out."""

from boltsight.bolts.detector import BoltDetector

__all__ = ["BoltDetector"]
