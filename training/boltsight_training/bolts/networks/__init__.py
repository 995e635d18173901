"""The three networks of a bolt model."""
