"""For each network of a bolt model: what it learns from, its loss and its scores."""
