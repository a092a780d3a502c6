"""Small functions on text: making it safe to show, and hashing it."""

import hashlib

__all__ = ["digest", "first_line", "place_of", "printable", "short_hash"]


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot drive a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def first_line(text: str, limit: int = 500) -> str:
    """The first line of `text`, printable and at most `limit` characters long."""
    line = text.lstrip()[:limit].partition("\n")[0].rstrip()
    return printable(line)[:limit]


def place_of(error: BaseException) -> str:
    """Return " at file:line" for the place where an error was raised, to end a sentence with."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return f" at {trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else ""


def digest(value: object) -> bytes:
    """Hash a JSON-like or attrs value to 16 bytes, whatever the order of its dicts and sets.

    The result is part of names that users' backends store, so it must never change.
    """
    import msgspec  # `--help` imports this module, and must be quick

    encoded = msgspec.json.encode(value, order="deterministic")
    return hashlib.blake2b(encoded, digest_size=16).digest()


def short_hash(value: object, digits: int = 8) -> str:
    """Return the first hex digits of `digest(value)`, to keep shortened names apart."""
    return digest(value).hex()[:digits]
