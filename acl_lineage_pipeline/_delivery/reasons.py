"""An exporter's error as text that may be shown."""

import re
from collections.abc import Iterable
from typing import Any

from ..component import Exporter
from ..facts import Fact

_PLAIN_RUN = re.compile(r"[A-Za-z0-9_ .@-]{6,16}")
_SHORTEST_SOUGHT = 3


def reason_for(error: Exception, facts: Iterable[Fact], exporter: Exporter[Any]) -> str:
    """Cut off where it starts to echo the SQL or the subject of a fact in the request."""
    text = str(error)
    end = len(text)
    for private in {value for fact in facts for value in (fact.sql, fact.subject)}:
        # The echo may be escaped or cut short, so only a plain start is sought.
        start = run[0] if (run := _PLAIN_RUN.search(private)) else private
        if len(start) >= _SHORTEST_SOUGHT and (position := text.find(start)) >= 0:
            end = min(end, position)
    try:
        return exporter.redact(text if end == len(text) else f"{text[:end]}[REDACTED]")
    except Exception:
        return type(error).__name__
