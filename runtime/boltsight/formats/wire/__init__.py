"""ZeroMQ messages to frames."""
