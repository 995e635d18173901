"""A fastener's pose and dimensions, fitted to its points."""
