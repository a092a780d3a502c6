"""Facts as OTLP log records, to a Collector or to another pipeline."""

import gzip
from collections.abc import Sequence

import httpx
import zstandard

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline.component import Check, Delivery
from acl_lineage_pipeline.errors import DeliveryError, KeyRefused, NotTried, Rejected, Retryable
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.http import HttpExporter

from . import _answers
from ._config import OtlpHttpConfig

# Below gRPC's default of 4 MiB, which the next hop may well have.
_MAX_BATCH_BYTES = 3 << 20
_BLAMES_THE_CONTENT = (400, 413)

Outcomes = list[DeliveryError | None]


class OtlpHttpExporter(HttpExporter[OtlpHttpConfig]):
    """Sends facts on as OTLP log records, to a Collector or to another pipeline."""

    Config = OtlpHttpConfig
    batches = True
    serial = True
    all_event_types = True
    _relays_facts = True
    _lets_others_pass = True

    async def export(self, delivery: Delivery) -> None:
        if error := (await self._send([delivery.fact]))[0]:
            raise error

    async def export_batch(self, deliveries: Sequence[Delivery]) -> Outcomes:
        outcomes = await self._send([delivery.fact for delivery in deliveries])
        if isinstance(first := outcomes[0], Retryable):
            raise first  # one fact may be the cause, and the lane then tries smaller batches
        return outcomes

    async def check(self) -> Sequence[Check]:
        checks, _ = await self.probe("POST", self.config.path, json={}, reads=True)
        return checks

    async def _send(self, facts: list[Fact]) -> Outcomes:
        body = otlp.encode_request(facts, self.config.encoding)
        if len(facts) > 1 and len(body) > _MAX_BATCH_BYTES:
            del body
            return await self._send_halves(facts)
        try:
            response = await self._post(body)
        except DeliveryError as error:
            return [error] * len(facts)
        if response.is_success:
            return self._outcomes(response, len(facts))
        if len(facts) > 1 and response.status_code in _BLAMES_THE_CONTENT:
            return await self._send_halves(facts)
        return [self.http.error(_answers.readable(response))] * len(facts)

    async def _send_halves(self, facts: list[Fact]) -> Outcomes:
        first, second = facts[: len(facts) // 2], facts[len(facts) // 2 :]
        outcomes = await self._send(first)
        last = outcomes[-1]
        if last is None or (isinstance(last, Rejected) and not isinstance(last, KeyRefused)):
            return outcomes + await self._send(second)
        return outcomes + [NotTried("behind a fact that failed")] * len(second)

    async def _post(self, body: bytes) -> httpx.Response:
        headers = {"Content-Type": otlp.CONTENT_TYPES[self.config.encoding]}
        if self.config.compression != "none":
            headers["Content-Encoding"] = self.config.compression
            zstd = self.config.compression == "zstd"
            body = zstandard.compress(body) if zstd else gzip.compress(body, 1, mtime=0)
        return await self.http.request(
            "POST", self.config.path, content=body, headers=headers, accept=range(400, 600)
        )

    def _outcomes(self, response: httpx.Response, count: int) -> Outcomes:
        rejected, message = _answers.partial_success(response)
        if rejected <= 0:
            if message:
                self.context.logger.warning("the server warns: %s", self.http.quote(message))
            return [None] * count
        rejected = min(rejected, count)
        error = Rejected(self.http.quote(f"{rejected} of {count} records rejected: {message}"))
        # OTLP does not say which, and forbids a retry. Where dead letters are kept, only keeping
        # the whole batch is sure to keep the right ones.
        blamed = count if self.config.sending_queue.storage else rejected
        return [error if position < blamed else None for position in range(count)]
