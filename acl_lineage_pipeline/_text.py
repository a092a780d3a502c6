"""Making outside text safe to show."""

__all__ = ["first_line", "printable"]


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot drive a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def first_line(text: str, limit: int = 500) -> str:
    """The first line of `text`, printable and at most `limit` characters long."""
    line = text.lstrip()[:limit].partition("\n")[0].rstrip()
    return printable(line)[:limit]
