"""Decoding of facts and events, and the files and requests that carry them."""
