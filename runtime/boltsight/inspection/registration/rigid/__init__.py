"""Registers a scan of a still part by one transform."""
