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
    producer: ProducerConfig = setting(ProducerConfig(), doc="Size and compression.")
    sending_queue: KafkaQueueConfig = setting(
        KafkaQueueConfig(), doc="The queue before this exporter."
    )
