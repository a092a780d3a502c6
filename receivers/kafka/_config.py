"""The settings of the `kafka` receiver."""

from typing import Literal

import attrs

from acl_lineage_pipeline._formats.reading import EventSettings
from acl_lineage_pipeline._kafka.connection import DEFAULT_TOPIC, ConnectionConfig, topic_name
from acl_lineage_pipeline.settings import Duration, setting

Encoding = Literal["otlp_proto", "otlp_json", "json", "openlineage"]

_AT_MOST_AN_HOUR = attrs.validators.le(3600)


def _topics(config: object, attribute: object, topics: tuple[str, ...]) -> None:
    if not topics:
        raise ValueError("name at least one topic")
    for topic in topics:
        topic_name(config, attribute, topic)


def _not_empty(_config: object, _attribute: object, text: str) -> None:
    if not text:
        raise ValueError("may not be empty")


@attrs.frozen(kw_only=True)
class LogsConfig:
    """The receiver's `logs`."""

    topics: tuple[str, ...] = setting((DEFAULT_TOPIC,), doc="Topics to read.", validator=_topics)
    encoding: Encoding = setting(
        "otlp_proto",
        doc="Rows, payloads and OpenLineage events are always read; `json` ignores other lines.",
    )


@attrs.frozen(kw_only=True)
class AutocommitConfig:
    """The receiver's `autocommit`."""

    interval: Duration = setting(
        1.0,
        doc="How often the offsets of delivered facts are committed.",
        minimum=0.01,
        validator=_AT_MOST_AN_HOUR,
    )


@attrs.frozen(kw_only=True)
class KafkaReceiverConfig(EventSettings, ConnectionConfig):
    """The settings of the `kafka` receiver."""

    logs: LogsConfig = setting(LogsConfig(), doc="What to read.")
    group_id: str = setting(
        "acl-lineage", doc="Instances with one id share the partitions.", validator=_not_empty
    )
    initial_offset: Literal["earliest", "latest"] = setting(
        "earliest",
        doc="Where a new group starts. Later, a partition with no offset starts at its oldest.",
    )
    max_replay: int = setting(
        1_000_000,
        doc="The most delivered messages of a partition that are read again to rebuild the state.",
        minimum=0,
    )
    autocommit: AutocommitConfig = setting(AutocommitConfig(), doc="Committing offsets.")
    session_timeout: Duration = setting(
        10.0,
        doc="A silent instance loses its partitions after this long.",
        minimum=1,
        validator=_AT_MOST_AN_HOUR,
    )
    heartbeat_interval: Duration = setting(
        3.0, doc="How often the group hears from this instance.", minimum=0.01
    )
    drain_timeout: Duration = setting(
        60.0,
        doc="How long a rebalance or a reload waits for the queues to empty.",
        minimum=0,
        validator=_AT_MOST_AN_HOUR,
    )

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.heartbeat_interval >= self.session_timeout:
            raise ValueError("`heartbeat_interval` must be shorter than `session_timeout`")
