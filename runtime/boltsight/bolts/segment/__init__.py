"""Which points belong to a fastener."""
