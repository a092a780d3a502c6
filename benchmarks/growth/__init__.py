"""Cases that take one dimension to ten times its size. Each module has `CASES`."""
