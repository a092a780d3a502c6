"""OpenLineage's HTTP API, as its specification has it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

import attrs
import msgspec
from aiohttp import web

from acl_lineage_pipeline._formats.event_bodies import read_event, split_batch
from acl_lineage_pipeline._net.requests import (
    RETRY_SECONDS,
    DecodeError,
    Hold,
    Requests,
    TooLargeError,
)
from acl_lineage_pipeline.component import Check, Context, Intake, Receiver
from acl_lineage_pipeline.errors import Busy, ConfigError, InvalidFact
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.listener import Access, Listener

from ._config import OpenLineageReceiverConfig

_PATH = "/api/v1/lineage"
_BATCH_PATH = f"{_PATH}/batch"


@attrs.frozen
class _Events:
    """The events of one request."""

    facts: list[Fact]
    failures: dict[int, str]
    """Why each of the others is invalid, by its index in the batch."""


_Read = Callable[[bytes, str, Hold], Awaitable[_Events]]


class OpenLineageReceiver(Receiver[OpenLineageReceiverConfig]):
    """Takes OpenLineage events over HTTP, from dbt, Airflow, Spark or acl-otel."""

    Config = OpenLineageReceiverConfig

    def __init__(self, config: OpenLineageReceiverConfig, context: Context, intake: Intake) -> None:
        super().__init__(config, context, intake)
        self._requests = Requests(config.max_bytes_in_flight, context, intake)
        routes = [
            web.post(_PATH, partial(self._answer, read=self._read_one)),
            web.post(_BATCH_PATH, partial(self._answer, read=self._read_batch)),
        ]
        self._listener = Listener(
            config,
            routes,
            logger=context.logger,
            counters=context.counters,
            explain=self._requests.noting_refusals(_failure),
        )

    async def start(self) -> None:
        await self._listener.start()
        self.context.logger.info("listening for OpenLineage events on %s", self._listener.url)

    async def stop(self) -> None:
        await self._listener.stop()

    async def shutdown(self) -> None:
        await self.stop()

    def status(self) -> Mapping[str, object]:
        return {"url": self._listener.url, "bytes_in_flight": self._requests.bytes_in_flight}

    async def check(self) -> Sequence[Check]:
        # The port is left alone: the service that is being looked at may hold it.
        try:
            if self.config.tls:
                self.config.tls.context()
            Access(self.config, self.context.logger)
        except ConfigError as error:
            return [Check("listener", False, str(error), "check `tls` and `auth`")]
        return [Check("listener", True, f"set up for {self.config.endpoint}")]

    async def _answer(self, request: web.Request, read: _Read) -> web.Response:
        sender = request.remote or "unknown"
        # A web page can make a browser post any other type to a loopback port.
        if request.content_type != "application/json":
            reason = "the Content-Type must be application/json"
            self._requests.refuse(sender, reason)
            return _failure(request, 415, reason)
        try:
            events = await self._admit(request, sender, read)
        except DecodeError as error:
            return _failure(request, 413 if isinstance(error, TooLargeError) else 400, str(error))
        except Busy as error:
            response = _failure(request, 503, str(error))
            response.headers["Retry-After"] = str(RETRY_SECONDS)
            return response
        return _summary(events) if request.path == _BATCH_PATH else web.Response()

    async def _admit(self, request: web.Request, sender: str, read: _Read) -> _Events:
        compression = request.headers.get("Content-Encoding", "")
        with self._requests.request(sender) as hold:
            body = await self._requests.read(request, hold)
            events = await read(body, compression, hold)
            if events.facts:
                await self.intake.submit(events.facts, wait=False)
        # Counted only now, since a request that was refused comes again.
        dropped = sum([fact.origin._facets_dropped for fact in events.facts if fact.origin])
        self.context.counters["facets_dropped"] += dropped
        for index, reason in events.failures.items():
            self._requests.refuse(sender, reason, f"index {index}")
        return events

    async def _read_one(self, body: bytes, compression: str, hold: Hold) -> _Events:
        return _Events([await self._requests.decode(body, compression, hold, self._decode_one)], {})

    async def _read_batch(self, body: bytes, compression: str, hold: Hold) -> _Events:
        elements = await self._requests.decode(body, compression, hold, self._split)
        results = await self._requests.decode_each(elements, self._fact_or_reason)
        return _Events(
            [each for each in results if not isinstance(each, str)],
            {index: each for index, each in enumerate(results) if isinstance(each, str)},
        )

    def _decode_one(self, data: bytes) -> Fact:
        if isinstance(result := self._fact_or_reason(data), str):
            hint = f"; an array goes to {_BATCH_PATH}" if data.lstrip()[:1] == b"[" else ""
            raise DecodeError(f"{result}{hint}")
        return result

    def _split(self, data: bytes) -> Sequence[bytes | msgspec.Raw]:
        try:
            return split_batch(data, self.context.limits)
        except InvalidFact as error:
            raise DecodeError(str(error)) from None

    def _fact_or_reason(self, data: bytes) -> Fact | str:
        try:
            return read_event(data, self.context.limits, self.config)
        except InvalidFact as error:
            return str(error)


def _summary(events: _Events) -> web.Response:
    taken, failed = len(events.facts), len(events.failures)
    return web.json_response(
        {
            "status": "partial_success" if failed else "success",
            "summary": {
                "received": taken + failed,
                "successful": taken,
                "failed": failed,
                "retriable": 0,
                "non_retriable": failed,
            },
            "failed_events": [
                {"index": index, "reason": reason, "retriable": False}
                for index, reason in events.failures.items()
            ],
        }
    )


def _failure(_request: web.Request, status: int, message: str) -> web.Response:
    if status in (404, 405):
        message = f"POST an event to {_PATH}, or an array of them to {_BATCH_PATH}"
    return web.json_response({"code": status, "message": message}, status=status)
