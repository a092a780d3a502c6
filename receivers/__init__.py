"""The built-in receivers. They are used from YAML; their Python names are private."""
