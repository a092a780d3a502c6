"""The latest facts sent. Browsers poll it, so none of them can hold anything up."""

import time
from collections import deque
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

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
    def __init__(self) -> None:
        self._sent: deque[_Sent] = deque()
        self._count = 0
        self._bytes = 0
        self._started = time.time()

    def add(self, exporter: str, fact: Fact) -> None:
        self._count += 1
        self._bytes += fact._size
        self._sent.append(_Sent(self._count, time.time(), exporter, fact))
        while len(self._sent) > (_MOST_FACTS if self._bytes <= _MOST_BYTES else 1):
            self._bytes -= self._sent.popleft().fact._size

    def routes(self) -> dict[str, Handler]:
        return {"/page/tail": self._since, "/page/event": self._event}

    async def _since(self, request: web.Request) -> web.Response:
        after = number(request, "after", 0)
        events = [_summary(sent) for sent in self._sent if sent.number > after]
        return answer({"started": self._started, "count": self._count, "events": events})

    async def _event(self, request: web.Request) -> web.Response:
        wanted = number(request, "number", 0)
        for sent in self._sent:
            if sent.number == wanted:
                return answer(render(sent.fact))
        raise web.HTTPNotFound(text="This event has left the tail.")


def _summary(sent: _Sent) -> dict[str, object]:
    fact = sent.fact
    dataset = fact.target or next(iter(fact.sources), None)
    return {
        "number": sent.number,
        "time": sent.time,
        "exporter": sent.exporter,
        "event_type": "DROP" if fact.is_drop and fact.event_type == "DATASET" else fact.event_type,
        "dataset": dataset.name[:_LONGEST_NAME] if dataset else "",
        "job": fact.job.name[:_LONGEST_NAME],
    }
