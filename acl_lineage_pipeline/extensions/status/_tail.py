"""The latest facts sent. Browsers poll it, so none of them can hold anything up."""

import time
import uuid
from collections import deque
from typing import NamedTuple

import msgspec
from aiohttp import web

from acl_lineage_pipeline.component import in_thread
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.openlineage import render

from ._web import answer, number

_MOST_FACTS = 200
_MOST_BYTES = 4 << 20
_LONGEST_NAME = 300


class _Sent(NamedTuple):
    number: int
    time: float
    exporter: str
    fact: Fact


class Tail:
    """Each row comes with its event, so it opens whatever has happened here since."""

    def __init__(self) -> None:
        self._sent: deque[_Sent] = deque()
        self._count = 0
        self._bytes = 0
        self._series = uuid.uuid4().hex
        """Numbers start again with each tail, so one means something only together with this."""

    def add(self, exporter: str, fact: Fact) -> None:
        self._count += 1
        self._bytes += fact._size
        self._sent.append(_Sent(self._count, time.time(), exporter, fact))
        while len(self._sent) > (_MOST_FACTS if self._bytes <= _MOST_BYTES else 1):
            self._bytes -= self._sent.popleft().fact._size

    async def since(self, request: web.Request) -> web.Response:
        after = number(request, "after", 0)
        if request.query.get("series", self._series) != self._series:
            after = 0
        count, new = self._count, [sent for sent in self._sent if sent.number > after]
        events = await in_thread(lambda: list(map(_row, new))) if new else []
        return answer({"series": self._series, "count": count, "events": events})


def _row(sent: _Sent) -> dict[str, object]:
    fact = sent.fact
    dataset = fact.target or next(iter(fact.sources), None)
    return {
        "number": sent.number,
        "time": sent.time,
        "exporter": sent.exporter,
        "event_type": "DROP" if fact.is_drop and fact.event_type == "DATASET" else fact.event_type,
        "dataset": dataset.name[:_LONGEST_NAME] if dataset else "",
        "job": fact.job.name[:_LONGEST_NAME],
        "json": msgspec.json.encode(render(fact)).decode(),
    }
