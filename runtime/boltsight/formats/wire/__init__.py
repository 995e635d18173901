"""ZeroMQ messages to frames."""

from boltsight.formats.wire.options import WireOptions

__all__ = ["WireOptions"]
