"""A config, running: building its components, reloading them, and the ways in for facts."""
