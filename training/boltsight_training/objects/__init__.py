"""Training the object classifier: data, simulated views, networks and scores."""
