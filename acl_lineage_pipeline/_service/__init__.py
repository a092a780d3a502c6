"""Runs a config: builds and reloads its components, takes facts in, and serves commands."""
