"""Helpers that built-in components may import, and that plugins may not rely on."""
