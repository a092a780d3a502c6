"""The blocking side: an idempotent producer that sends one batch at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from acl_lineage_pipeline._kafka.connection import Connection
from acl_lineage_pipeline.component import require
from acl_lineage_pipeline.errors import ConfigError, DeliveryError, Rejected, Retryable

from ._config import KafkaExporterConfig
from ._messages import Message

_BLAMES_THE_CONTENT = ("MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE", "INVALID_RECORD")
_UNANSWERED = ("_MSG_TIMED_OUT", "_TIMED_OUT", "_PURGE_QUEUE", "_PURGE_INFLIGHT")
_NO_ANSWER = "no answer"
_EXPIRY_LAG_SECONDS = 2.0  # librdkafka looks for expired messages once a second
_MAX_TIMEOUT_MS = 900_000
_BY_KEY = -1  # librdkafka picks the partition


class Producer:
    """librdkafka's producer. `trouble` names the cause when messages get no answer."""

    def __init__(
        self, config: KafkaExporterConfig, connection: Connection, trouble: Callable[[], str | None]
    ) -> None:
        self._trouble = trouble
        self._config = config
        self._connection = connection
        self._client: Any = None
        self.last_partition: int | None = None

    def open(self) -> Any:
        config = self._config
        settings = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # as Java clients place a key
            "compression.type": config.producer.compression,
            "message.max.bytes": config.producer.max_message_bytes,
            "message.timeout.ms": min(max(round(config.timeout * 1000), 100), _MAX_TIMEOUT_MS),
            "topic.metadata.refresh.interval.ms": 2000,  # every writer must see new partitions soon
            "linger.ms": 50,  # never waited out, since every batch ends in a flush
            "queue.buffering.max.messages": 0,  # the lane bounds a batch
        }
        client = self._client = self._connection.open("Producer", settings)
        return client

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.purge()
            client.poll(0)

    def report(self) -> None:
        """Collect librdkafka's pending logs and errors, and renew a refused password."""
        if (client := self._client) is not None:
            client.poll(0)
            self._connection.renew_password(client)

    def send(self, messages: Sequence[Message], can_split: bool) -> list[DeliveryError | None]:
        """Write the messages, wait for the brokers' answers, and return an outcome for each.

        `can_split` says that the lane could try again with a smaller batch.
        """
        if self._connection.has_new_tls():
            self.close()
        try:
            client = self.open() if self._client is None else self._client
        except ConfigError as error:
            raise Retryable(str(error)) from None
        self._connection.renew_password(client)
        library = require("confluent_kafka", "kafka")
        failure, topic = library.KafkaException, self._config.logs.topic
        respelled = any(message.key.shown != message.key.hashed for message in messages)
        partitions = self._count_partitions(client) if respelled else 0
        fixed = _BY_KEY if self._config.partition is None else self._config.partition
        outcomes: list[DeliveryError | None] = [Retryable(_NO_ANSWER)] * len(messages)
        causes: dict[str, DeliveryError] = {}

        def settle(position: int, error: Any, message: Any = None) -> None:
            if error is None:
                self.last_partition = message.partition()
                outcomes[position] = None
            else:
                cause = _NO_ANSWER if error.name() in _UNANSWERED else error.name()
                outcomes[position] = causes.setdefault(cause, self._outcome(error))

        for position, (key, value) in enumerate(messages):
            try:
                client.produce(
                    topic,
                    value,
                    key.shown,
                    library.murmur2(key.hashed, partitions) if partitions else fixed,
                    on_delivery=partial(settle, position),
                )
            except failure as error:
                if error.args[0].name() == "MSG_SIZE_TOO_LARGE":
                    outcomes[position] = Rejected(
                        f"{len(value)} bytes do not fit in producer.max_message_bytes"
                    )
                else:
                    settle(position, error.args[0])
        if client.flush(self._config.timeout + _EXPIRY_LAG_SECONDS):
            client.purge()
            client.poll(0)
        if not causes:
            self._connection.last_error = None
        if causes.keys() - {_NO_ANSWER, *_BLAMES_THE_CONTENT}:
            self.close()  # it would remember a fatal error, or a missing topic or right
        if can_split and causes.keys() & _BLAMES_THE_CONTENT:
            # A broker refuses a partition's messages together; the lane now tries fewer at once.
            raise Retryable("a broker refused a batch", outage=False)
        return outcomes

    def _count_partitions(self, client: Any) -> int:
        topic = self._config.logs.topic
        try:
            found = client.list_topics(topic, self._config.timeout).topics[topic]
        except require("confluent_kafka", "kafka").KafkaException:
            client.poll(0)
            raise self._no_answer() from None
        if found.error or not found.partitions:
            raise Retryable(f"topic {topic}: {self._connection.describe(found.error)}")
        return len(found.partitions)

    def _no_answer(self) -> Retryable:
        cause = self._trouble() or "the brokers are silent"
        return Retryable(f"no answer within {self._config.timeout:g} s: {cause}")

    def _outcome(self, error: Any) -> DeliveryError:
        if error.name() in _UNANSWERED:
            return self._no_answer()
        kind = Rejected if error.name() in _BLAMES_THE_CONTENT else Retryable
        return kind(self._connection.describe(error))
