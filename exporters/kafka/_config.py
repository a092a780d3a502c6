"""The settings of the `kafka` exporter."""

from typing import Literal

import attrs

from acl_lineage_pipeline._kafka.connection import DEFAULT_TOPIC, ConnectionConfig, topic_name
from acl_lineage_pipeline.settings import ByteSize, ExporterConfig, QueueConfig, setting


@attrs.frozen(kw_only=True)
class LogsConfig:
    """The exporter's `logs`."""

    topic: str = setting(DEFAULT_TOPIC, doc="The topic to write to.", validator=topic_name)
    encoding: Literal["otlp_proto", "otlp_json", "openlineage"] = setting(
        "otlp_proto", doc="Facts as OTLP log records, or OpenLineage events."
    )


@attrs.frozen(kw_only=True)
class ProducerConfig:
    """The exporter's `producer`."""

    max_message_bytes: ByteSize = setting(
        1_000_000,
        doc="A fact that is larger, before compression, is rejected.",
        minimum=1000,
        validator=attrs.validators.le(1_000_000_000),
    )
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = setting(
        "none", doc="Of each batch of messages."
    )


@attrs.frozen(kw_only=True)
class KafkaQueueConfig(QueueConfig):
    """A `sending_queue` with larger batches, as Kafka takes them."""

    batch_size: int = setting(1000, doc="Facts that await the brokers' answer at once.", minimum=1)


@attrs.frozen(kw_only=True)
class KafkaExporterConfig(ConnectionConfig, ExporterConfig):
    """The settings of the `kafka` exporter."""

    logs: LogsConfig = setting(LogsConfig(), doc="Where to, and in what form.")
    partition_key: str | None = setting(
        None,
        doc="With an OTLP encoding, the key of every message. The default is the pipeline's id.",
        validator=attrs.validators.optional(attrs.validators.min_len(1)),
    )
    partition: int | None = setting(
        None,
        doc="With an OTLP encoding, write to this partition, whatever the key's hash is.",
        minimum=0,
    )
    producer: ProducerConfig = setting(ProducerConfig(), doc="Size and compression.")
    sending_queue: KafkaQueueConfig = setting(
        KafkaQueueConfig(), doc="The queue before this exporter."
    )

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        is_placed = self.partition_key is not None or self.partition is not None
        if is_placed and self.logs.encoding == "openlineage":
            raise ValueError(
                "the `openlineage` encoding is keyed by dataset: "
                "remove `partition_key` and `partition`, or use an OTLP encoding"
            )
