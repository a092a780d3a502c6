"""The built-in extensions. They are used from YAML; their Python names are private."""
