"""Components' loggers. They hang under `acl_lineage_pipeline`, whose set-up is the host's."""

import contextlib
import logging
import time

from .._text import printable

ROOT = "acl_lineage_pipeline"

_BURST = 20
_WINDOW_SECONDS = 10.0
_MAX_TEMPLATES = 256


class ComponentLogger(logging.Logger):
    """Limits repeats of one message, and keeps text from facts to one harmless line."""

    def __init__(self, kind: str, component: str = "") -> None:
        super().__init__(".".join(filter(None, (ROOT, kind, component))))
        self.parent = logging.getLogger(ROOT)
        self._repeats: dict[object, tuple[float, int]] = {}

    def isEnabledFor(self, level: int) -> bool:
        return logging.getLogger(ROOT).isEnabledFor(level)

    def handle(self, record: logging.LogRecord) -> None:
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
