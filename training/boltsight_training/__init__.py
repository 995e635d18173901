"""Scan simulator, data sets, networks and training."""
