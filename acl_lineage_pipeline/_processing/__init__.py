"""The chain of processors, and what the built-in processors share."""
