"""Tracks a pass along its reference, whatever its speed and direction."""
