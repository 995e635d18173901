"""The bolt network, its data and its scores."""
