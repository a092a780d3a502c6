"""The `kafka` exporter: it sends a batch of facts, and turns the answers into outcomes."""

import asyncio
from collections.abc import Mapping, Sequence

from acl_lineage_pipeline._kafka.connection import Connection
from acl_lineage_pipeline._kafka.topics import TopicWatch
from acl_lineage_pipeline.component import Check, Context, Delivery, Exporter, in_thread
from acl_lineage_pipeline.errors import DeliveryError, NotTried, Rejected

from ._config import KafkaExporterConfig
from ._messages import Encoder, Message
from ._producer import Producer

_REPORT_SECONDS = 5.0

Outcome = DeliveryError | None


class KafkaExporter(Exporter[KafkaExporterConfig]):
    """Writes facts or OpenLineage events to a Kafka topic."""

    Config = KafkaExporterConfig
    all_event_types = True
    batches = True
    serial = True
    bounds_own_time = True

    def __init__(self, config: KafkaExporterConfig, context: Context) -> None:
        super().__init__(config, context)
        self._relays_facts = config.logs.encoding != "openlineage"
        self._connection = Connection(config, context.logger)
        self._encoder = Encoder(config, context)
        self._producer = Producer(config, self._connection, self._trouble)
        self._watch: TopicWatch | None = None
        self._reporting: asyncio.Task[None] | None = None

    @property
    def backend(self) -> str:
        return f"kafka://{','.join(sorted(self.config.brokers))}/{self.config.logs.topic}"

    def status(self) -> Mapping[str, object]:
        return {
            "url": self.backend,
            "partition": self._producer.last_partition,
            "broker_error": self._watch and self._watch.trouble(None),
        }

    def redact(self, text: str) -> str:
        return self._connection.describe(text)

    async def start(self) -> None:
        await in_thread(self._producer.open)
        self._reporting = asyncio.create_task(self._report())
        self._watch = self._connection.watch([self.config.logs.topic])
        self._watch.start()

    async def shutdown(self) -> None:
        if self._reporting:
            self._reporting.cancel()
        if self._watch:
            self._watch.stop()
        await in_thread(self._producer.close)

    async def check(self) -> Sequence[Check]:
        return await in_thread(self._connection.probe, [self.config.logs.topic])

    async def export_batch(self, deliveries: Sequence[Delivery]) -> Sequence[Outcome]:
        messages = [self._encoder.message(delivery) for delivery in deliveries]
        outcomes = await in_thread(self._producer.send, messages, len(deliveries) > 1)
        return _in_order(messages, outcomes)

    def _trouble(self) -> str | None:
        return self._watch.trouble(self._connection.last_error) if self._watch else None

    async def _report(self) -> None:
        """Fetch librdkafka's logs and errors, which pile up until it is asked for them."""
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            await in_thread(self._producer.report)


def _in_order(messages: Sequence[Message], outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Mark as not tried each message that was written after a failed one with the same key.

    It then goes again behind the failed one, so the last copy of each is in the right order.
    """
    failed: set[bytes] = set()
    ordered: list[Outcome] = []
    for message, outcome in zip(messages, outcomes, strict=True):
        if outcome and not isinstance(outcome, Rejected):
            failed.add(message.key.hashed)
        overtook = outcome is None and message.key.hashed in failed
        ordered.append(NotTried("behind a fact that failed") if overtook else outcome)
    return ordered
