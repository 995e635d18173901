"""Whether a proposal is a fastener, of which kind, and exactly where."""
