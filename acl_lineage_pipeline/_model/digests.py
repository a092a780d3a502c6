"""Stable hashes of values, for ids and for comparing records."""

import hashlib

import msgspec


def digest(value: object) -> bytes:
    """Hash a JSON-like or attrs value to 16 bytes, whatever the order of its dicts and sets.

    The result is part of names that users' backends store, so it must never change.
    """

    encoded = msgspec.json.encode(value, order="deterministic")
    return hashlib.blake2b(encoded, digest_size=16).digest()


def short_hash(value: object, digits: int = 8) -> str:
    """Return the first hex digits of `digest(value)`, to keep shortened names apart."""
    return digest(value).hex()[:digits]
