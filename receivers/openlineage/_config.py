import attrs

from acl_lineage_pipeline._formats.reading import EventSettings
from acl_lineage_pipeline.listener import ListenerConfig, host_and_port
from acl_lineage_pipeline.settings import ByteSize, setting


@attrs.frozen(kw_only=True)
class OpenLineageReceiverConfig(ListenerConfig, EventSettings):
    endpoint: str = setting("127.0.0.1:5100", doc="host:port.", validator=host_and_port)
    max_bytes_in_flight: ByteSize = setting(
        64 << 20, doc="All unanswered requests together; past it, senders retry.", minimum=1
    )
