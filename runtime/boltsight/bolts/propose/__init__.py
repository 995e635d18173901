"""Where in a frame a fastener may be."""
