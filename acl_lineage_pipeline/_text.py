"""Small functions on text that make it safe to show."""

__all__ = ["first_line", "place_of", "printable"]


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
