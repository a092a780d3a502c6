"""The `kafka` exporter: facts to messages, and the brokers' answers to outcomes."""

import asyncio
from collections.abc import Mapping, Sequence

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline._shared.kafka_topics import TopicWatch
from acl_lineage_pipeline.component import Check, Context, Delivery, Exporter, in_thread
from acl_lineage_pipeline.errors import DeliveryError, Rejected, Retryable
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.kafka import Connection
from acl_lineage_pipeline.openlineage import render_json

from ._config import KafkaExporterConfig
from ._keys import Keys
from ._producer import Message, Producer

_REPORT_SECONDS = 5.0


class KafkaExporter(Exporter[KafkaExporterConfig]):
    """Writes facts or OpenLineage events to a Kafka topic, keyed by dataset."""

    Config = KafkaExporterConfig
    all_event_types = True
    batches = True
    serial = True
    bounds_own_time = True

    def __init__(self, config: KafkaExporterConfig, context: Context) -> None:
        super().__init__(config, context)
        self._connection = Connection(config, context.logger)
        self._producer = Producer(config, self._connection, self._trouble)
        self._keys: Keys = context.memory.setdefault("keys", Keys())
        self._watch: TopicWatch | None = None
        self._reporting: asyncio.Task[None] | None = None

    @property
    def backend(self) -> str:
        return f"kafka://{','.join(sorted(self.config.brokers))}/{self.config.logs.topic}"

    def status(self) -> Mapping[str, object]:
        return {"url": self.backend, "broker_error": self._trouble()}

    def redact(self, text: str) -> str:
        return self._connection.describe(text)

    async def start(self) -> None:
        await in_thread(self._producer.open)
        self._reporting = asyncio.create_task(self._report())
        self._watch = self._connection._watch([self.config.logs.topic])
        self._watch.start()

    async def shutdown(self) -> None:
        if self._reporting:
            self._reporting.cancel()
        if self._watch:
            self._watch.stop()
        await in_thread(self._producer.close)

    async def check(self) -> Sequence[Check]:
        return await in_thread(self._connection.probe, [self.config.logs.topic])

    async def export_batch(self, deliveries: Sequence[Delivery]) -> Sequence[DeliveryError | None]:
        messages = [Message(self._keys.of(d.fact), self._encode(d.fact)) for d in deliveries]
        outcomes = await in_thread(self._producer.send, messages)
        return _in_order(messages, outcomes)

    def _trouble(self) -> str | None:
        return self._watch.trouble(self._connection.last_error) if self._watch else None

    def _encode(self, fact: Fact) -> bytes:
        encoding = self.config.logs.encoding
        if encoding == "openlineage":
            return render_json(fact)
        return otlp.encode_request([fact], "proto" if encoding == "otlp_proto" else "json")

    async def _report(self) -> None:
        """Fetch librdkafka's logs and errors, which pile up until it is asked for them."""
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            await in_thread(self._producer.report)


def _in_order(
    messages: Sequence[Message], outcomes: Sequence[DeliveryError | None]
) -> list[DeliveryError | None]:
    """A fact that overtook a failed one of its dataset goes again, so that it is the last."""
    failed: set[bytes] = set()
    ordered: list[DeliveryError | None] = []
    for message, outcome in zip(messages, outcomes, strict=True):
        if outcome is None and message.key in failed:
            outcome = Retryable("behind a fact that failed")
        elif outcome and not isinstance(outcome, Rejected):
            failed.add(message.key)
        ordered.append(outcome)
    return ordered
