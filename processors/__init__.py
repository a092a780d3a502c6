"""The built-in processors. They are used from YAML; their Python names are private."""
