"""The built-in exporters. They are used from YAML; their Python names are private."""
