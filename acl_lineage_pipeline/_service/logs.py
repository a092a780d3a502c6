"""The components' loggers. They are children of `acl_lineage_pipeline`, which a host sets up."""

import contextlib
import logging
import time

from .._text import printable

ROOT = "acl_lineage_pipeline"

_BURST = 20
_WINDOW_SECONDS = 10.0
_MAX_TEMPLATES = 256


class ComponentLogger(logging.Logger):
    """A logger that writes one message at most 20 times in 10 seconds, each as one safe line."""

    def __init__(self, kind: str, component: str = "") -> None:
        super().__init__(".".join(filter(None, (ROOT, kind, component))))
        self.parent = logging.getLogger(ROOT)
        self._repeats: dict[object, tuple[float, int]] = {}

    def isEnabledFor(self, level: int) -> bool:
        return logging.getLogger(ROOT).isEnabledFor(level)

    def handle(self, record: logging.LogRecord) -> None:
        """Pass a record on with its control characters spelled out, unless it repeats too much."""
        now, template = time.monotonic(), str(record.msg)
        since, count = self._repeats.get(template, (now, 0))
        try:
            message = record.getMessage()
        except (TypeError, ValueError):  # as in `logging`, a wrong format is never raised
            message = template
        if now - since >= _WINDOW_SECONDS:
            if count > _BURST:
                message += f" ({count - _BURST} like it were not logged)"
            since, count = now, 0
        if len(self._repeats) >= _MAX_TEMPLATES:
            self._repeats.clear()
        self._repeats[template] = (since, count + 1)
        if count < _BURST:
            record.msg, record.args = printable(message), ()
            with contextlib.suppress(Exception):  # a host's broken handler must not stop a lane
                super().handle(record)
