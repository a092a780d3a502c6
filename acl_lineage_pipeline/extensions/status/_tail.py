"""The live tail: the latest facts sent. Browsers poll it, so none of them holds up delivery."""

import contextlib
import time
import uuid
from collections import deque
from typing import NamedTuple

import msgspec
from aiohttp import web

from acl_lineage_pipeline._sync import SyncedExporter
from acl_lineage_pipeline.component import Host, in_thread
from acl_lineage_pipeline.errors import DeliveryError
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.openlineage import render_json

from ._web import answer, number

_MAX_FACTS = 200
_MAX_BYTES = 4 << 20
_MAX_NAME_LENGTH = 300
_MAX_BACKEND_NAMES = 10


class _Sent(NamedTuple):
    number: int
    time: float
    exporter: str
    fact: Fact


class Tail:
    """Keeps the latest facts that exporters sent, numbered in order.

    Each row goes to the browser with its event, so it still opens once the fact has left here.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._sent: deque[_Sent] = deque()
        self._count = 0
        self._bytes = 0
        # Numbers start again after a restart, so one means something only together with this.
        self._series = uuid.uuid4().hex

    def add(self, exporter: str, fact: Fact) -> None:
        """Keep a fact that an exporter has sent, and let go of the oldest beyond the limits."""
        self._count += 1
        self._bytes += fact._size
        self._sent.append(_Sent(self._count, time.time(), exporter, fact))
        while len(self._sent) > (_MAX_FACTS if self._bytes <= _MAX_BYTES else 1):
            self._bytes -= self._sent.popleft().fact._size

    async def since(self, request: web.Request) -> web.Response:
        """Answer with the rows after the number `after` whose names hold the request's `text`."""
        after, text = number(request, "after", 0), request.query.get("text", "").strip().casefold()
        if request.query.get("series", self._series) != self._series:
            after = 0
        count = self._count
        new = [sent for sent in self._sent if sent.number > after and _matches(sent, text)]
        rows = [_row(sent) | self._backend_names(sent) for sent in new]
        events = await in_thread(lambda: [_indented(sent.fact) for sent in new]) if new else []
        rows = [row | {"json": event} for row, event in zip(rows, events, strict=True)]
        return answer({"series": self._series, "count": count, "events": rows})

    def _backend_names(self, sent: _Sent) -> dict[str, object]:
        """Say whether the exporter reshapes events, and pair each name that it changes."""
        exporter = self._host.exporters.get(sent.exporter)
        if not isinstance(exporter, SyncedExporter):
            return {"reshaped": False, "renamed": []}
        renamed = []
        for dataset in sent.fact.datasets[:_MAX_BACKEND_NAMES]:
            with contextlib.suppress(DeliveryError):  # the backend has no name for it
                name = exporter.loop.target.name_of(dataset)
                if name != dataset.id:
                    shown = " ".join(name) if isinstance(name, tuple) else name
                    renamed.append((" ".join(dataset.id), shown))
        return {"reshaped": True, "renamed": renamed}


def _matches(sent: _Sent, text: str) -> bool:
    if not text:
        return True
    fact = sent.fact
    names = [sent.exporter, _event_type(fact), fact.job.name, fact.run_id]
    names += (f"{dataset.namespace} {dataset.name}" for dataset in fact.datasets)
    return any(text in name.casefold() for name in names)


def _event_type(fact: Fact) -> str:
    return "DROP" if fact.is_drop and fact.event_type == "DATASET" else fact.event_type


def _row(sent: _Sent) -> dict[str, object]:
    fact = sent.fact
    dataset = fact.target or next(iter(fact.sources), None)
    return {
        "number": sent.number,
        "time": sent.time,
        "exporter": sent.exporter,
        "event_type": _event_type(fact),
        "dataset": dataset.name[:_MAX_NAME_LENGTH] if dataset else "",
        "job": fact.job.name[:_MAX_NAME_LENGTH],
    }


def _indented(fact: Fact) -> str:
    # Indented here, because a browser that parses JSON rounds numbers past 53 bits.
    return msgspec.json.format(render_json(fact)).decode()
