"""The web console and its JSON API. Importing this package alone does not load the web framework."""
